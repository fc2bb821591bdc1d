package slidequery.app

import javafx.application.Platform
import javafx.beans.value.ChangeListener
import qupath.fx.dialogs.Dialogs
import qupath.fx.dialogs.FileChoosers
import qupath.lib.gui.QuPathGUI
import slidequery.Failure
import slidequery.ProjectLock
import slidequery.Query
import slidequery.Results
import slidequery.Review
import slidequery.Settings
import slidequery.TrainingExport

/** Extensions > slidequery. */
class Menu {
    static final String TITLE = 'slidequery'

    final Viewers viewers
    final ProjectLock lock = new ProjectLock()
    final Captions captions = new Captions()
    QueryWindow window

    Menu(QuPathGUI gui) { viewers = new Viewers(gui) }

    /** From any thread. The first time in a session only. */
    static void install(QuPathGUI gui, boolean atStartup) {
        Platform.runLater {
            def menu = new Menu(gui)
            if (gui.stage.getProperties().putIfAbsent('slidequery.menu', menu) != null) return
            menu.addItems()
            if (atStartup) menu.explaining { menu.runOtherStartupScript() }
        }
    }

    void addItems() {
        def gui = viewers.gui
        [
            *: Query.TITLES.collectEntries { kind, title -> [kind == 'like' ? title : "${title}...".toString(), { open(kind) }] },
            'Accept result': { review(true) },
            'Reject result': { review(false) },
            'Export for training...': { export() },
            'Clear results': { clear() },
            'Settings...': { new SettingsDialog(viewers).show() },
        ].each { String name, Closure action -> gui.installCommand("Extensions>${TITLE}>${name}", { explaining(action) } as Runnable) }
        captions.install(gui)
        lock.hold(gui.project?.path)
        gui.projectProperty().addListener({ source, before, project -> lock.hold(project?.path) } as ChangeListener)
    }

    void explaining(Closure action) {
        try {
            action.call()
        } catch (Failure failure) {
            Dialogs.showErrorMessage(TITLE, Failure.explain(failure))
        }
    }

    void runOtherStartupScript() {
        def other = new File(Settings.load().otherStartupScript)
        if (other.isFile()) viewers.gui.runScript(other, null)
    }

    void open(String kind) {
        if (window == null) {
            window = new QueryWindow(viewers, captions)
            def session = window.session
            Runtime.runtime.addShutdownHook(new Thread({ session.close() }))
        }
        window.show(kind)
    }

    void review(boolean accepted) {
        def slide = viewers.current()
        if (!Review.judge(slide, slide.selected(), accepted, window?.results?.sibling())) {
            throw new Failure('Nothing to judge is selected. Select a result of Find or Map tissue, or a region that you drew.')
        }
    }

    void clear() {
        def slide = viewers.current()
        def untouched = Results.untouched(slide)
        if (!untouched) {
            Dialogs.showInfoNotification(TITLE, 'There is nothing to clear. Accepted, rejected, corrected and locked results stay.')
        } else if (Dialogs.showConfirmDialog(TITLE, "Remove ${untouched.size()} results from ${slide.name}?\n" +
                'Your own objects stay, and so do accepted, rejected, corrected and locked results.')) {
            slide.change([], untouched)
        }
    }

    void export() {
        def export = new TrainingExport(viewers.current())
        File file = FileChoosers.promptToSaveFile('Export for training', new File(export.fileName),
            FileChoosers.createExtensionFilter('GeoJSON', '*.geojson'))
        if (file == null) return
        Thread.startDaemon(TITLE) {
            explaining { Dialogs.showInfoNotification(TITLE, export.write(file.toPath())) }
        }
    }
}
