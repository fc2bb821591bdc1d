package slidequery.app

import javafx.beans.InvalidationListener
import javafx.geometry.Pos
import javafx.scene.control.Button
import javafx.scene.control.CheckBox
import javafx.scene.control.RadioButton
import javafx.scene.control.TextField
import javafx.scene.control.ToggleButton
import javafx.scene.control.ToggleGroup
import javafx.scene.control.Tooltip
import javafx.scene.layout.FlowPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.VBox
import slidequery.Area
import slidequery.Failure
import slidequery.Query
import slidequery.Results

/** The controls that say what to ask, and where. */
class QueryForm {
    private static final Map<String, List<String>> WORDING = [
        find: ['Find', 'dense lymphocytes'],
        ask: ['Ask', 'How many lymphocytes are there?'],
        nuclei: ['Detect nuclei', ''],
    ]

    final VBox view
    final TextField text = new TextField(id: 'text')
    final Button go = new Button(id: 'go', defaultButton: true, minWidth: 60)
    final ToggleGroup kinds = new ToggleGroup(), scopes = new ToggleGroup()
    final CheckBox assumeHe = new CheckBox('Treat as H&E'), followUp = new CheckBox(text: 'Follow up the selected answer', id: 'follow')
    final Viewers viewers

    QueryForm(Viewers viewers) {
        this.viewers = viewers
        def kindRow = new HBox(4d), scopeRow = new FlowPane(12d, 4d)
        WORDING.each { kind, words -> kindRow.children.add(new ToggleButton(text: words[0], id: kind, toggleGroup: kinds)) }
        [selected: 'Selection', visible: 'Visible area', slide: 'Whole slide'].each { scope, label ->
            scopeRow.children.add(new RadioButton(text: label, id: scope, toggleGroup: scopes))
        }
        kinds.toggles.each { toggle -> toggle.setOnAction { choose(toggle.id) } }
        assumeHe.tooltip = new Tooltip('Go on even if the stain does not look like H&E')
        followUp.managedProperty().bind(followUp.visibleProperty())
        followUp.selectedProperty().addListener({ scopeRow.disable = followUp.selected } as InvalidationListener)
        HBox.setHgrow(text, Priority.ALWAYS)
        def textRow = new HBox(6d, text, go)
        textRow.alignment = Pos.CENTER_LEFT
        view = new VBox(8d, kindRow, textRow, scopeRow, new FlowPane(12d, 4d, assumeHe, followUp))
    }

    void choose(String kind) {
        kinds.selectToggle(kinds.toggles.find { it.id == kind })
        text.promptText = WORDING[kind][1]
        text.disable = kind == 'nuclei'
        go.text = WORDING[kind][0].tokenize().first()
        followUp.visible = kind == 'ask'
        followUp.selected = false
        text.requestFocus()
    }

    /** A result is often selected only because the list showed it, so Find does not look there unasked. */
    void suggestScope() {
        def selected = viewers.gui.imageData?.hierarchy?.selectionModel?.selectedObjects ?: []
        def meant = selected.findAll { kinds.selectedToggle.id != 'find' || !QuPathMark.isOurs(it) }
        boolean any = meant && viewers.current().areaOf(meant) != null
        String scope = any ? 'selected' : scopes.selectedToggle?.id == 'slide' ? 'slide' : 'visible'
        scopes.selectToggle(scopes.toggles.find { it.id == scope })
    }

    /** Stepping through results moves the view and the selection, so a result says which it was about. */
    String where() {
        String scope = followUp.selected ? 'selected' : scopes.selectedToggle.id
        [selected: 'in the selection', visible: 'in the visible area', slide: 'on the whole slide'][scope]
    }

    Query query(QuPathSlide slide) {
        def query = new Query(kind: kinds.selectedToggle.id, text: text.text, assumeHe: assumeHe.selected)
        if (query.kind != 'nuclei' && query.text.isBlank()) {
            throw new Failure("Type something first, such as \"${text.promptText}\"")
        }
        def selected = slide.data.hierarchy.selectionModel.selectedObjects
        if (followUp.selected) {
            def answer = slide.marksOf(selected).find { Results.kindOf(it) == 'answer' }
            if (answer == null) throw new Failure('No answer is selected. Click one in the list or on the slide.')
            query.options.conversation = answer.metadata[Results.PREFIX + 'conversation']
            query.area = slide.areaOf([answer.object])
        } else if (scopes.selectedToggle.id == 'selected') {
            query.area = slide.areaOf(selected)
            if (query.area == null) throw new Failure('No area is selected. Draw or select an annotation, or choose Visible area.')
        } else if (scopes.selectedToggle.id == 'visible') {
            query.area = Area.within(slide, viewers.gui.viewer.displayedRegionShape)
        } else {
            query.area = Area.whole(slide)
        }
        query
    }
}
