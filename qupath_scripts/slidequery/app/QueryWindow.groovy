package slidequery.app

import javafx.application.Platform
import javafx.geometry.Insets
import javafx.geometry.Pos
import javafx.scene.Scene
import javafx.scene.control.Button
import javafx.scene.control.Label
import javafx.scene.control.ProgressBar
import javafx.scene.control.Separator
import javafx.scene.control.TextArea
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.Region
import javafx.scene.layout.VBox
import javafx.stage.Stage
import slidequery.Failure
import slidequery.Outcome
import slidequery.Session
import slidequery.Settings

/** The window of Find, Ask and Detect nuclei. It shows all text as plain text. */
class QueryWindow {
    final Stage stage = new Stage(title: 'slidequery')
    final QueryForm form
    final ResultList results
    final Label headline = label('headline', '-fx-font-weight: bold')
    final Label warning = label('warning', '-fx-background-color: #ffe9a8; -fx-text-fill: black; -fx-padding: 4 6')
    final TextArea details = new TextArea(id: 'details', editable: false, wrapText: true, prefRowCount: 5)
    final ProgressBar bar = new ProgressBar(maxWidth: Double.MAX_VALUE)
    final HBox progress
    final Viewers viewers
    final Session session = new Session()
    Run running

    QueryWindow(Viewers viewers) {
        this.viewers = viewers
        form = new QueryForm(viewers)
        results = new ResultList(viewers, { String text -> warning.text = [text, warning.userData].findAll().join('\n') })
        form.go.setOnAction { start() }
        def cancel = new Button(text: 'Cancel', id: 'cancel', cancelButton: true)
        cancel.setOnAction { running?.job?.cancel() }
        progress = new HBox(6d, bar, cancel)
        progress.alignment = Pos.CENTER_LEFT
        progress.visible = false
        progress.managedProperty().bind(progress.visibleProperty())
        HBox.setHgrow(bar, Priority.ALWAYS)
        [details, results.view].each { VBox.setVgrow(it, Priority.ALWAYS) }
        def notice = new Label(text: 'For research use, not diagnosis.', opacity: 0.7d)
        def root = new VBox(8d, form.view, new Separator(), headline, progress, warning, details, results.view, notice)
        root.padding = new Insets(10)
        stage.initOwner(viewers.gui.stage)
        stage.scene = new Scene(root, 400, 560)
        // Over QuPath's side panel, so that it hides nothing of the slide.
        stage.x = viewers.gui.stage.x
        stage.y = viewers.gui.stage.y + 125
        stage.setOnHidden { running?.job?.cancel() }
    }

    void show(String kind) {
        stage.show()
        stage.toFront()
        if (running != null) return
        form.choose(kind)
        form.suggestScope()
    }

    void start() {
        if (running != null) return
        try {
            def run = new Run(viewers)
            def query = form.query(run.slide)
            run.job.onProgress = { String stage, int done, int total ->
                Platform.runLater {
                    headline.text = total ? "${stage}: ${done} of ${total}" : stage
                    bar.progress = total ? done / (double) total : ProgressBar.INDETERMINATE_PROGRESS
                }
            }
            run.job.onText = { String text -> Platform.runLater { details.appendText(text) } }
            run.start(session, Settings.load(), query, { outcome, marks, note -> finish(run, outcome, marks, note) }, this.&fail)
            present('Connecting', '', '')
            results.show([])
            setRunning(run)
        } catch (Failure failure) {
            warning.text = failure.message
        }
    }

    void finish(Run run, Outcome outcome, List marks, String note) {
        setRunning(null)
        String head = outcome.kind == 'ask' ? outcome.headline() : "${outcome.headline()} ${form.where()}"
        present(head, [outcome.warning(), note].findAll().join('\n'), outcome.details())
        results.show(outcome.kind == 'nuclei' ? [] : marks, run.identity, run.slide.plane)
    }

    void fail(String message) {
        setRunning(null)
        present('No result', message, '')
    }

    void present(String head, String warn, String text) {
        headline.text = head
        warning.userData = warning.text = warn
        details.text = text
    }

    void setRunning(Run run) {
        running = run
        progress.visible = form.view.disable = run != null
        bar.progress = ProgressBar.INDETERMINATE_PROGRESS
        if (run == null) form.text.requestFocus()
    }

    private static Label label(String id, String style) {
        def label = new Label(id: id, style: style, wrapText: true, maxWidth: Double.MAX_VALUE, minHeight: Region.USE_PREF_SIZE)
        label.visibleProperty().bind(label.textProperty().isNotEmpty())
        label.managedProperty().bind(label.visibleProperty())
        label
    }
}
