package slidequery.app

import javafx.application.Platform
import javafx.geometry.Insets
import javafx.scene.control.Label
import javafx.scene.control.ScrollPane
import javafx.scene.control.Separator
import javafx.scene.control.Tab
import javafx.scene.layout.Priority
import javafx.scene.layout.VBox
import qupath.fx.utils.FXUtils
import slidequery.Answers
import slidequery.Choices
import slidequery.Client
import slidequery.Failure
import slidequery.Job
import slidequery.Mark
import slidequery.Outcome
import slidequery.Overlay
import slidequery.Query
import slidequery.Results
import slidequery.Settings

/** Our tab beside QuPath's own: the form, what the last query said, the overlay and the results on the image. */
class QueryWindow {
    final Tab tab = new Tab(Menu.TITLE)
    final VBox root
    final Viewers viewers
    final Runner runner
    final Messages messages
    final QueryForm form
    final OverlayPanel overlays
    final ResultList results
    final Follower follower
    final Keys keys
    final Watcher watcher

    QueryWindow(Viewers viewers, Captions captions) {
        this.viewers = viewers
        runner = new Runner(viewers)
        messages = runner.messages
        follower = new Follower(this)
        form = new QueryForm(viewers, this.&say, this.&arrange, { overlays.refresh(); follower.regrade() }, follower.&teachAgain)
        overlays = new OverlayPanel(viewers, { overlay, classes -> explaining { makeObjects(overlay, classes) } }, { overlays.refresh(); follower.nudge() })
        results = new ResultList(viewers, captions, messages.&warn, { start('like') }, this.&showAnswer)
        form.go.setOnAction { start(form.kind) }
        form.forProject.setOnAction { explaining { runForProject() } }
        [form.view, results.like, overlays.make]*.disableProperty()*.bind(runner.busy)
        runner.onIdle = follower.&nudge
        VBox.setVgrow(messages.view, Priority.SOMETIMES)
        def notice = new Label(text: 'For research use, not diagnosis.', opacity: 0.7d)
        root = new VBox(7d, form.view, new Separator(), overlays.view, messages.view, form.tissue.saving, form.cells.saving, results.view, messages.progress, notice)
        root.padding = new Insets(8)
        tab.content = new ScrollPane(content: root, fitToWidth: true, fitToHeight: true, hbarPolicy: ScrollPane.ScrollBarPolicy.NEVER)
        viewers.gui.analysisTabPane.tabs.add(1, tab)  // the panel has no room for a last one
        FXUtils.makeTabUndockable(tab)
        Controls.onChange(tab.selectedProperty()) { selected -> selected ? shown() : form.marking.on.setSelected(false) }
        keys = new Keys(this)
        watcher = new Watcher(this)
    }

    boolean isShowing() { tab.selected || tab.tabPane == null }

    /** `kind` is a tab's. More like this has nothing to fill in, so it starts at once. */
    void show(String kind) {
        viewers.gui.showAnalysisPaneProperty().set(true)
        tab.tabPane?.selectionModel?.select(tab)
        if (runner.busy.get()) return
        form.choose(kind == 'like' ? 'find' : kind)
        arrange()
        if (kind == 'like') start(kind)
        else if (form.text.visible) Platform.runLater { form.text.requestFocus() }
    }

    /** Asks the server for its models. If it cannot be reached, the next query will say so. */
    void shown() {
        follower.nudge()
        Thread.startDaemon('slidequery') {
            try {
                Map offered = new Client(Settings.load()).capabilities(new Job())
                Platform.runLater {
                    form.tissue.onServer = offered.tissueModels ?: []
                    form.start.offer(offered.correctableModels ?: [])
                    form.cells.onServer = offered.cellModels ?: []
                    explaining(false) { [form.tissue, form.cells].each { it.fill(it.chosen) } }
                    form.arrange()
                }
            } catch (Failure ignored) {
            }
        }
    }

