package slidequery.app

import javafx.scene.control.ComboBox
import javafx.scene.control.Tooltip
import javafx.scene.layout.HBox
import javafx.util.StringConverter
import slidequery.Choices
import slidequery.Lesson

/** The role of the class that is being taught. It is saved with the image, as the examples are. */
class RoleChoice {
    final ComboBox<String> list = new ComboBox<>(
        id: 'role', maxWidth: Double.MAX_VALUE, prefWidth: 150, converter: new Names(),
        tooltip: new Tooltip('What this class is a kind of. It then counts as that in figures such as TILs'),
    )
    final HBox view = Controls.row(list, 'Role', list)
    final Marking marking
    boolean filling

    /** `onChoice` is called when the user has chosen. */
    RoleChoice(Marking marking, Closure onChoice) {
        this.marking = marking
        view.visibleProperty().bind(marking.view.visibleProperty())
        Controls.onChange(marking.list.editor.textProperty()) { fill() }
        Controls.onChange(list.valueProperty()) { String role ->
            if (filling) return
            Controls.explaining(marking.complain) { Choices.change(marking.viewers.current()) { Choices choices -> choices.giveRole(marking.cells, marking.name, role) } }
            onChoice.call()
        }
    }

    /** Shows the role of the class that is typed. */
    void fill() {
        List<String> roles = ['', *(marking.cells ? Lesson.CELL_ROLES : Lesson.ROLES)]
        String role = ''
        list.disable = !marking.name || marking.viewers.gui.imageData == null
        if (!list.disable) Controls.explaining(marking.complain, false) { role = Choices.of(marking.viewers.current()).rolesOf(marking.cells)[marking.name] ?: '' }
        filling = true
        if (list.items != roles) list.items.setAll(roles)
        list.value = role
        filling = false
    }

    /** How the list shows a role. */
    static class Names extends StringConverter<String> {
        @Override
        String toString(String role) { role ? role.replace('_', ' ').capitalize() : 'From its name' }

        @Override
        String fromString(String text) { text }
    }
}
