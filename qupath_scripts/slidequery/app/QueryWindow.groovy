package slidequery.app

import javafx.application.Platform
import javafx.geometry.Insets
import javafx.scene.Scene
import javafx.scene.control.Label
import javafx.scene.control.ProgressBar
import javafx.scene.control.Separator
import javafx.scene.control.TextArea
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.VBox
import javafx.stage.Stage
import qupath.lib.images.ImageData
import qupath.lib.objects.PathObject
import qupath.lib.objects.hierarchy.events.PathObjectSelectionListener
import slidequery.Failure
import slidequery.Mark
import slidequery.Outcome
import slidequery.Results
import slidequery.Session
import slidequery.Settings

/** The window: the form, what the last query said, and the results on the image. It shows all text as plain text. */
class QueryWindow {
    final Stage stage = new Stage(title: 'slidequery')
    final QueryForm form
    final ModelChoice models
    final ResultList results
    final Label headline = Controls.note('headline', '-fx-font-weight: bold')
    final Label warning = Controls.note('warning', '-fx-background-color: #ffe9a8; -fx-text-fill: black; -fx-padding: 4 6')
    final TextArea details = new TextArea(id: 'details', editable: false, wrapText: true, prefRowCount: 6, minHeight: 50)
    final ProgressBar bar = new ProgressBar(maxWidth: Double.MAX_VALUE)
    final HBox progress
    final Viewers viewers
    final Session session = new Session()
    final PathObjectSelectionListener onSelection = { object, before, all -> Platform.runLater { selected(object) } } as PathObjectSelectionListener
    ImageData watched
    /** The identity of the image that the ticks and the last result are about. */
    String about
    Run running
    /** The warning of the last result, which stays when another is shown beside it. */
    String caveat = ''

    QueryWindow(Viewers viewers, Captions captions) {
        this.viewers = viewers
        models = new ModelChoice(viewers, { String text, boolean bad -> bad ? warn(text) : present(text, caveat, details.text) })
        form = new QueryForm(viewers, models, new ClassChoice(viewers, this.&warn))
        results = new ResultList(viewers, captions, this.&warn, { start('like') })
        form.go.setOnAction { start(form.kind) }
        Controls.onChange(form.kinds.selectedToggleProperty()) { models.saving.visible = form.kind == 'teach' && models.draft != null }
        def cancel = Controls.button('cancel', 'Cancel', null) { running?.job?.cancel() }
        cancel.cancelButton = true
        progress = Controls.row(bar, bar, cancel)
        progress.visible = false
        [details, results.view].each { VBox.setVgrow(it, Priority.ALWAYS) }
        def notice = new Label(text: 'For research use, not diagnosis.', opacity: 0.7d)
        def root = new VBox(8d, form.view, new Separator(), headline, progress, warning, details, models.saving, results.view, notice)
        root.padding = new Insets(10)
        stage.initOwner(viewers.gui.stage)
        // Over QuPath's side panel, so that it hides nothing of the slide.
        stage.scene = new Scene(root, 400, Math.max(560, Math.min(740, viewers.gui.stage.height - 135)))
        stage.x = viewers.gui.stage.x
        stage.y = viewers.gui.stage.y + 125
        Controls.onChange(viewers.gui.imageDataProperty()) { data -> if (stage.showing) Platform.runLater { watch(viewers.gui.imageData) } }
        stage.setOnHidden {
            running?.job?.cancel()
            watch(null)  // nothing stays hidden without the list that says so
        }
    }

    /** `kind` is a key of Query.TITLES. More like this has nothing to fill in, so it starts at once. */
    void show(String kind) {
        stage.show()
        stage.toFront()
        watch(viewers.gui.imageData)
        if (running != null) return
        if (kind != 'like' || form.kind == null) form.choose(kind == 'like' ? 'find' : kind)
        if (kind == 'like') start(kind)
    }

    void watch(ImageData data) {
        watched?.hierarchy?.selectionModel?.removePathObjectSelectionListener(onSelection)
        if (!watched.is(data)) form.answers = []
        if (data != null && Viewers.identityOf(data) != about) {
            about = Viewers.identityOf(data)
            form.untick()
            if (running == null) present('', '', '')
        }
        watched = data
        watched?.hierarchy?.selectionModel?.addPathObjectSelectionListener(onSelection)
        results.queries.watch(data)
        if (data != null) models.refresh()
        if (data != null && !form.answers) selected(data.hierarchy.selectionModel.selectedObject)
    }

    /** An answer that the user selects, or whose evidence, is the one to follow up. */
    void selected(PathObject object) {
        results.follow(object)
        if (object == null || !QuPathMark.isOurs(object)) return
        String answer = object.metadata[Results.KIND] == 'answer' ? object.getID().toString() : object.metadata[Results.PREFIX + 'answer_id']
        if (answer && !(answer in form.answers)) form.answers = [answer]
    }

    void start(String kind) {
        if (running != null) return
        try {
            def run = new Run(viewers)
            def query = form.query(kind, run.slide)
            run.job.onProgress = { String stage, int done, int total ->
                Platform.runLater {
                    headline.text = total ? "${stage}: ${done} of ${total}" : stage
                    bar.progress = total ? done / (double) total : ProgressBar.INDETERMINATE_PROGRESS
                }
            }
            run.job.onText = { String text -> Platform.runLater { details.appendText(text) } }
            run.start(session, Settings.load(), query, { outcome, marks, note -> finish(run, outcome, marks, note) }, this.&fail)
            present('Connecting', '', '')
            setRunning(run)
        } catch (Failure failure) {
            warning.text = Failure.explain(failure)
        }
    }

    void finish(Run run, Outcome outcome, List<Mark> marks, String note) {
        setRunning(null)
        String kind = outcome.query.kind
        String head = kind in ['ask', 'teach', 'measure'] ? outcome.headline() : "${outcome.headline()} ${form.where(outcome.query)}"
        present(head, [outcome.warning(), note].findAll().join('\n'), outcome.details())
        if (kind == 'teach') {
            models.taught(outcome.summary)
            models.saving.visible = true
        }
        if (run.identity != Viewers.identityOf(watched)) return
        if (kind == 'ask') form.answers = marks.findAll { Results.kindOf(it) == 'answer' }*.id
        results.queries.reveal(outcome.query.group())
    }

    void fail(String message) {
        setRunning(null)
        present('No result', message, '')
    }

    void warn(String text) { warning.text = [text, caveat].findAll().join('\n') }

    void present(String head, String caveat, String text) {
        headline.text = head
        warning.text = this.caveat = caveat
        details.text = text
    }

    void setRunning(Run run) {
        running = run
        progress.visible = form.view.disable = results.like.disable = run != null
        bar.progress = ProgressBar.INDETERMINATE_PROGRESS
        if (run == null) form.text.requestFocus()
    }
}
