package slidequery.app

import javafx.beans.value.ChangeListener
import javafx.scene.control.Button
import javafx.scene.control.ListView
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.VBox
import qupath.lib.regions.ImagePlane
import slidequery.Mark
import slidequery.Results

/** The boxes of the last query, best first. Choosing one takes the viewer there. */
class ResultList {
    final VBox view
    final ListView<String> rows = new ListView<>(id: 'results', prefHeight: 150)
    final HBox verdicts
    final Viewers viewers
    final Closure complain
    /** Looked up by id each time, since Undo replaces every object of the image with a copy. */
    List<Mark> listed = []
    String identity
    ImagePlane plane
    boolean refreshing

    ResultList(Viewers viewers, Closure complain) {
        this.viewers = viewers
        this.complain = complain
        rows.selectionModel.selectedIndexProperty().addListener({ source, before, index -> if (!refreshing) visit() } as ChangeListener)
        rows.setOnMouseClicked { visit() }
        verdicts = new HBox(4d, button('Accept') { judge(true) }, button('Reject') { judge(false) })
        view = new VBox(6d, rows, new HBox(4d, button('Previous') { step(-1) }, button('Next') { step(1) }, verdicts))
        VBox.setVgrow(rows, Priority.ALWAYS)
        view.managedProperty().bind(view.visibleProperty())
        view.visible = false
    }

    void show(List<Mark> marks, String identity = null, ImagePlane plane = null) {
        this.identity = identity
        this.plane = plane
        listed = marks
        rows.selectionModel.clearSelection()
        view.visible = !marks.isEmpty()
        verdicts.visible = marks && Results.kindOf(marks[0]) == 'hit'
        refresh()
    }

    void refresh() {
        Map<String, Mark> present = listed ? slide()?.annotationMarks()?.collectEntries { [it.id, it] } : null
        int index = rows.selectionModel.selectedIndex
        refreshing = true
        rows.items.setAll(listed.withIndex().collect { Mark mark, int rank ->
            Mark now = present == null ? mark : present[mark.id]
            String state = now == null ? 'removed' : Results.verdictOf(now)
            String label = Results.kindOf(mark) == 'hit' ? String.format(Locale.ROOT, '%d.  %s, score %.2f', rank + 1, mark.name, mark.score)
                : Results.kindOf(mark) == 'answer' ? 'The answer' : mark.name
            label + (state ? "  (${state})" : '')
        })
        if (index >= 0) rows.selectionModel.select(index)
        refreshing = false
    }

    QuPathSlide slide() { viewers.showing(identity)?.with { new QuPathSlide(it.imageData, this.plane) } }

    /** The chosen row's object, or null after saying why there is none. */
    QuPathMark chosen() {
        int index = rows.selectionModel.selectedIndex
        if (index < 0) return null
        QuPathSlide slide = slide()
        QuPathMark mark = slide?.annotationMarks()?.find { it.id == listed[index].id }
        complain.call(mark != null ? '' : slide == null ? 'These results belong to an image that is not open.' : 'That result has been removed.')
        mark
    }

    void visit() { chosen()?.with { this.viewers.goTo(this.viewers.showing(this.identity), it) } }

    void step(int by) {
        int index = Math.max(0, Math.min(rows.selectionModel.selectedIndex + by, listed.size() - 1))
        rows.selectionModel.select(index)
        rows.scrollTo(Math.max(index - 2, 0))
    }

    /** With no row chosen yet, it only goes to the first: nobody should judge a box unseen. */
    void judge(boolean accepted) {
        QuPathMark mark = chosen()
        if (mark != null) Results.review(slide(), [mark], accepted)
        refresh()
        step(1)
    }

    private static Button button(String label, Closure action) {
        def button = new Button(text: label, id: label.toLowerCase(Locale.ROOT))
        button.setOnAction { action.call() }
        button
    }
}
