package slidequery.app

import javafx.scene.control.Button
import javafx.scene.control.CheckBox
import javafx.scene.control.ComboBox
import javafx.scene.control.Label
import javafx.scene.control.Slider
import javafx.scene.control.Tooltip
import javafx.scene.layout.GridPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Region
import javafx.scene.layout.VBox
import javafx.scene.shape.Rectangle
import qupath.lib.gui.tools.ColorToolsFX
import slidequery.Choices
import slidequery.Overlay

/** Which overlay is shown and how strongly, and its legend. */
class OverlayPanel {
    private static final Map<String, String> NAMES = [None: '', Tissue: 'map', Density: 'density', Nuclei: 'nuclei']

    final ComboBox<String> list = new ComboBox<>(id: 'shown', minWidth: Region.USE_PREF_SIZE)
    final Slider opacity = new Slider(id: 'opacity', min: 0.05d, max: 1, blockIncrement: 0.1d, prefWidth: 60)
    final CheckBox follow = new CheckBox(id: 'following', text: 'Follow the view', tooltip: new Tooltip('Draw more of it as you move about the slide'))
    final Label title = Controls.note('legend-title', '')
    final GridPane legend = new GridPane(id: 'legend', hgap: 7, vgap: 3)
    final Button make
    final HBox chooser = Controls.row(opacity, 'Overlay', list, 'Opacity', opacity)
    final VBox more, view
    final Viewers viewers
    /** Whether there is room for the legend. */
    boolean full
    boolean refreshing
    /** What the legend was made from. */
    List listed

    /** `makeObjects` gets the overlay, and the classes that are ticked. `onChange` is called when the user has chosen something. */
    OverlayPanel(Viewers viewers, Closure makeObjects, Closure onChange) {
        this.viewers = viewers
        make = Controls.collapsible(Controls.button('make', '', null) { makeObjects.call(shown(), ticked()) })
        more = Controls.collapsible(new VBox(6d, title, legend, Controls.row(follow.tap { maxWidth = Double.MAX_VALUE }, follow, make)))
        view = Controls.collapsible(new VBox(6d, chooser, more))
        Controls.onChange(list.valueProperty()) { name ->
            choose { it.overlay = NAMES[name] }
            if (!refreshing) onChange.call()
        }
        Controls.onChange(opacity.valueProperty()) { value -> choose { it.opacity[it.overlay] = Math.round(value * 100) / 100d } }
        follow.setOnAction {
            choose { it.follow = follow.selected }
            onChange.call()
        }
    }

    Overlay shown() { OverlayPainter.of(viewers.gui.viewer)?.shown() }

    List<String> ticked() { legend.children.findAll { it instanceof CheckBox && it.selected }*.text }

    /** The classes of nuclei that are unticked, while their rings are shown. */
    List<String> untickedNuclei() { shown()?.kind == 'nuclei' ? legend.children.findAll { it instanceof CheckBox && !it.selected }*.text : [] }

    void choose(Closure edit) {
        if (refreshing) return
        Choices.change(viewers.current(), edit)
        viewers.gui.overlayOptions.showPixelClassification = true
        viewers.gui.viewer.repaint()
    }

    void refresh() {
        QuPathSlide slide = viewers.gui.imageData == null ? null : viewers.current()
        List<String> names = NAMES.findAll { name, kind -> !kind || slide?.recall(Overlay.keyOf(kind)) }.keySet().toList()
        Overlay overlay = shown()
        view.visible = names.size() > 1
        more.visible = full && overlay != null
        opacity.disable = overlay == null
        refreshing = true
        if (list.items != names) list.items.setAll(names)
        list.value = NAMES.find { it.value == (overlay?.kind ?: '') }.key
        if (overlay != null) present(overlay, Choices.of(slide))
        refreshing = false
        viewers.gui.viewer.repaint()
    }

    void present(Overlay overlay, Choices choices) {
        opacity.value = choices.opacityOf(overlay.kind)
        follow.selected = choices.follow
        title.text = overlay.kind == 'density' ? overlay.title : 'In all that is drawn:'
        make.visible = overlay.kind != 'density'
        make.text = overlay.kind == 'map' ? 'Make annotations' : 'Make detections'
        make.tooltip = new Tooltip("${overlay.kind == 'map' ? 'Outline the ticked classes' : 'Add the nuclei of the ticked classes'}, in the area that is chosen above")
        Map<String, String> amounts = overlay.amounts().sort { it.key == Overlay.UNKNOWN }
        if (listed == [amounts, overlay.legend, choices.hidden[overlay.kind]]) return
        listed = [amounts, overlay.legend.clone(), choices.hidden[overlay.kind]]
        legend.children.clear()
        amounts.eachWithIndex { String name, String amount, int row ->
            def box = new CheckBox(text: name, mnemonicParsing: false, selected: !(name in choices.hidden[overlay.kind]))
            box.graphic = new Rectangle(14, 12, ColorToolsFX.getCachedColor(overlay.legend[name] | (int) 0xFF000000)).tap { style = '-fx-stroke: grey' }
            box.setOnAction { choose { it.hidden[overlay.kind] = (it.hidden[overlay.kind] ?: []) - name + (box.selected ? [] : [name]) } }
            legend.addRow(row, box, new Label(amount))
        }
    }
}
