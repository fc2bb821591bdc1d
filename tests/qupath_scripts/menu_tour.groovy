// Steps for tour.groovy: Find with its list and filters, Ask, and changing the image meanwhile.
open(0)
seen.connection = connect()

begin('Find...', 'epithelial cells with mitoses', 'slide')
seen.refused = finish() + [objects: count()]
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

fx { node('top').text = '1' }
seen.drawn = [top: drawnByQuPath()]
fx { node('top').text = ''; node('score').value = 1 }
seen.drawn.score = drawnByQuPath()
fx { node('score').value = 0 }
def tick = { await('the tick box') { node('queries').lookupAll('.check-box').find { it.parent.item }?.tap { fire() } } }
tick()
seen.drawn.hidden = drawnByQuPath()
tick()
seen.drawn.all = drawnByQuPath()

begin('Find...', 'epithelial nuclei', 'slide')
finish()
seen.queries = fx { node('queries').items*.toString() }
seen.counts.reworded = count()
fx { node('clear').fire() }
seen.counts['one query cleared'] = count()

seen.centre = fx { node('next').fire(); [gui.viewer.centerPixelX, gui.viewer.centerPixelY] }
seen.centroid = fx { gui.viewer.selectedObject.getROI().with { [centroidX, centroidY] } }
fx { node('accept').fire() }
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
select([])
seen['follow-ups'] = ['How many stromal cells are there?', 'And epithelial cells?'].collect { question ->
    fx { node('text').text = question; node('follow').selected = true; node('go').fire() }
    finish()
}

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
