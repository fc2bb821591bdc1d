package slidequery.app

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
import slidequery.Choices
import slidequery.Failure
import slidequery.Lesson
import slidequery.Mark
import slidequery.Models
import slidequery.Overlay
import slidequery.Query
import slidequery.Results
import slidequery.Shelf
import slidequery.Staining

/** The controls that say what to do, and where. */
class QueryForm {
    /** For each tab, by the kind of its query: its name, its button, a line of help, and an example of the text to type. */
    private static final Map<String, List<String>> TABS = [
        overlay: ['Map', 'Map', 'Colours each kind of tissue. For a heat map of some nuclei, name them.', 'tissue, or for example lymphocytes'],
        find: ['Find', 'Find', '', 'dense lymphocytes'],
        ask: ['Ask', 'Ask', '', 'How many lymphocytes are there?'],
        teach: ['Teach', 'Teach', 'Type a class, press Enter, and brush where the map should have it.', ''],
        cells: ['Cells', 'Show', 'Shows the nuclei. To teach a type, type its class, press Enter, and click about ten.', ''],
        score: ['Score', 'Score', 'Grades the cells of an immunostain, and scores each selected annotation.', ''],
        measure: ['Measure', 'Measure', 'Writes figures onto each selected annotation or TMA core.', ''],
    ]
    private static final Map<String, List<String>> SCOPES = [
        selected: ['Selection', 'in the selection'], visible: ['Visible area', 'in the visible area'], slide: ['Whole slide', 'on the whole slide'],
    ]

    final VBox view
    final TextField text = Controls.collapsible(new TextField(id: 'text'))
    final Label help = Controls.note('help', '')
    final Button go = new Button(id: 'go', minWidth: 70, style: '-fx-font-weight: bold')
    final Button forProject = Controls.collapsible(new Button(id: 'for-project', text: 'For project...', minWidth: Region.USE_PREF_SIZE, tooltip: new Tooltip('Do this on every image of the project')))
    final ToggleGroup kinds = new ToggleGroup(), scopes = new ToggleGroup()
    final CheckBox assumeHe = option('assume', 'Treat as H&E', 'Go on even if the stain does not look like H&E')
    final CheckBox assumeTumour = option('tumour', 'All epithelium is tumour', 'State that there is no benign epithelium here, so that words such as "tumour" and "TILs" can be used')
    final CheckBox confirmMpp = option('scale', 'Pixel size is right', 'Go on even if the nuclei look too large or too small for it')
    final CheckBox outlines = option('outlines', 'Outlines', 'Draw outlines, not boxes')
    final CheckBox followUp = option('follow', 'Follow up', 'Go on from the last answer, or from the one that you choose in the list')
    final CheckBox wholeProject = option('project', 'All images', 'Learn from the saved examples on every image of the project')
    final CheckBox live = option('live', 'Update as I go', 'Teach again whenever the examples change')
    final ModelChoice tissue, cells
    final StartChoice start
    final Marking marking
    final RoleChoice role
    final StainChoice stain
    final Viewers viewers
    /** What was typed in each tab. */
    final Map<String, String> typed = [:]
    String kind
    boolean restoring
    /** The ids of the answers that a follow-up goes on from. */
    List<String> answers = []

