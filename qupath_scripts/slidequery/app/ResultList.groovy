package slidequery.app

import javafx.scene.control.Button
import javafx.scene.control.CheckBox
import javafx.scene.control.Label
import javafx.scene.control.ListCell
import javafx.scene.control.ListView
import javafx.scene.control.Slider
import javafx.scene.control.TextField
import javafx.scene.control.Tooltip
import javafx.scene.layout.FlowPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.Region
import javafx.scene.layout.VBox
import javafx.scene.shape.Rectangle
import javafx.util.Callback
import qupath.lib.gui.tools.ColorToolsFX
import qupath.lib.objects.PathObject
import slidequery.Failure
import slidequery.Listing
import slidequery.Mark
import slidequery.Outcome
import slidequery.Results
import slidequery.Review

/** The results of the query that is chosen, best first, with their filters. Choosing one takes the viewer there. */
class ResultList {
    final VBox view
    final QueryList queries
    final ListView<String> rows = new ListView<>(id: 'results', prefHeight: 110, minHeight: 55)
    final Slider score = new Slider(id: 'score', min: 0, max: 1, blockIncrement: 0.05d, prefWidth: 80)
    final Label scoreText = new Label(minWidth: Region.USE_PREF_SIZE), count = new Label(id: 'count', maxWidth: Double.MAX_VALUE)
    final TextField top = new TextField(id: 'top', promptText: 'all', prefColumnCount: 3, minWidth: Region.USE_PREF_SIZE)
    final HBox filters = Controls.row(score, 'Score from', score, scoreText, 'Top', top)
    final Button trim, like
    final List<Button> verdicts
    final Viewers viewers
    final Captions captions
    final Closure complain
    /** What `rows` shows. */
    List<Mark> listed = []
    boolean refreshing

    /** `complain` shows a warning, and `findMore` starts More like this. */
    ResultList(Viewers viewers, Captions captions, Closure complain, Closure findMore) {
        this.viewers = viewers
        this.captions = captions
        this.complain = complain
        queries = new QueryList(viewers)
        trim = Controls.collapsible(Controls.button('trim', 'Remove the rest', 'Remove the results that the filters hide') { clear(true) })
        like = Controls.button('more', 'More like this', 'Find regions that look like the selected ones', findMore)
        verdicts = [Controls.button('accept', 'Accept', null) { judge(true) }, Controls.button('reject', 'Reject', null) { judge(false) }]
        def buttons = new FlowPane(4d, 4d, Controls.button('previous', '▲', 'Previous result') { step(-1) }, Controls.button('next', '▼', 'Next result') { step(1) }, *verdicts, like)
        def fill = new CheckBox(text: 'Fill', id: 'fill', minWidth: Region.USE_PREF_SIZE, tooltip: new Tooltip("QuPath's View > Fill annotations"))
        fill.selectedProperty().bindBidirectional(viewers.gui.overlayOptions.fillAnnotationsProperty())
        def tally = Controls.row(count, fill, count, trim, Controls.button('clear', 'Clear', 'Remove the results of this query') { clear(false) })
        view = Controls.collapsible(new VBox(6d, queries.view, filters, tally, rows, buttons))
        view.visible = false
        VBox.setVgrow(rows, Priority.ALWAYS)
        rows.cellFactory = { new Line(this) } as Callback
        queries.onChange = this.&refresh
        top.setOnAction { it.consume() }  // or else Enter would run the query again
        rows.setOnMouseClicked { visit() }
        Controls.onChange(rows.selectionModel.selectedIndexProperty()) { if (!refreshing) visit() }
        [score.valueProperty(), top.textProperty()].each { Controls.onChange(it) { if (!refreshing) filter() } }
    }

    void refresh() {
        Listing listing = queries.chosen
        String chosenId = chosen()?.id
        listed = listing?.passing() ?: []
        view.visible = listing != null
        captions.pinned = listed.findAll { Results.kindOf(it) in ['evidence', 'suggestion'] && !Review.verdictOf(it) }*.id.toSet()
        viewers.gui.viewer?.repaint()
        refreshing = true
        if (listing == null) rows.items.clear()
        else present(listing, chosenId)
        refreshing = false
    }

