// Steps for tour.groovy: ten clicks of a new class, without a role and then with one.
import qupath.lib.geom.Point2
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.ROIs

def roleOf = { String name ->
    menu('Nuclei and cell types...')
    fx { node('class').editor.text = name; node('role').value }
}
open(0)
connect()
def points = ROIs.createPointsROI(order.clicks.collect { new Point2(*it) }, ImagePlane.defaultPlane)
fx { gui.imageData.hierarchy.addObject(PathObjects.createAnnotationObject(points, PathClass.fromString(order.name))) }
fx { gui.viewer.downsampleFactor = 0.25 }
begin('Nuclei and cell types...', '', 'visible')
seen.without = finish()
def near = legend()
fx { gui.viewer.zoomToFit() }
await('more rings') { node('legend').children*.text.collate(2).collectEntries() != near }
seen.moved = finish()
seen.before = legend()[order.name]

fx { node('class').editor.text = order.name; node('role').value = 'epithelium' }
await('teaching again') { node('details').text.contains("${order.name} = epithelium") }
seen.with = finish()
seen.after = legend()[order.name]
fx { node('go').fire() }
finish()
seen.step = fx { gui.imageData.historyWorkflow.lastStep.script }

seen.shown = ['other class': roleOf('Other')]
open(1)
seen.shown['other image'] = roleOf(order.name)
open(0)
seen.shown.reopened = roleOf(order.name)