    /** After a change of tab or of image. */
    void arrange() {
        messages.show(form.kind)
        overlays.full = form.draws
        results.showFor(form.kind)
        explaining(false) {
            overlays.refresh()
            follower.reset()
            watcher.noteView()
        }
        follower.nudge()
    }

    void start(String kind, boolean automatic = false) {
        if (runner.busy.get()) return
        explaining {
            if (form.teaches) follower.noteTaught(form.kind)
            run(form.query(kind, viewers.current(), automatic)) {}
        }
    }

    void run(Query query, Closure onFailure) {
        String tab = form.kind
        def run = new Run(viewers, viewers.current())
        run.job.onText = { String text -> Platform.runLater { messages.details.appendText(text) } }
        runner.start(run, query, { outcome, marks, note -> finish(tab, run, outcome, marks, note) }, { Throwable error ->
            onFailure.call()
            if (query.automatic) return messages.warn(Failure.explain(error))
            messages.present(tab, 'No result', Failure.explain(error), '')
            if (form.text.visible) form.text.requestFocus()  // or the next wording would be taken for keys that judge results
            else viewers.focus()
        })
        if (!query.automatic) messages.present(tab, '', '', '')
    }

    void finish(String tab, Run run, Outcome outcome, List<Mark> marks, String note) {
        Query query = outcome.query
        boolean here = run.identity == Viewers.identityOf(viewers.gui.imageData), following = query.automatic && query.lesson == null && query.kind != 'measure'
        String head = query.kind in ['ask', 'teach', 'cells', 'measure'] ? outcome.headline() : "${outcome.headline()} ${form.where(query)}"
        if (!following) messages.present(tab, head, [outcome.warning(), note].findAll().join('\n'), outcome.details())
        else if (here) messages.warn(outcome.warning())
        if (!form.tissue.onServer) shown()  // the server has been started since the tab was opened
        if (!here) return
        if (query.lesson != null) (query.kind == 'cells' ? form.cells : form.tissue).choose(outcome.summary.model)
        if (query.kind == 'ask') form.answers = marks.findAll { Results.kindOf(it) == 'answer' }*.id
        // An overlay would cover what was found.
        if (outcome.marks && outcome.overlay == null) Choices.change(viewers.current()) { Choices choices -> choices.overlay = '' }
        if (outcome.overlay != null && !following) viewers.gui.overlayOptions.showPixelClassification = true
        overlays.refresh()
        if (outcome.marks) results.queries.reveal(query.group())
        if (query.automatic) return
        if (query.kind == 'ask' || query.kind == 'find' && !marks) form.text.requestFocus()
        else viewers.focus()
    }

    void makeObjects(Overlay overlay, List<String> classes) {
        Query query = form.queryLike(overlay, overlay.kind == 'map' ? 'tissue' : 'nuclei', form.chosenArea(viewers.current()))
        if (!classes) throw new Failure("Tick the classes that you want as ${overlay.kind == 'map' ? 'annotations' : 'detections'}.")
        if (overlay.kind == 'map') query.classes = classes
        else query.without = overlays.untickedNuclei()
        run(query) {}
    }

    void runForProject() {
        String tab = form.kind
        Query query = form.bare(tab == 'cells' ? 'nuclei' : tab)
        query.tidy = tab != 'cells'
        if (tab == 'cells') query.without = overlays.untickedNuclei()
        new ProjectRun(viewers, runner, query, { String head, String caveat, String text ->
            messages.present(tab, head, caveat, text)
            overlays.refresh()
        }).offer()
    }

    /** An answer that the user chooses is shown, and is the one to follow up. */
    void showAnswer(Mark answer) {
        if (!(answer.id in form.answers)) form.answers = [answer.id]
        messages.present(form.kind, answer.metadata[Results.PREFIX + 'question'] ?: '', '', Answers.textOf(answer) ?: '')
    }

    void say(String text, boolean bad) {
        if (bad) messages.warn(text)
        else messages.headline.text = text
    }

    /** With `clearing`, an earlier complaint goes. */
    void explaining(boolean clearing = true, Closure action) { Controls.explaining(messages.&warn, clearing, action) }
}