    void present(Listing listing, String chosenId) {
        Double mm2 = viewers.current().mpp?.with { it[0] * it[1] / 1e6 }
        rows.items.setAll(listed.withIndex().collect { Mark mark, int rank -> "${rank + 1}.  ${listing.describe(mark, mm2)}".toString() })
        rows.selectionModel.clearSelection()
        listed.findIndexOf { it.id == chosenId }.with { if (it >= 0) rows.selectionModel.select(it) }
        filters.visible = listing.ranked
        score.value = listing.minScore
        scoreText.text = String.format(Locale.ROOT, '%.2f', listing.minScore)
        if (topTyped() != listing.top) top.text = listing.top ?: ''
        trim.visible = listed.size() < listing.marks.size()
        count.text = !listing.visible ? 'Hidden' : trim.visible ? "${listed.size()} of ${listing.marks.size()} shown" : ''
        verdicts*.disable = !listed.any { Review.canJudge(it) }
    }

    /** Marks the row of an object that was selected on the slide. */
    void follow(PathObject object) {
        int index = listed.findIndexOf { it.id == object?.getID()?.toString() }
        if (index == rows.selectionModel.selectedIndex) return
        refreshing = true
        rows.selectionModel.clearSelection()
        if (index >= 0) {
            rows.selectionModel.select(index)
            rows.scrollTo(Math.max(index - 1, 0))
        }
        refreshing = false
    }

    /** A result of the chosen query, if that is a search. */
    Mark sibling() { queries.chosen?.ranked ? queries.chosen.marks[0] : null }

    QuPathMark chosen() { rows.selectionModel.selectedIndex.with { it in 0..<listed.size() ? listed[it] : null } }

    void visit() {
        Mark mark = chosen()
        if (mark == null) return
        queries.chosen.visible = true
        queries.refresh()  // Undo may just have replaced the object with a copy
        if (chosen() != null) viewers.goTo(viewers.gui.viewer, chosen())
    }

    void step(int by) {
        int index = Math.max(0, Math.min(rows.selectionModel.selectedIndex + by, listed.size() - 1))
        rows.selectionModel.select(index)
        rows.scrollTo(Math.max(index - 1, 0))
    }

    /** Judges what is selected on the slide. With nothing selected, it only goes to the first result: nobody should judge a region unseen. */
    void judge(boolean accepted) {
        QuPathSlide slide = viewers.current()
        List<Mark> selected = slide.selected()
        boolean stepping = !selected || selected*.id == [chosen()?.id]
        try {
            Review.judge(slide, selected, accepted, sibling())
        } catch (Failure failure) {
            complain.call(failure.message)
        }
        queries.refresh()
        if (stepping) step(1)
    }

    void filter() {
        queries.chosen.minScore = Math.round(score.value * 100) / 100d
        queries.chosen.top = topTyped()
        queries.show()
    }

    int topTyped() { top.text.strip() ==~ /\d{1,9}/ ? top.text.strip().toInteger() : 0 }

    void clear(boolean onlyFiltered) {
        int kept = queries.clear(onlyFiltered)
        complain.call(kept ? "Kept, because you judged, changed or locked them: ${Outcome.counted(kept, 'result')}." : '')
    }

    /** One result in the list, beside the colour that it has on the slide. */
    static class Line extends ListCell<String> {
        final ResultList list
        final Rectangle swatch = new Rectangle(10, 10)

        Line(ResultList list) {
            this.list = list
            prefWidth = 0
            mnemonicParsing = false
        }

        @Override
        protected void updateItem(String line, boolean empty) {
            super.updateItem(line, empty)
            Mark mark = empty ? null : list.listed[getIndex()]
            if (mark != null) swatch.fill = ColorToolsFX.getDisplayedColor(mark.object)
            setText(line)
            setGraphic(mark == null ? null : swatch)
        }
    }
}
