package slidequery

import java.awt.Shape
import java.awt.geom.Path2D
import java.awt.geom.PathIterator
import java.awt.geom.Rectangle2D

/** The part of a slide that a query is about, in its full-resolution pixels. */
class Area {
    final Rectangle2D bounds
    /** GeoJSON geometries. None stands for the whole slide. */
    final List<Map> geometries
    /** The objects that `geometries` are the outlines of, if they are. */
    final List<Mark> regions

    Area(Rectangle2D bounds, List<Map> geometries, List<Mark> regions = []) {
        this.bounds = bounds
        this.geometries = geometries
        this.regions = regions
    }

    static Area whole(Slide slide) { new Area(slide.bounds, []) }

    /** The outlines that `regions` have now, or null if there are none. Ignored ones count only if all are. */
    static Area of(List<Mark> regions) {
        regions = regions.findAll { !Scopes.isIgnored(it) } ?: regions
        regions ? new Area(regions*.bounds.inject { a, b -> a.createUnion(b) }, regions*.geometry(), regions) : null
    }

    /** What a rectangle, which may be rotated or reach past the edges, holds of the slide. */
    static Area within(Slide slide, Shape rectangle) {
        def clipped = new java.awt.geom.Area(rectangle)
        clipped.intersect(new java.awt.geom.Area(slide.bounds))
        if (clipped.isEmpty()) {
            throw new Failure("That area lies outside the image, which is ${slide.bounds.@width} x ${slide.bounds.@height} px. Choose one that shows tissue.")
        }
        if (rectangle.contains(slide.bounds)) return whole(slide)
        List<List<Double>> ring = []
        double[] point = new double[6]
        for (def path = clipped.getPathIterator(null); !path.isDone(); path.next()) {
            if (path.currentSegment(point) != PathIterator.SEG_CLOSE) ring << [point[0], point[1]]
        }
        new Area(clipped.bounds2D, [[type: 'Polygon', coordinates: [ring + [ring[0]]]]])
    }

    /** An Area for each of its regions, or else just this one. */
    List<Area> parts() {
        regions ? regions.indexed().collect { index, region -> new Area(region.bounds, [geometries[index]], [region]) } : [this]
    }

    /** Whether `region` still has the outline that it had when this was made. */
    boolean isOutlineOf(Mark region) {
        int index = regions.findIndexOf { it.id == region.id }
        index >= 0 && geometries[index] == region.geometry()
    }

    Area plus(Area other) {
        new Area(bounds.createUnion(other.bounds), geometries && other.geometries ? geometries + other.geometries : [])
    }

    Shape shape() {
        if (!geometries) return bounds
        def union = new java.awt.geom.Area()
        for (Map geometry : geometries) {
            def path = new Path2D.Double(Path2D.WIND_EVEN_ODD)
            for (List ring : geometry.type == 'Polygon' ? geometry.coordinates : geometry.coordinates.sum()) {
                path.moveTo(ring[0][0], ring[0][1])
                ring.each { path.lineTo(it[0], it[1]) }
            }
            union.add(new java.awt.geom.Area(path))
        }
        union
    }

    /** The part of `other` that lies outside this. */
    Shape lacking(Shape other) { new java.awt.geom.Area(other).tap { subtract(new java.awt.geom.Area(this.shape())) } }

    boolean holds(Shape other) { lacking(other).isEmpty() }

    /** Of its regions, or else of its bounds. 0 if the pixel size is not known. */
    double mm2(Slide slide) { (regions ? regions*.area.sum() : bounds.width * bounds.height) * (slide.mpp?.with { it[0] * it[1] } ?: 0d) / 1e6 }

    /** Its geometries, or for the whole slide that of its bounds. */
    List<Map> outlines() {
        geometries ?: [bounds.with { [type: 'Polygon', coordinates: [[[minX, minY], [maxX, minY], [maxX, maxY], [minX, maxY], [minX, minY]]]] }]
    }

    /** As the fields of a Scope message. */
    Map scope() { geometries ? [roiGeojson: Json.write(geometries)] : [:] }
}
