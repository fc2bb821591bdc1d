package slidequery

import java.awt.geom.AffineTransform
import java.nio.file.Path

/** Reviewed results and the user's own regions as GeoJSON for `slidequery train`, which reads their pixels from the slide's file. */
class TrainingExport {
    private static final int FORMAT_VERSION = 1
    private static final List<String> PROVENANCE = ['slidequery.grounder', 'slidequery.model']
    private static final Map<String, Integer> QUARTER_TURNS = [ROTATE_NONE: 0, ROTATE_90: 1, ROTATE_180: 2, ROTATE_270: 3]

    /** The name by which training finds the slide. */
    final String fileName
    private final Map collection
    private final int nameless

    TrainingExport(Slide slide) {
        def (List<Mark> judged, List<Mark> unnamed) = Review.examples(slide).split { expressionOf(it) }
        nameless = unnamed.size()
        if (!judged) {
            throw new Failure('Nothing on this image can be learned from. Review some results, or draw regions and give each a name or a class.')
        }
        def toFile = new AffineTransform()
        Map file = unwrap(slide.builder(), toFile)
        String arguments = (file.args ?: []).join(' ')
        if (file.builderType != 'uri' || SharedFile.seriesOf(file) || file.metadata?.sizeZ > 1 || file.metadata?.sizeT > 1) {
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
        int rejected = collection.features.count { it.get('properties').metadata[Review.VERDICT] == 'rejected' }
        "Wrote ${collection.features.size() - rejected} accepted and ${rejected} rejected regions to ${file}" +
            (nameless ? ". Left out, for want of a name or a class: ${nameless}" : '')
    }

    /** The words that a region is an example of, or null. */
    private static String expressionOf(Mark mark) {
        String sought = Review.isReclassified(mark) ? null : mark.metadata[Results.EXPRESSION]
        sought ?: mark.name ?: Review.classOf(mark)?.with { it.endsWith('*') ? null : it }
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
        String verdict = Review.verdictOf(mark) == 'rejected' ? 'rejected' : 'accepted'
        [
            type: 'Feature',
            id: mark.id,
            geometry: [type: geometry.type, coordinates: moved(geometry.coordinates, toFile)],
            properties: [
                objectType: 'annotation',
                name: expressionOf(mark),
                metadata: mark.metadata.subMap(PROVENANCE) + [(Results.EXPRESSION): expressionOf(mark), (Review.VERDICT): verdict],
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
