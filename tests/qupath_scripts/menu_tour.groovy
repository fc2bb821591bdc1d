// Works through the menu in QuPath's GUI for test_in_qupath.py, and writes down what it sees.
import java.util.concurrent.Callable
import java.util.concurrent.FutureTask
import java.util.concurrent.TimeUnit
import javafx.scene.control.ButtonType
import javafx.scene.control.DialogPane
import javafx.stage.Window

def gui = getQuPath(), order = GsonTools.instance.fromJson(System.getenv('TOUR'), Map), seen = [:]
def fx = { Closure work -> new FutureTask(work as Callable).tap { Platform.runLater(it) }.get(60, TimeUnit.SECONDS) }
def await = { String what, Closure probe ->
    for (attempt in 1..1200) {
        def found = fx(probe)
        if (found) return found
        sleep 100
    }
    throw new IllegalStateException("Waited in vain for ${what}")
}
def node = { String id -> Window.windows.findResult { it.scene?.lookup("#${id}") } }
def menu = { String name ->
    def item = await(name) { gui.lookupMenuItem("Extensions>slidequery>${name}") }
    Platform.runLater { item.fire() }
}
def confirm = {
    def button = await('a dialog') { Window.windows*.scene*.root.find { it instanceof DialogPane }?.lookupButton(ButtonType.OK) }
    fx { button.fire() }
}
def begin = { String item, String text, String scope ->
    menu(item)
    await('the form') { node('text') }
    fx { node('text').text = text; node(scope).selected = true; node('go').fire() }
}
def finish = {
    await('a result') { !node('go').disabled }
    fx { ['headline', 'warning', 'details'].collectEntries { [it, node(it).text] } }
}
def count = { fx { gui.imageData.hierarchy.nObjects() } }
def open = { int index ->
    fx {
        if (gui.imageData) gui.project.getEntry(gui.imageData).saveImageData(gui.imageData)
        gui.openImageEntry(gui.project.imageList[index])
    }
}

Thread.start {
    try {
        await('the project') { gui.project }
        open(0)
        menu('Settings...')
        await('the settings') { node('server') }
        fx { node('server').text = order.server; node('test').fire() }
        seen.connection = await('the test') { node('report').text.with { it == 'Connecting' ? null : it } }
        confirm()

        begin('Find...', 'epithelial cells with mitoses', 'slide')
        seen.find = finish()
        seen.counts = [found: count()]
        fx { gui.undoRedoManager.undoOnce() }
        seen.counts.undone = count()
        fx { gui.undoRedoManager.redoOnce() }
        seen.counts.redone = count()
        seen.centre = fx { node('next').fire(); [gui.viewer.centerPixelX, gui.viewer.centerPixelY] }
        fx { node('accept').fire() }
        menu('Reject result')
        seen.rows = fx { node('results').items.toList() }
        menu('Clear results')
        confirm()
        await('clearing') { gui.imageData.hierarchy.nObjects() < seen.counts.found }

        begin('Find...', 'stroma', 'visible')
        sleep 1000
        fx { node('cancel').fire() }
        seen.cancel = finish()
        seen.counts.cleared = count()

        def corner = PathObjects.createAnnotationObject(ROIs.createRectangleROI(0, 0, 5, 5, ImagePlane.defaultPlane))
        fx { gui.imageData.hierarchy.with { addObject(corner); selectionModel.selectedObject = corner } }
        begin('Find...', 'epithelial cells', 'selected')
        seen.nothing = finish()

        begin('Ask...', order.question, 'slide')
        seen.ask = finish()
        fx {
            node('next').fire()
            def tabs = gui.analysisTabPane
            tabs.selectionModel.select(tabs.tabs.find { it.text == 'Annotations' })
            tabs.selectionModel.selectedItem.content.lookupAll('.tab-pane').each { it.selectionModel.select(it.tabs.find { it.text == 'Description' }) }
        }
        def page = await('the description') {
            gui.stage.scene.root.lookupAll('WebView')*.engine.find { it.document && it.executeScript('document.body.innerText').contains('Question') }
        }
        seen.description = fx { page.executeScript('document.body.innerText') }
        seen['active elements'] = fx { page.executeScript('document.querySelectorAll("script, img, b").length') }
        fx { node('text').text = 'How many stromal cells are there?'; node('follow').selected = true; node('go').fire() }
        seen['follow-up'] = finish()

        begin('Detect nuclei...', '', 'visible')
        seen.nuclei = finish()

        begin('Find...', 'stroma', 'slide')
        open(1)
        seen.switch = finish()
        seen['on the other image'] = count()

        begin('Find...', 'epithelial cells', 'slide')
        seen.rotated = finish()
        seen['rotated box'] = fx {
            node('next').fire()
            gui.viewer.selectedObject.getROI().with { [boundsX, boundsY, boundsX + boundsWidth, boundsY + boundsHeight] }
        }
        fx {
            node('accept').fire()
            // The system's file chooser cannot be driven from here.
            def library = gui.stage.getProperties()['slidequery.menu'].class.classLoader
            def slide = library.loadClass('slidequery.app.Viewers').newInstance(gui).current()
            library.loadClass('slidequery.TrainingExport').newInstance(slide).write(new File(order.folder, 'rotated.geojson').toPath())
        }
        seen.locked = gui.project.path.resolveSibling('.slidequery/open.lock').toFile().exists()
    } catch (Throwable error) {
        seen.error = org.codehaus.groovy.runtime.StackTraceUtils.deepSanitize(error).with { "${it} ${it.stackTrace.take(8)}".toString() }
    }
    new File(order.folder, 'seen.json').setText(GsonTools.instance.toJson(seen), 'UTF-8')
    Runtime.runtime.halt(0)
}
