package slidequery.app

import javafx.scene.control.ComboBox
import javafx.scene.layout.HBox
import slidequery.Failure
import slidequery.Mark
import slidequery.Results
import slidequery.Review

/** Gives the selected regions a class, since the window usually covers QuPath's own list of classes. */
class ClassChoice {
    final ComboBox<String> list = new ComboBox<>(id: 'class', editable: true, promptText: 'Type or choose', maxWidth: Double.MAX_VALUE, prefWidth: 120)
    final HBox view
    final Viewers viewers

    /** `complain` shows a warning. */
    ClassChoice(Viewers viewers, Closure complain) {
        this.viewers = viewers
        list.setOnShowing { list.items.setAll(viewers.gui.availablePathClasses.findAll { it.name && it.name != Review.REJECTED }*.toString()) }
        view = Controls.row(list, 'Class', list, Controls.button('classify', 'Set for selection', null) {
            try {
                classify()
                complain.call('')
            } catch (Failure failure) {
                complain.call(failure.message)
            }
        })
    }

    void classify() {
        QuPathSlide slide = viewers.current()
        String name = list.editor.text.tokenize().join(' ')
        List<Mark> selected = slide.selected().findAll { Review.canJudge(it) || Results.kindOf(it) == 'suggestion' }
        if (!name.replace(':', '').strip() || !selected) throw new Failure('Draw or select a region, and type or choose its class.')
        selected.each {
            it.classification = name
            it.paint(null)
        }
        slide.edited(selected)
    }
}