    /** `onTab` is called when another tab has been chosen, and `onThreshold` when one of those has moved, and `onStart` when teaching has another start or role. */
    QueryForm(Viewers viewers, Closure say, Closure onTab, Closure onThreshold, Closure onStart) {
        this.viewers = viewers
        tissue = new ModelChoice(Models.TISSUE, 'Tissue model', viewers, say)
        cells = new ModelChoice(Models.CELLS, 'Cell types', viewers, say)
        start = new StartChoice({
            store()
            onStart.call()
        })
        marking = new Marking(viewers, { say.call(it, true) })
        role = new RoleChoice(marking, onStart)
        stain = new StainChoice({ boolean threshold ->
            store()
            if (threshold) onThreshold.call()
        })
        def kindRow = new FlowPane(2d, 2d), scopeRow = new FlowPane(12d, 4d), spare = new Region()
        TABS.each { kind, words -> kindRow.children.add(new ToggleButton(text: words[0], id: kind, toggleGroup: kinds, style: '-fx-padding: 4 7')) }
        SCOPES.each { scope, words -> scopeRow.children.add(new RadioButton(text: words[0], id: scope, toggleGroup: scopes)) }
        kinds.toggles.each { toggle ->
            toggle.setOnAction {
                choose(toggle.id)
                onTab.call()
                if (text.visible) text.requestFocus()
            }
        }
        outlines.selected = live.selected = true
        scopeRow.disableProperty().bind(followUp.selectedProperty())
        text.setOnAction { go.fire() }
        cells.onChoice = this.&store
        tissue.onChoice = {
            start.follow(tissue.chosen)
            store()
        }
        [assumeHe, assumeTumour, confirmMpp].each { Controls.onChange(it.selectedProperty()) { if (!restoring) store() } }
        HBox.setHgrow(spare, Priority.ALWAYS)
        view = new VBox(7d, kindRow, help, text, marking.view, role.view, start.view, stain.view, stain.reminder, scopeRow, tissue.view, cells.view,
            new FlowPane(12d, 4d, outlines, followUp, live, wholeProject, assumeTumour, assumeHe, confirmMpp), Controls.row(null, go, spare, forProject))
        choose('overlay')
    }

    boolean isTeaches() { kind in ['teach', 'cells'] }

    /** Whether this tab's results are overlays. */
    boolean isDraws() { teaches || kind in ['overlay', 'score'] }

    void choose(String tab) {
        if (kind != null) typed[kind] = text.text
        kind = tab
        kinds.selectToggle(kinds.toggles.find { it.id == kind })
        go.text = TABS[kind][1]
        help.text = TABS[kind][2]
        text.promptText = TABS[kind][3]
        text.visible = text.promptText as boolean
        text.text = typed[kind] ?: ''
        marking.view.visible = live.visible = teaches
        marking.use(kind == 'cells')
        role.fill()
        outlines.visible = kind == 'find'
        assumeTumour.visible = kind in Query.ABOUT_TUMOUR + 'score'
        followUp.visible = kind == 'ask'
        followUp.selected = false
        arrange()
        suggestScope()
    }

    /** Shows the controls that depend on the models and the project. */
    void arrange() {
        stain.show(kind == 'score')
        assumeHe.visible = kind != 'score' && !stain.get().marker
        tissue.view.visible = kind != 'teach'
        start.view.visible = kind == 'teach' && !stain.get().marker
        cells.view.visible = kind != 'teach' && cells.list.items.size() > 1
        tissue.saving.visible = kind == 'teach' && tissue.chosen.startsWith(Models.DRAFT)
        cells.saving.visible = kind == 'cells' && cells.chosen.startsWith(Models.DRAFT)
        wholeProject.visible = teaches && viewers.gui.project != null
        forProject.visible = kind != 'teach' && viewers.gui.project != null
    }

    /** The models and the ticks belong to one image, and would give wrong results on the next. */
    void restore(Choices choices) {
        restoring = true
        assumeHe.selected = choices.assumeHe
        assumeTumour.selected = choices.assumeTumour
        confirmMpp.selected = choices.confirmMpp
        restoring = false
        stain.set(Staining.of(choices.stain))
        tissue.fill(choices.model)
        cells.fill(choices.cellModel)
        start.fill(choices.corrects)
        answers = []
        choose(choices.tab in TABS ? choices.tab : kind)
    }

    void store() {
        arrange()
        if (viewers.gui.imageData == null) return
        QuPathSlide slide = viewers.current()
        [tissue, cells].each { if (it.chosen == it.draft?.model) it.models.keepDraft(slide, it.draft) }
        Choices.change(slide) { Choices choices ->
            choices.model = tissue.chosen
            choices.cellModel = cells.chosen
            choices.corrects = start.chosen
            choices.stain = stain.get().arguments()
            choices.assumeHe = assumeHe.selected
            choices.assumeTumour = assumeTumour.selected
            choices.confirmMpp = confirmMpp.selected
        }
    }

    /** Stepping through results moves the view and the selection, so a result says which it was about. */
    String where(Query query) { SCOPES[query.area.regions ? 'selected' : query.area.geometries ? 'visible' : 'slide'][1] }

