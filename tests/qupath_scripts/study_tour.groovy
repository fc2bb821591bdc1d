// Steps for tour.groovy, on each image: map the tissue, teach a class, find it, measure two annotations. Then save, and export the table.
import qupath.lib.gui.tools.MeasurementExporter

order.images.eachWithIndex { Map image, int index ->
    open(index)
    if (index == 0) connect()
    Map here = seen[image.name] = [:]
    def settings = gui.stage.getProperties()['slidequery.menu'].class.classLoader.loadClass('slidequery.Settings')
    settings.load().tap { transfer = image.transfer }.save()

    begin('Map tissue...', '', 'slide')
    here.map = finish()
    here.added = count()
    here.legend = legend()
    fx {
        node('legend').lookupAll('.check-box').findAll { it.text != 'Epithelium' }*.fire()
        node('make').fire()
    }
    finish()

    select(image.examples.collect { draw(it, null) })
    fx { node('teach').fire(); node('live').selected = false; if (!image.corrects) node('start').value = ''; node('class').editor.text = order.taught; node('classify').fire() }
    begin('Teach...', '', 'slide')
    here.teach = finish()
    fx { node('tissue-name').text = image.name; node(index ? 'tissue-for-project' : 'tissue-for-lab').fire() }
    here.model = await('saving') { node('headline').text.startsWith('Saved') ? node('tissue-model').value : null }

    begin('Find...', order.taught, 'slide')
    here.find = finish()

    select(image.regions.withIndex().collect { box, number -> draw(box, null).tap { name = "Half ${number + 1}" } })
    begin('Measure...', '', 'selected')
    here.measure = finish()
    begin('Ask...', 'How many epithelial cells are there?', 'selected')
    here.ask = finish()

    here.objects = count()
    here.workflow = fx { gui.imageData.historyWorkflow.steps.findAll { it.name.startsWith('slidequery') }*.script }
}
seen.classes = fx {
    gui.project.getEntry(gui.imageData).saveImageData(gui.imageData)
    gui.project.syncChanges()
    gui.availablePathClasses*.toString()
}
new MeasurementExporter().imageList(gui.project.imageList).annotations().separator('\t').exportMeasurements(new File(order.folder, 'table.tsv'))
