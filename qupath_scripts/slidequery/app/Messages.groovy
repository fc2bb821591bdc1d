package slidequery.app

import javafx.scene.control.Label
import javafx.scene.control.ProgressBar
import javafx.scene.control.TextArea
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.VBox

/** What the last query of each tab said, and the progress of the one that runs. All text is shown as plain text. */
class Messages {
    final Label headline = Controls.note('headline', '-fx-font-weight: bold')
    final Label warning = Controls.note('warning', '-fx-background-color: #ffe9a8; -fx-text-fill: black; -fx-padding: 4 6')
    final TextArea details = new TextArea(id: 'details', editable: false, wrapText: true, prefRowCount: 3, prefColumnCount: 10, minHeight: 60)
    final ProgressBar bar = new ProgressBar(maxWidth: Double.MAX_VALUE)
    final Label stage = new Label(id: 'stage')
    final HBox progress
    final VBox view
    final Viewers viewers
    /** By tab: `head`, `caveat` and `text`, and the `image` that was open when they were said. */
    final Map<String, Map<String, String>> said = [:]
    String tab

    Messages(Viewers viewers, Closure cancel) {
        this.viewers = viewers
        progress = Controls.row(bar, stage, bar, Controls.button('cancel', 'Cancel', null, cancel).tap { focusTraversable = false })  // or the space bar, which pans, would press it
        progress.visible = false
        details.visibleProperty().bind(details.textProperty().isNotEmpty())
        VBox.setVgrow(Controls.collapsible(details), Priority.ALWAYS)
        view = new VBox(6d, headline, warning, details)
    }

    /** Shows what belongs to this tab and to the image that is open. */
    void show(String tab) {
        this.tab = tab
        said.values().removeAll { it.image != image() }
        headline.text = said[tab]?.head ?: ''
        warning.text = said[tab]?.caveat ?: ''
        details.text = said[tab]?.text ?: ''
    }

    void present(String tab, String head, String caveat, String text) {
        said[tab] = [head: head, caveat: caveat, text: text, image: image()]
        if (tab == this.tab) show(tab)
    }

    /** Until the next one, or another tab. The last result's own warning stays beside it. */
    void warn(String text) { warning.text = [text, said[tab]?.caveat].findAll()*.readLines().flatten().unique().join('\n') }

    /** Null hides the bar. */
    void working(String text, int done = 0, int total = 0) {
        progress.visible = text != null
        stage.text = total ? "${text}: ${done} of ${total}" : text
        bar.progress = total ? done / (double) total : text == null ? 0d : ProgressBar.INDETERMINATE_PROGRESS
    }

    private String image() { Viewers.identityOf(viewers.gui.imageData) }
}
