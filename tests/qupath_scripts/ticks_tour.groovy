// Steps for tour.groovy: what the user says of one image, cell models, and a run for the project.
def ticks = ['tumour', 'scale', 'assume']
def chosen = { fx { [ticks: ticks.count { node(it).selected }, cells: node('cell-model').value, headline: node('headline').text] } }
open(0)
connect()
await('the models of the server') { 'colon' in node('tissue-model').items }

begin('Ask...', order.question, 'slide')
seen.refused = finish()
fx { ticks.each { node(it).selected = true } }
begin('Ask...', order.question, 'slide')
seen.ticked = finish()

await('the cell models') { order.cells in node('cell-model').items }
fx { node('cell-model').value = order.cells }
begin('Nuclei and cell types...', '', 'slide')
finish()
seen.rings = legend()
fx { node('make').fire() }
finish()
seen.classes = fx { gui.imageData.hierarchy.detectionObjects.countBy { it.classification } }
seen.listed = fx { gui.availablePathClasses*.toString() }

open(1)
seen.next = chosen()
menu('Score an immunostain...')
seen['scores the selection'] = fx { node('selected').selected }
select([draw([0, 0, 700, 560], 'Tumor')])
begin('Ask...', order.question, 'selected')
seen.drawn = finish()

open(0)
seen.reopened = chosen()
menu('Measure...')
javafx.application.Platform.runLater { node('for-project').fire() }
confirm()
seen.project = await('the project', 300) { node('headline').text.startsWith('Done') ? node('details').text.readLines() : null }
