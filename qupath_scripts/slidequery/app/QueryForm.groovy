package slidequery.app

import javafx.collections.ListChangeListener
import javafx.scene.control.Button
import javafx.scene.control.CheckBox
import javafx.scene.control.Label
import javafx.scene.control.RadioButton
import javafx.scene.control.TextField
import javafx.scene.control.ToggleButton
import javafx.scene.control.ToggleGroup
import javafx.scene.control.Tooltip
import javafx.scene.layout.FlowPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.Region
import javafx.scene.layout.VBox
import slidequery.Area
import slidequery.Failure
import slidequery.Lesson
import slidequery.Query
import slidequery.Results

/** The controls that say what to do, and where. */
class QueryForm {
    /** For each tab: its name, its button, and an example of the text to type or else a line of help. */
    private static final Map<String, List<String>> TABS = [
        tissue: ['Map', 'Map tissue', 'Outlines each kind of tissue.'],
        find: ['Find', 'Find', 'dense lymphocytes'],
        ask: ['Ask', 'Ask', 'How many lymphocytes are there?'],
        teach: ['Teach', 'Teach', 'Draw a few regions, and give each a class. One class is enough.'],
        measure: ['Measure', 'Measure', 'Writes figures onto each selected annotation or TMA core.'],
        nuclei: ['Nuclei', 'Detect', 'Adds every nucleus, with its class.'],
    ]
    private static final Map<String, List<String>> SCOPES = [
        selected: ['Selection', 'in the selection'], visible: ['Visible area', 'in the visible area'], slide: ['Whole slide', 'on the whole slide'],
    ]

    final VBox view
    final TextField text = Controls.collapsible(new TextField(id: 'text'))
    final Label help = Controls.collapsible(new Label(wrapText: true, maxWidth: Double.MAX_VALUE, minHeight: Region.USE_PREF_SIZE))
    final Button go = new Button(id: 'go', defaultButton: true, minWidth: Region.USE_PREF_SIZE)
    final ToggleGroup kinds = new ToggleGroup(), scopes = new ToggleGroup()
    final CheckBox assumeHe = option('assume', 'Treat as H&E', 'Go on even if the stain does not look like H&E')
    final CheckBox assumeTumour = option('tumour', 'All epithelium is tumour', 'State that there is no benign epithelium here, so that words such as "tumour" and "TILs" can be used')
    final CheckBox confirmMpp = option('scale', 'Pixel size is right', 'Go on even if the nuclei look too large or too small for it')
    final CheckBox outlines = option('outlines', 'Outlines', 'Draw outlines, not boxes')
    final CheckBox followUp = option('follow', 'Follow up', 'Go on from the last answer, or from the one that you select')
    final CheckBox wholeProject = option('project', 'All images', 'Learn from the saved annotations of every image in the project')
    final ModelChoice models
    final ClassChoice classes
    final Viewers viewers
    /** The ids of the answers that a follow-up goes on from. */
    List<String> answers = []

    QueryForm(Viewers viewers, ModelChoice models, ClassChoice classes) {
        this.viewers = viewers
        this.models = models
        this.classes = classes
        def kindRow = new HBox(3d), scopeRow = new FlowPane(12d, 4d)
        TABS.each { kind, words -> kindRow.children.add(new ToggleButton(text: words[0], id: kind, toggleGroup: kinds, minWidth: Region.USE_PREF_SIZE)) }
        SCOPES.each { scope, words -> scopeRow.children.add(new RadioButton(text: words[0], id: scope, toggleGroup: scopes)) }
        kinds.toggles.each { toggle -> toggle.setOnAction { choose(toggle.id) } }
        outlines.selected = true
        scopeRow.disableProperty().bind(followUp.selectedProperty())
        models.cells.items.addListener({ showCellModels() } as ListChangeListener)
        HBox.setHgrow(help, Priority.ALWAYS)
        view = new VBox(8d, kindRow, Controls.row(text, text, help, go), scopeRow, models.view, models.cellsView, classes.view, new FlowPane(12d, 4d, outlines, followUp, wholeProject, assumeTumour, assumeHe, confirmMpp))
    }

