package slidequery.app

import javafx.animation.PauseTransition
import javafx.application.Platform
import javafx.scene.control.CheckBox
import javafx.scene.control.ListCell
import javafx.scene.control.ListView
import javafx.scene.control.Tooltip
import javafx.util.Callback
import javafx.util.Duration
import qupath.lib.images.ImageData
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import slidequery.Groups
import slidequery.Listing
import slidequery.Results

/** The queries that have results on the current image, each with a tick box that shows or hides them. It follows the image through edits and Undo. */
class QueryList {
    private static final double ROW_PX = 25
    private static final int MOST_ROWS = 3

    final ListView<Listing> view = new ListView<>(id: 'queries', fixedCellSize: ROW_PX)
    final Viewers viewers
    /** Called whenever the chosen query or its results may have changed. */
    Closure onChange = {}
    /** What the user chose to see, by image and query. */
    private final Map<String, Map<String, Listing>> byImage = [:]
    private final PauseTransition soon = new PauseTransition(Duration.millis(100))
    private final PathObjectHierarchyListener watcher = { event ->
        if (!event.isChanging()) Platform.runLater { soon.playFromStart() }
    } as PathObjectHierarchyListener
    private ImageData watched
    private boolean refreshing

    QueryList(Viewers viewers) {
        this.viewers = viewers
        soon.setOnFinished { refresh() }
        view.cellFactory = { new Row(this) } as Callback
        Controls.onChange(view.selectionModel.selectedItemProperty()) { if (!refreshing) onChange.call() }
    }

    Listing getChosen() { view.selectionModel.selectedItem }

    /** Follows `data`. Null follows nothing, and hides nothing. */
    void watch(ImageData data) {
        watched?.hierarchy?.removeListener(watcher)
        view.items*.empty()
        watched = data
        watched?.hierarchy?.addListener(watcher)
        refresh()
    }

    /** Chooses and shows the results of a query that has just run. A tissue map would cover them, so it is hidden. */
    void reveal(String group) {
        refresh()
        Listing listing = view.items.find { it.group == group }
        if (listing == null) return
        if (!(group in [Groups.MEASURED, Groups.NUCLEI])) view.items.findAll { Groups.isMap(it.group) }*.visible = false
        listing.visible = true
        listing.minScore = listing.top = 0
        view.selectionModel.select(listing)
        view.scrollTo(listing)
        view.refresh()
        show()
    }

    void refresh() {
        List<Listing> listings = []
        if (watched != null && watched.is(viewers.gui.imageData)) {
            QuPathSlide slide = viewers.current()
            listings = Listing.update(byImage.computeIfAbsent(Viewers.identityOf(watched)) { [:] }, slide.annotationMarks(), slide.countNuclei())
        }
        Listing before = chosen
        refreshing = true
        view.items.setAll(listings)
        if (listings) view.selectionModel.select(before in listings ? before : listings.last())
        view.minHeight = view.prefHeight = Math.min(listings.size(), MOST_ROWS) * ROW_PX + 4
        refreshing = false
        view.refresh()
        show()
    }

    /** Has QuPath draw what the tick boxes and the filters let through. */
    void show() {
        Hiding.set(viewers.gui.overlayOptions, Listing.hiddenBy(view.items), view.items.any { it.nuclei && !it.visible })
        onChange.call()
    }

    /** Removes the chosen query's results: all, or only those that its filters hide. Returns how many stay, since the user has worked on them. */
    int clear(boolean onlyFiltered) {
        refresh()
        QuPathSlide slide = viewers.current()
        Set<String> spared = onlyFiltered ? chosen.passing()*.id.toSet() : [] as Set
        List marks = chosen.nuclei ? slide.marks().findAll { Results.kindOf(it) == 'nucleus' } : chosen.marks.findAll { !(it.id in spared) }
        int kept = marks.size() - Groups.clear(slide, chosen.group, marks)
        refresh()
        kept
    }

    /** One query in the list. */
    static class Row extends ListCell<Listing> {
        final CheckBox box = new CheckBox(tooltip: new Tooltip('Show or hide these results'))

        Row(QueryList list) {
            prefWidth = 0
            mnemonicParsing = false
            box.setOnAction {
                this.item.visible = this.box.selected
                list.show()
            }
        }

        @Override
        protected void updateItem(Listing listing, boolean empty) {
            super.updateItem(listing, empty)
            setText(listing?.toString())
            setGraphic(listing == null ? null : box)
            box.selected = listing != null && listing.visible
        }
    }
}
