package slidequery.app

import javafx.scene.control.ComboBox
import javafx.scene.control.Tooltip
import javafx.scene.layout.HBox
import javafx.util.StringConverter
import slidequery.Models

/** What the Teach tab starts from: a built-in map that the examples correct, or nothing. */
class StartChoice {
    final ComboBox<String> list = new ComboBox<>(
        id: 'start', maxWidth: Double.MAX_VALUE, prefWidth: 150, converter: new Names(),
        tooltip: new Tooltip('A map keeps its other classes. From nothing, tissue that is unlike your examples is Unknown'),
    )
    final HBox view = Controls.row(list, 'Start from', list)
    /** The maps that the server can correct. */
    List<String> maps = [Models.BUILT_IN]
    boolean filling

    /** `onChoice` is called when the user has chosen. */
    StartChoice(Closure onChoice) {
        fill(Models.BUILT_IN)
        Controls.onChange(list.valueProperty()) { if (!filling) onChoice.call() }
    }

    /** The name of a map, or ''. */
    String getChosen() { list.value ?: '' }

    void offer(List<String> correctable) {
        maps = correctable
        fill(chosen)
    }

    /** What the user brushes over is the map of `model`, so that is the one to correct if it can be. */
    void follow(String model) {
        String name = model ?: Models.BUILT_IN
        if (chosen && name in maps) fill(name)
    }

    void fill(String wanted) {
        List<String> names = [*maps, wanted, ''].unique()
        filling = true
        if (list.items != names) list.items.setAll(names)
        list.value = wanted
        filling = false
    }

    /** How the list shows a map's name. */
    static class Names extends StringConverter<String> {
        @Override
        String toString(String model) { model ? "The ${model == Models.BUILT_IN ? 'built-in' : model} map" : 'Nothing: only my classes' }

        @Override
        String fromString(String text) { text }
    }
}
