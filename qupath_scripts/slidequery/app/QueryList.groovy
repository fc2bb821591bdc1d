package slidequery.app

import javafx.scene.control.CheckBox
import javafx.scene.control.ListCell
import javafx.scene.control.ListView
import javafx.scene.control.Tooltip
import javafx.util.Callback
import slidequery.Groups
import slidequery.Listing
import slidequery.Shelf

/** The queries that have results on the current image, each with a tick box that puts them aside or brings them back. */
class QueryList {
    private static final double ROW_PX = 25
    private static final int MOST_ROWS = 3

    final ListView<Listing> view = new ListView<>(id: 'queries', fixedCellSize: ROW_PX)
    final Viewers viewers
    /** Called whenever the chosen query or its results may have changed, with whether the user chose it. */
    Closure onChange = {}
    Shelf shelf
    boolean refreshing

    QueryList(Viewers viewers) {
        this.viewers = viewers
        view.cellFactory = { new Row(this) } as Callback
        Controls.onChange(view.selectionModel.selectedItemProperty()) { if (!refreshing) onChange.call(true) }
    }

    Listing getChosen() { view.selectionModel.selectedItem }

    /** Lists nothing, for another image. */
    void forget() {
        shelf = null
        present([], null)
    }

    /** Chooses the results of a query, and scrolls to its row. */
    void reveal(String group) {
        refresh(group)
        view.scrollTo(chosen)
    }

    /** Reads the image again, since an edit or Undo may have changed anything. */
    void refresh(String group = chosen?.group) {
        QuPathSlide slide = viewers.current()
        shelf = new Shelf(slide, shelf)
        List<Listing> listings = shelf.listings(slide.countNuclei())
        present(listings, listings.find { it.group == group })
    }

    void present(List<Listing> listings, Listing wanted) {
        refreshing = true
        view.items.setAll(listings)
        if (listings) view.selectionModel.select(wanted ?: listings.last())
        view.minHeight = view.prefHeight = view.maxHeight = Math.min(listings.size(), MOST_ROWS) * ROW_PX + 4
        refreshing = false
        view.refresh()
        onChange.call(false)
    }

    /** Has `edit` change the filters of a query, and the image follow them. */
    void filter(String group, Closure edit) {
        refresh()
        edit.call(shelf.listing(group))
        shelf.change()
        refresh()
    }

    void show(String group, boolean visible) { filter(group) { Listing listing -> listing.visible = visible } }

    /** Removes the chosen query's results. Returns how many stay, since the user has worked on them. */
    int clear() {
        refresh()
        int kept = shelf.clear(chosen.group, chosen.nuclei ? shelf.nuclei() : chosen.marks)
        refresh()
        kept
    }

    /** One query in the list. Nuclei are too many to put aside, and a box that only hid them would leave them in exports. */
    static class Row extends ListCell<Listing> {
        final CheckBox box = new CheckBox(tooltip: new Tooltip('Untick to take these results off the image until you tick again'))

        Row(QueryList list) {
            prefWidth = 0
            mnemonicParsing = false
            box.setOnAction { list.show(this.item.group, this.box.selected) }
        }

        @Override
        protected void updateItem(Listing listing, boolean empty) {
            super.updateItem(listing, empty)
            setText(listing?.toString())
            setGraphic(listing == null || listing.group == Groups.NUCLEI ? null : box)
            box.selected = listing != null && listing.visible
        }
    }
}
