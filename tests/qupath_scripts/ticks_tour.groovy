// Steps for tour.groovy: what the user says of one image, and the list of cell models.
def ticks = ['tumour', 'scale', 'assume']
open(0)
connect()

begin('Ask...', order.question, 'slide')
seen.refused = finish()
fx { ticks.each { node(it).selected = true } }
begin('Ask...', order.question, 'slide')
seen.ticked = finish()

begin('Detect nuclei...', '', 'slide')
finish()
await('the cell models') { node('cells').parent.visible }
fx { node('cells').value = order.cells; node('go').fire() }
finish()
seen.classes = fx { gui.imageData.hierarchy.detectionObjects.countBy { it.classification } }
seen.listed = fx { gui.availablePathClasses*.toString() }
seen['ticks on the same image'] = fx { ticks.count { node(it).selected } }

open(1)
seen['ticks on the next image'] = fx { ticks.count { node(it).selected } }
seen['headline on the next image'] = fx { node('headline').text }
fx { node('cells').value = '' }
select([draw([0, 0, 700, 560], 'Tumor')])
begin('Ask...', order.question, 'selected')
seen.drawn = finish()
