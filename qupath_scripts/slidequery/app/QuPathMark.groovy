package slidequery.app

import groovy.transform.CompileStatic
import java.awt.geom.Rectangle2D
import qupath.lib.io.GsonTools
import qupath.lib.objects.PathObject
import qupath.lib.objects.classes.PathClass
import slidequery.Json
import slidequery.Mark
import slidequery.Results

/** A Mark that is one of QuPath's objects. */
@CompileStatic
class QuPathMark implements Mark {
    final PathObject object

    QuPathMark(PathObject object) { this.object = object }

    static boolean isOurs(PathObject object) {
        object.hasROI() && object.hasMetadata() && object.metadata.containsKey(Results.PREFIX + 'kind')
    }

    String getId() { object.getID().toString() }

    String getName() { object.name ?: '' }

    Rectangle2D getBounds() {
        def roi = object.getROI()
        new Rectangle2D.Double(roi.boundsX, roi.boundsY, roi.boundsWidth, roi.boundsHeight)
    }

    double getScore() { object.measurementList.get('Score') }

    boolean isLocked() { object.isAnnotation() && object.isLocked() }

    Map<String, String> getMetadata() { object.metadata }

    void paint(int rgb) { object.setColor(rgb >> 16 & 255, rgb >> 8 & 255, rgb & 255) }

    String getClassification() { object.pathClass?.toString() }

    void setClassification(String name) { object.setPathClass(name ? PathClass.fromString(name) : null) }

    Map geometry() { Json.read(GsonTools.instance.toJson(object.getROI())) }
}
