package slidequery.app

import javafx.application.Platform
import javafx.event.ActionEvent
import javafx.event.EventHandler
import javafx.scene.control.Button
import javafx.scene.control.ButtonType
import javafx.scene.control.CheckBox
import javafx.scene.control.Dialog
import javafx.scene.control.Label
import javafx.scene.control.PasswordField
import javafx.scene.control.TextArea
import javafx.scene.control.TextField
import javafx.scene.layout.GridPane
import slidequery.ConnectionTest
import slidequery.Failure
import slidequery.Job
import slidequery.Settings

/** The server's address and token, path mapping, and a test of them. */
class SettingsDialog {
    final Settings stored = Settings.load()
    final TextField server = new TextField(id: 'server', text: stored.server)
    final PasswordField token = new PasswordField(id: 'token', text: stored.token, promptText: 'If the server has one')
    final TextArea paths = new TextArea(text: stored.paths, prefRowCount: 2, prefColumnCount: 32, promptText: 'Optional. For example  S:\\Slides => /mnt/slides')
    final CheckBox neverPixels = new CheckBox(text: 'Never send pixels', selected: stored.transfer == 'path')
    final TextArea report = new TextArea(id: 'report', editable: false, wrapText: true, prefRowCount: 5, prefColumnCount: 32)
    final Viewers viewers
    Job testing

    SettingsDialog(Viewers viewers) { this.viewers = viewers }

    /** `onSaved` is called when the settings have been stored. */
    void show(Closure onSaved) {
        def test = new Button(text: 'Test connection', id: 'test')
        test.setOnAction { this.test() }
        def grid = new GridPane(hgap: 8, vgap: 8)
        grid.addRow(0, new Label('Server'), server)
        grid.addRow(1, new Label('Token'), token)
        grid.addRow(2, new Label('Path mapping'), paths)
        grid.addRow(3, new Label(), neverPixels)
        grid.addRow(4, test, report)
        def dialog = new Dialog(title: 'slidequery settings', resizable: true)
        dialog.initOwner(viewers.gui.stage)
        dialog.dialogPane.content = grid
        dialog.dialogPane.buttonTypes.addAll(ButtonType.OK, ButtonType.CANCEL)
        dialog.dialogPane.lookupButton(ButtonType.OK).addEventFilter(ActionEvent.ACTION, { event ->
            try {
                entered().save()
                onSaved.call()
            } catch (Failure failure) {
                report.text = failure.message
                event.consume()
            }
        } as EventHandler)
        dialog.setOnHidden { testing?.cancel() }
        dialog.show()
    }

    Settings entered() {
        String transfer = neverPixels.selected ? 'path' : stored.transfer == 'path' ? 'auto' : stored.transfer
        new Settings(server: server.text.strip(), token: token.text.strip(), paths: paths.text, transfer: transfer, otherStartupScript: stored.otherStartupScript)
    }

    void test() {
        testing?.cancel()
        Job job = testing = new Job()
        def settings = entered(), slide = viewers.gui.imageData == null ? null : viewers.current()
        report.text = 'Connecting'
        Thread.startDaemon('slidequery') {
            String text
            try {
                text = ConnectionTest.run(settings, slide, job)
            } catch (Throwable error) {
                text = Failure.explain(error)
            }
            Platform.runLater { if (job.is(testing)) report.text = text }
        }
    }
}
