package slidequery.app

import java.nio.file.Files
import java.nio.file.Path
import javafx.application.Platform
import javafx.beans.value.ChangeListener
import qupath.fx.dialogs.Dialogs
import qupath.fx.dialogs.FileChoosers
import qupath.lib.common.GeneralTools
import qupath.lib.gui.QuPathGUI
import slidequery.Failure
import slidequery.Job
import slidequery.LocalServer
import slidequery.Outcome
import slidequery.Overlay
import slidequery.ProjectLock
import slidequery.Review
import slidequery.Settings
import slidequery.Shelf
import slidequery.TrainingExport

/** Extensions > slidequery. */
class Menu {
    static final String TITLE = 'slidequery'
    /** The items that open the window, with the tab of each. */
    private static final Map<String, String> TABS = [
        'Map tissue...': 'overlay', 'Find...': 'find', 'More like this': 'like', 'Ask...': 'ask', 'Teach...': 'teach',
        'Nuclei and cell types...': 'cells', 'Score an immunostain...': 'score', 'Measure...': 'measure',
    ]

    final Viewers viewers
    final ProjectLock lock = new ProjectLock()
    final Captions captions = new Captions()
    final LocalServer server = new LocalServer()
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
        captions.install(viewers)
        window = new QueryWindow(viewers, captions)
        [
            *: TABS.collectEntries { name, kind -> [name, { window.show(kind) }] },
            'Accept result': { review(true) },
            'Reject result': { review(false) },
            'Export for training...': { export() },
            'Clear results': { clear() },
            'Start server on this computer': { startServer() },
            'Settings...': { new SettingsDialog(viewers).show { window.shown() } },
        ].each { String name, Closure action -> gui.installCommand("Extensions>${TITLE}>${name}", { explaining(action) } as Runnable) }
        lock.hold(gui.project?.path)
        gui.projectProperty().addListener({ source, before, project -> lock.hold(project?.path) } as ChangeListener)
        Runtime.runtime.addShutdownHook(new Thread({ [window.runner.session, server]*.close() }))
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

    /** It may open the slides in the folders of the project's images, or else of the open one. Any other goes by its pixels. */
    void startServer() {
        def gui = viewers.gui
        Collection<URI> uris = gui.project?.imageList?.collectMany { it.getURIs() } ?: gui.imageData?.server?.getURIs() ?: []
        Set<Path> folders = uris.findResults { GeneralTools.toPath(it)?.parent }.findAll { Files.isDirectory(it) }.toSet()
        Dialogs.showInfoNotification(TITLE, 'Starting the server.')
        Thread.startDaemon(TITLE) {
            explaining {
                Dialogs.showInfoNotification(TITLE, server.start(LocalServer.command(QuPathSlide.scriptsFolder()), Settings.load(), folders, new Job()))
                Platform.runLater { window.shown() }
            }
        }
    }

    void review(boolean accepted) {
        def slide = viewers.current()
        if (!Review.judge(slide, slide.selected(), accepted, window.results.sibling())) {
            throw new Failure('Nothing to judge is selected. Select a result of Find or Map tissue, or a region that you drew.')
        }
    }

    void clear() {
        def slide = viewers.current()
        int count = new Shelf(slide).untouched().size(), overlays = Overlay.KINDS.count { slide.recall(Overlay.keyOf(it)) }
        if (!count && !overlays) {
            Dialogs.showInfoNotification(TITLE, 'There is nothing to clear. Accepted, rejected and corrected results stay.')
        } else if (Dialogs.showConfirmDialog(TITLE, "Remove ${Outcome.counted(count, 'result')} and ${Outcome.counted(overlays, 'overlay')} from ${slide.name}?\n" +
                'Your own objects stay, and so do accepted, rejected and corrected results.')) {
            Overlay.KINDS.each { slide.remember(Overlay.keyOf(it), null) }
            new Shelf(slide).clearAll()
            window.overlays.refresh()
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
