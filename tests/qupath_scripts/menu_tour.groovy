// Steps for tour.groovy: Find with its list and filters, Ask, and changing the image meanwhile.
open(0)
seen.connection = connect()

begin('Find...', 'epithelial cells with mitoses', 'slide')
seen.refused = finish() + [objects: count(), focus: fx { gui.stage.scene.focusOwner?.id }]
begin('Find...', 'viable epithelial cells', 'slide')
seen.find = finish()
seen.names = fx { gui.imageData.hierarchy.annotationObjects*.name.findAll() }
seen.counts = [found: count()]
fx { gui.undoRedoManager.undoOnce() }
seen.counts.undone = count()
await('an empty list after Undo') { node('results').items.isEmpty() }
fx { gui.undoRedoManager.redoOnce() }
seen.counts.redone = count()
await('the list after Redo') { node('results').items.size() == seen.counts.found }

def filtered = { Closure change ->
    int before = count()
    fx(change)
    await('the filter') { gui.imageData.hierarchy.nObjects() != before }
    count()
}
seen.drawn = [top: filtered { node('top').text = '1' }]
press('Z', true, fx { node('text') })
await('the filter after Undo') { node('top').text == '' }
seen.drawn.undone = count()
def tick = { node('queries').lookupAll('.check-box').find { it.parent.item }.fire() }
seen.drawn.hidden = filtered(tick)
open(1)
open(0)
await('the list of the reopened image') { node('queries').lookupAll('.check-box').any { it.parent.item && !it.selected } }
seen.drawn.reopened = count()
seen.drawn.all = filtered(tick)

begin('Find...', 'epithelial nuclei', 'slide')
finish()
seen.queries = fx { node('queries').items*.toString() }
seen.counts.reworded = count()
fx { node('clear').fire() }
seen.counts['one query cleared'] = count()

press('J')
seen.centre = fx { [gui.viewer.centerPixelX, gui.viewer.centerPixelY] }
seen.centroid = fx { gui.viewer.selectedObject.getROI().with { [centroidX, centroidY] } }
press('Y')
menu('Reject result')
seen.rows = await('the verdict') { node('results').items.toList().with { it[1].contains('rejected') ? it : null } }
fx { node('previous').fire(); node('slide').selected = true; node('more').fire() }
seen.like = finish()
menu('Clear results')
confirm()
await('clearing') { gui.imageData.hierarchy.nObjects() == 2 }

begin('Find...', 'stroma', 'visible')
sleep 1000
fx { node('cancel').fire() }
seen.cancel = finish()
seen.counts.cleared = count()

select([draw([0, 0, 5, 5], null)])
begin('Find...', 'epithelial cells', 'selected')
seen.nothing = finish()

def before = count()
begin('Ask...', order.question, 'slide')
seen.ask = finish() + [added: count() - before]
// A script keeps even a question without an answer, and QuPath shows its description as a web page.
def library = gui.stage.getProperties()['slidequery.menu'].class.classLoader
def current = { library.loadClass('slidequery.app.Viewers').newInstance(gui).current() }
library.loadClass('slidequery.Batch').run('ask', ["text=${order.question}".toString()], fx(current)) {}
select([fx { gui.imageData.hierarchy.annotationObjects.find { it.classification == 'Answer' } }])
fx {
    def tabs = gui.analysisTabPane
    tabs.selectionModel.select(tabs.tabs.find { it.text == 'Annotations' })
    tabs.selectionModel.selectedItem.content.lookupAll('.tab-pane').each { it.selectionModel.select(it.tabs.find { it.text == 'Description' }) }
}
def page = await('the description') {
    gui.stage.scene.root.lookupAll('WebView')*.engine.find { it.document && it.executeScript('document.body.innerText').contains('Question') }
}
seen.description = fx { page.executeScript('document.body.innerText') }
seen['active elements'] = fx { page.executeScript('document.querySelectorAll("script, img, b").length') }
begin('Ask...', 'How many lymphocytes are there?', 'slide')
finish()
select([])
seen['follow-ups'] = ['How many stromal cells are there?', 'And epithelial cells?'].collect { question ->
    fx { node('text').text = question; node('follow').selected = true; node('go').fire() }
    finish()
}

begin('Nuclei and cell types...', '', 'visible')
seen.nuclei = finish()
open(1)
open(0)
seen['chosen query'] = await('the row of the chosen query') {
    node('queries').lookupAll('.list-cell').find { it.selected && it.visible && it.parent.visible && it.layoutY < node('queries').height }?.index
}

begin('Find...', 'stroma', 'slide')
open(1)
seen.switch = finish()
seen['on the other image'] = count()

begin('Find...', 'epithelial cells', 'slide')
seen.rotated = finish()
press('J')
seen['rotated box'] = fx {
    gui.viewer.selectedObject.getROI().with { [boundsX, boundsY, boundsX + boundsWidth, boundsY + boundsHeight] }
}
fx {
    node('accept').fire()
    // The system's file chooser cannot be driven from here.
    library.loadClass('slidequery.TrainingExport').newInstance(current()).write(new File(order.folder, 'rotated.geojson').toPath())
}
seen.locked = gui.project.path.resolveSibling('.slidequery/open.lock').toFile().exists()
