package slidequery

import java.awt.geom.Rectangle2D

/** The examples that one slide has for Teach, as they are when this is made. */
class Lesson {
    /** Where pixels must be sent, a slide up to this size goes whole. Of a larger one, the surroundings of the examples go. */
    private static final double WHOLE_UP_TO_MM2 = 10
    private static final double MARGIN_UM = 500

    final Slide slide
    /** GeoJSON features. */
    final List<Map> examples
    /** How many of the user's regions have no class, and so are no examples. */
    final int unclassified
    private final List<Rectangle2D> places

    Lesson(Slide slide) {
        this.slide = slide
        // QuPath's own classifiers take Region* for a place to work in, and not for an example.
        def (List<Mark> classified, List<Mark> others) = Review.examples(slide).findAll { it.classification != 'Region*' }.split { Review.classOf(it) }
        unclassified = others.count { !Results.kindOf(it) }
        examples = classified.collect { feature(it) }
        places = classified*.bounds
    }

    /** What to call a region in a sentence. */
    static String labelOf(Mark mark) { mark.name ?: Review.classOf(mark) ?: 'the region' }

    /** The pixels that teaching needs: the examples, and other tissue to contrast them with. */
    Area surroundings() {
        List<Double> mpp = slide.mpp
        if (mpp == null || slide.bounds.width * mpp[0] * slide.bounds.height * mpp[1] <= WHOLE_UP_TO_MM2 * 1e6) return Area.whole(slide)
        double margin = MARGIN_UM / mpp[0]
        places.collect { new Rectangle2D.Double(it.minX - margin, it.minY - margin, it.width + 2 * margin, it.height + 2 * margin) }
            .findAll { it.intersects(slide.bounds) }
            .collect { Area.within(slide, it) }
            .with { it ? it.sum() : Area.whole(slide) }
    }

    private static Map feature(Mark mark) {
        boolean rejected = Review.verdictOf(mark) == 'rejected'
        Map properties = [objectType: 'annotation', classification: [name: rejected ? Review.REJECTED : Review.classOf(mark)]]
        if (rejected) properties.metadata = [(Results.KIND): 'hit', (Review.VERDICT): 'rejected', (Review.GIVEN_CLASS): Review.classOf(mark)]
        [type: 'Feature', id: mark.id, geometry: mark.geometry(), properties: properties]
    }
}
