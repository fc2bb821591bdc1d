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
import slidequery.Models
import slidequery.Settings

/** The list of tissue models or of cell models, and the controls that save the one that was taught last. */
class ModelChoice {
    final ComboBox<String> list
    final TextField name
    final HBox view, saving
    final Models models
    final Viewers viewers
    /** Gets a sentence for the user, and whether it is a warning. */
    final Closure say
    /** Called when the user, or teaching, has chosen a model. */
    Closure onChoice = {}
    List<String> onServer = []
    /** As Models.draftOn gives it: this image's, or else the one that was taught last on any. */
    Map draft
    boolean filling

    ModelChoice(Models models, String label, Viewers viewers, Closure say) {
        this.models = models
        this.viewers = viewers
        this.say = say
        list = new ComboBox<>(id: "${models.kind}-model", maxWidth: Double.MAX_VALUE, prefWidth: 150, converter: new Names())
        name = new TextField(id: "${models.kind}-name", promptText: 'a name', prefColumnCount: 4)
        view = Controls.row(list, label, list)
        saving = Controls.row(name, 'Save as', name,
            Controls.button("${models.kind}-for-project", 'For project', 'Keep it as a file in this project') { save(Models.IN_PROJECT, false) },
            Controls.button("${models.kind}-for-lab", 'For lab', 'Keep it on the server, for everyone who uses that') { save('', false) })
        Controls.onChange(list.valueProperty()) { if (!filling) onChoice.call() }
        fill('')
    }

    /** As Models names it. */
    String getChosen() { list.value ?: '' }

    /** Offers what there is. `wanted` is chosen even if it is not known, so that a query fails and does not use another model unseen. */
    void fill(String wanted) {
        def slide = viewers.gui.imageData == null ? null : viewers.current()
        draft = models.draftOn(slide) ?: draft
        if (wanted.startsWith(Models.DRAFT) && draft != null) wanted = draft.model
        List<String> names = ['', *(onServer - Models.BUILT_IN), *models.inProject(slide), *(draft ? [draft.model] : []), wanted].unique()
        filling = true
        if (list.items != names) list.items.setAll(names)
        list.value = wanted
        filling = false
    }

    void choose(String model) {
        fill(model)
        onChoice.call()
    }

    void save(String place, boolean replace) {
        String typed = name.text.strip(), full = place + typed, content = draft.content
        if (!typed) {
            say.call('Type a name for the model first.', true)
            return
        }
        def data = viewers.gui.imageData, slide = data == null ? null : viewers.current()
        saving.disable = true
        Thread.startDaemon('slidequery') {
            Closure last
            try {
                String done = models.save(new Client(Settings.load()), slide, full, content, replace, new Job())
                last = {
                    if (!place && !(typed in onServer)) onServer += typed
                    choose(viewers.gui.imageData.is(data) ? full : chosen)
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
            if (model.startsWith(Models.DRAFT)) return 'What you taught'
            model.startsWith(Models.IN_PROJECT) ? "${model - Models.IN_PROJECT} (this project)" : model
        }

        @Override
        String fromString(String text) { text }
    }
}
