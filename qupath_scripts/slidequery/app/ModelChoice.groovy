package slidequery.app

import javafx.application.Platform
import javafx.scene.control.ComboBox
import javafx.scene.control.TextField
import javafx.scene.layout.HBox
import javafx.util.StringConverter
import qupath.fx.dialogs.Dialogs
import slidequery.Client
import slidequery.Failure
import slidequery.Job
import slidequery.Settings
import slidequery.TissueModels

/** The lists of tissue models and of cell models, and the controls that save the tissue model that was taught last. */
class ModelChoice {
    final ComboBox<String> list = new ComboBox<>(id: 'model', maxWidth: Double.MAX_VALUE, prefWidth: 150)
    final TextField name = new TextField(id: 'name', promptText: 'a name', prefColumnCount: 6)
    final HBox view = Controls.row(list, 'Model', list)
    final ComboBox<String> cells = new ComboBox<>(id: 'cells', maxWidth: Double.MAX_VALUE, prefWidth: 150, converter: new Names())
    final HBox cellsView = Controls.row(cells, 'Cell types', cells)
    final HBox saving
    final Viewers viewers
    /** Gets a sentence for the user, and whether it is a warning. */
    final Closure say
    List<String> onServer = []
    /** The summary of the last teaching, or null. */
    Map draft

    ModelChoice(Viewers viewers, Closure say) {
        this.viewers = viewers
        this.say = say
        list.converter = new Names()
        saving = Controls.row(name, 'Save as', name,
            Controls.button('save-project', 'For project', 'Keep it as a file in this project') { save(TissueModels.IN_PROJECT, false) },
            Controls.button('save-lab', 'For lab', 'Keep it on the server, for everyone who uses that') { save('', false) })
        name.setOnAction { it.consume() }  // or else Enter would teach again
        saving.visible = false
        fill('')
    }

    /** As TissueModels names it. */
    String getChosen() { list.value ?: '' }

    /** The name of a cell model on the server, or ''. */
    String getChosenCells() { cells.value ?: '' }

    /** Asks the server for its models. If it cannot be reached, the next query will say so. */
    void refresh() {
        fill(chosen)
        Thread.startDaemon('slidequery') {
            try {
                Map offered = new Client(Settings.load()).capabilities(new Job())
                Platform.runLater {
                    onServer = offered.tissueModels ?: []
                    fill(chosen)
                    offer(cells, ['', *(offered.cellModels ?: [])], chosenCells)
                }
            } catch (Failure ignored) {
            }
        }
    }

    /** Makes what was just taught the model in use. */
    void taught(Map summary) {
        draft = summary
        fill(summary.model)
    }

    void fill(String wanted) {
        def slide = viewers.gui.imageData == null ? null : viewers.current()
        offer(list, ['', *(onServer - 'default'), *TissueModels.inProject(slide), *(draft ? [draft.model] : [])], wanted)
    }

    protected static void offer(ComboBox<String> box, List<String> names, String wanted) {
        if (box.items != names) box.items.setAll(names)
        box.value = wanted in names ? wanted : ''
    }

    void save(String place, boolean replace) {
        String typed = name.text.strip(), full = place + typed, content = draft.content
        if (!typed) {
            say.call('Type a name for the model first.', true)
            return
        }
        def slide = viewers.gui.imageData == null ? null : viewers.current()
        saving.disable = true
        Thread.startDaemon('slidequery') {
            Closure last
            try {
                String done = TissueModels.save(new Client(Settings.load()), slide, full, content, replace, new Job())
                last = {
                    if (!place && !(typed in onServer)) onServer += typed
                    fill(full)
                    say.call(done, false)
                }
            } catch (Throwable error) {
                boolean taken = !replace && error instanceof Failure && error.remedy.contains('{replace}')
                last = {
                    if (!taken) say.call(Failure.explain(error), true)
                    else if (Dialogs.showConfirmDialog(Menu.TITLE, "${error.reason}\nReplace it?")) save(place, true)
                }
            }
            Platform.runLater {
                saving.disable = false
                last.call()
            }
        }
    }

    /** How the list shows a model's name. */
    static class Names extends StringConverter<String> {
        @Override
        String toString(String model) {
            if (!model) return 'Built in'
            if (model.startsWith(TissueModels.DRAFT)) return 'What you taught last'
            model.startsWith(TissueModels.IN_PROJECT) ? "${model - TissueModels.IN_PROJECT} (this project)" : model
        }

        @Override
        String fromString(String text) { text }
    }
}
