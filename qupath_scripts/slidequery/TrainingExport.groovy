package slidequery

import java.awt.geom.AffineTransform
import java.nio.file.Path

/** Reviewed boxes as GeoJSON for `slidequery train`, which reads their pixels from the slide's file. */
class TrainingExport {
    private static final int FORMAT_VERSION = 1
    private static final Map<String, Integer> QUARTER_TURNS = [ROTATE_NONE: 0, ROTATE_90: 1, ROTATE_180: 2, ROTATE_270: 3]

    /** The name by which training finds the slide. */
    final String fileName
    private final Map collection

    TrainingExport(Slide slide) {
        List<Mark> judged = slide.marks().findAll { Results.kindOf(it) == 'hit' && Results.verdictOf(it) }
        if (!judged) throw new Failure('No box on this image has been accepted, rejected or corrected. Review some results of Find first.')
        def toFile = new AffineTransform()
        Map file = unwrap(slide.builder(), toFile)
        String arguments = (file.args ?: []).join(' ')
        if (file.builderType != 'uri' || arguments =~ /--series[ =]0*[1-9]/ || file.metadata?.sizeZ > 1 || file.metadata?.sizeT > 1) {
            throw new Failure("Training reads pixels from the slide's file, and cannot find those of ${slide.name} in it. " +
                'Use File > Export images to save this image as OME-TIFF, and review results on that.')
        }
        URI uri = URI.create(file.uri)
        fileName = "${uri.path.tokenize('/').last()}.geojson"
        Map about = [format_version: FORMAT_VERSION, slide: uri.path.replaceFirst('^/(?=[A-Za-z]:/)', ''), no_crop: arguments.contains('--no-crop')]
        if (slide.mpp && Math.abs(slide.mpp[0] / slide.mpp[1] - 1) < 0.01) about.mpp = slide.mpp[0]
        collection = [type: 'FeatureCollection', slidequery: about, features: judged.collect { feature(it, toFile) }]
    }

    /** Returns what to tell the user. */
    String write(Path file) {
        Json.save(collection, file)
        int rejected = collection.features.count { it.get('properties').metadata[Results.REVIEW] == 'rejected' }
        "Wrote ${collection.features.size() - rejected} accepted and ${rejected} rejected boxes to ${file}"
    }

    /** The builder inside any rotations and crops. `toFile` becomes the way back through them. */
    private static Map unwrap(Map builder, AffineTransform toFile) {
        if (builder.builderType == 'cropped') {
            toFile.preConcatenate(AffineTransform.getTranslateInstance(builder.region.x, builder.region.y))
        } else if (builder.builderType == 'rotated') {
            int turns = QUARTER_TURNS[builder.rotation]
            double width = builder.metadata.width, height = builder.metadata.height
            toFile.preConcatenate(AffineTransform.getTranslateInstance(turns in [1, 2] ? -width : 0d, turns in [2, 3] ? -height : 0d))
            toFile.preConcatenate(AffineTransform.getQuadrantRotateInstance(-turns))
        } else if (builder.builderType != 'pyramidize') {
            return builder
        }
        unwrap(builder.builder, toFile)
    }

    private static Map feature(Mark mark, AffineTransform toFile) {
        Map geometry = mark.geometry()
        String verdict = Results.verdictOf(mark) == 'rejected' ? 'rejected' : 'accepted'
        [
            type: 'Feature',
            id: mark.id,
            geometry: [type: geometry.type, coordinates: moved(geometry.coordinates, toFile)],
            properties: [
                objectType: 'annotation',
                name: mark.metadata[Results.PREFIX + 'expression'],
                metadata: mark.metadata.findAll { it.key.startsWith(Results.PREFIX) && it.key != Results.PLACE } + [(Results.REVIEW): verdict],
            ],
        ]
    }

    static List moved(List coordinates, AffineTransform transform) {
        if (coordinates.every { it instanceof List }) return coordinates.collect { moved(it, transform) }
        double[] point = coordinates.take(2) as double[]
        transform.transform(point, 0, point, 0, 1)
        point as List
    }
}