    String getKind() { kinds.selectedToggle?.id }

    void choose(String kind) {
        kinds.selectToggle(kinds.toggles.find { it.id == kind })
        text.visible = kind in ['find', 'ask']
        help.visible = !text.visible
        text.promptText = help.text = TABS[kind][2]
        go.text = TABS[kind][1]
        models.view.visible = kind != 'teach'
        showCellModels()
        classes.view.visible = kind == 'teach'
        outlines.visible = kind == 'find'
        assumeTumour.visible = kind in Query.ABOUT_TUMOUR
        followUp.visible = kind == 'ask'
        followUp.selected = false
        wholeProject.visible = kind == 'teach' && viewers.gui.project != null
        suggestScope()
        text.requestFocus()
    }

    /** These ticks vouch for one image, and would give wrong results on the next. */
    void untick() { [assumeHe, assumeTumour, confirmMpp]*.selected = false }

    /** Most servers have none, and then the list would only take room. */
    void showCellModels() { models.cellsView.visible = kind in Query.ABOUT_CELLS && models.cells.items.size() > 1 }

    /** Stepping through results moves the view and the selection, so a result says which it was about. */
    String where(Query query) { SCOPES[query.area.regions ? 'selected' : query.area.geometries ? 'visible' : 'slide'][1] }

    /** `kind` is the tab's, or 'like'. */
    Query query(String kind, QuPathSlide slide) {
        def query = new Query(kind: kind, text: kind in ['find', 'ask'] ? text.text : '', assumeHe: assumeHe.selected, confirmMpp: confirmMpp.selected)
        if (kind in ['find', 'ask'] && query.text.isBlank()) throw new Failure("Type something first, such as \"${text.promptText}\"")
        if (kind in ['tissue', 'find', 'ask', 'measure', 'nuclei']) query.model = models.chosen
        if (kind in Query.ABOUT_CELLS) query.cellModel = models.chosenCells
        query.assumeTumour = kind in Query.ABOUT_TUMOUR && assumeTumour.selected
        if (kind in ['find', 'like'] && outlines.selected) query.options.shape = 'outline'
        if (kind == 'teach') {
            query.lesson = new Lesson(slide)
            query.wholeProject = wholeProject.visible && wholeProject.selected
        }
        String scope = scopes.selectedToggle.id
        if (kind == 'like') {
            query.like = Area.of(slide.selected())
            if (query.like == null) throw new Failure('No example is selected. Draw or select a region, and choose More like this.')
            if (scope == 'selected') scope = 'visible'
        }
        query.followUp = kind == 'ask' && followUp.selected
        query.area = query.followUp ? earlierAnswers(slide) : areaOf(scope, slide)
        query
    }

    /** The selection is often only the example that was drawn last or a result that the list showed, which nobody means to search. */
    private void suggestScope() {
        def selected = viewers.gui.imageData == null || kind == 'teach' ? [] : viewers.current().selected()
        boolean any = selected.any { kind in ['ask', 'measure', 'nuclei'] || !Results.kindOf(it) }
        String scope = any ? 'selected' : scopes.selectedToggle?.id == 'slide' && kind != 'teach' ? 'slide' : 'visible'
        scopes.selectToggle(scopes.toggles.find { it.id == scope })
    }

    private Area earlierAnswers(QuPathSlide slide) {
        def present = slide.regions().findAll { it.id in answers }.sort { answers.indexOf(it.id) }
        if (!present) throw new Failure('There is no answer to follow up on this image. Untick "Follow up", or select an answer.')
        Area.of(present)
    }

    private Area areaOf(String scope, QuPathSlide slide) {
        if (scope == 'slide') return Area.whole(slide)
        if (scope == 'visible') return Area.within(slide, viewers.gui.viewer.displayedRegionShape)
        Area area = Area.of(slide.selected())
        if (area == null) throw new Failure('No area is selected. Draw or select an annotation, or choose Visible area.')
        area
    }

    private static CheckBox option(String id, String text, String tip) {
        Controls.collapsible(new CheckBox(id: id, text: text, tooltip: new Tooltip(tip)))
    }
}