    /** What the form asks for, without its area. */
    Query bare(String kind) {
        if (kind == 'score' && !stain.get().marker) throw new Failure('Type or choose the marker first, such as Ki-67.')
        if (kind == 'score') return bare('measure').tap { it.showNuclei = true }
        def query = new Query(kind: kind, text: text.visible && kind == this.kind ? text.text.strip() : '', assumeHe: assumeHe.selected, confirmMpp: confirmMpp.selected, tidy: true)
        if (kind in ['find', 'ask'] && !query.text) throw new Failure("Type something first, such as \"${text.promptText}\"")
        if (kind == 'overlay' && query.text.equalsIgnoreCase('tissue')) query.text = ''
        if (!(kind in ['teach', 'like'])) query.model = tissue.chosen
        if (kind in Query.ABOUT_CELLS) query.cellModel = cells.chosen
        query.staining = stain.get()
        if (kind == 'teach' && !query.staining.marker) query.corrects = start.chosen
        query.drafts = [(Models.TISSUE): tissue.draft, (Models.CELLS): cells.draft]
        query.assumeTumour = kind in Query.ABOUT_TUMOUR && assumeTumour.selected
        if (kind in ['find', 'like'] && outlines.selected) query.options.shape = 'outline'
        query
    }

    /** `kind` is the tab's, or 'like'. */
    Query query(String kind, QuPathSlide slide, boolean automatic) {
        Lesson lesson = kind in ['teach', 'cells'] ? new Lesson(slide, kind == 'cells') : null
        boolean allImages = wholeProject.visible && wholeProject.selected
        // Once the user has gone back to another model, the clicks stay out of it until they change.
        boolean onlyShow = kind == 'cells' && !automatic && !allImages && (!lesson.examples || cells.draft != null && cells.chosen != cells.draft.model)
        Query query = bare(onlyShow ? 'nuclei' : kind)
        String scope = automatic ? 'visible' : scopes.selectedToggle.id
        if (kind == 'like') {
            query.like = Area.of(slide.selected())
            if (query.like == null) throw new Failure('No example is selected. Draw or select a region, and choose More like this.')
            if (scope == 'selected') scope = 'visible'
        }
        query.automatic = automatic
        query.followUp = kind == 'ask' && followUp.selected
        query.area = query.followUp ? earlierAnswers(slide) : areaOf(scope, slide)
        if (lesson != null && !onlyShow) {
            query.lesson = lesson
            query.roles = lesson.roles
            query.wholeProject = allImages
        }
        // What was drawn by the earlier model is drawn anew, wherever the view has been since.
        Area earlier = kind == 'teach' ? Overlay.on(slide, 'map')?.covered : null
        if (earlier != null) query.area = earlier.holds(query.area.shape()) ? earlier : earlier + query.area
        query
    }

    /** With the models and the words that made `overlay`. */
    Query queryLike(Overlay overlay, String kind, Area area) {
        new Query(
            kind: kind, area: area, text: overlay.recipe.text, model: overlay.recipe.model, cellModel: kind == 'tissue' ? '' : overlay.recipe.cellModel,
            staining: Staining.of(overlay.recipe).tap { if (overlay.kind == 'nuclei') it.thresholds = stain.get().thresholds },
            assumeHe: assumeHe.selected, confirmMpp: confirmMpp.selected, assumeTumour: kind in Query.ABOUT_TUMOUR && assumeTumour.selected,
        )
    }

    Area chosenArea(QuPathSlide slide) { areaOf(scopes.selectedToggle.id, slide) }

    /** The selection is often only the example that was drawn last or a result that the list showed, which nobody means to search. */
    private void suggestScope() {
        def selected = viewers.gui.imageData == null || draws ? [] : viewers.current().selected()
        boolean any = kind in ['measure', 'score'] || selected.any { kind == 'ask' || !Results.kindOf(it) }
        String scope = any ? 'selected' : scopes.selectedToggle?.id == 'slide' && !teaches ? 'slide' : 'visible'
        scopes.selectToggle(scopes.toggles.find { it.id == scope })
    }

    private Area earlierAnswers(QuPathSlide slide) {
        List<Mark> present = new Shelf(slide).results().findAll { it.id in answers }.sort { answers.indexOf(it.id) }
        if (!present) throw new Failure('There is no answer to follow up on this image. Untick "Follow up", or choose an answer in the list.')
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
