package slidequery

import java.awt.geom.Rectangle2D

/** The examples that one slide has of tissue, or of cell types, as they are when this is made. */
class Lesson {
    /** What a class of cells, or of tissue, can count as. */
    static final List<String> CELL_ROLES = ['tumour', 'benign', 'in_situ', 'epithelium', 'stroma', 'immune', 'none']
    static final List<String> ROLES = CELL_ROLES.init() + ['muscle', 'necrosis', 'fat', 'blood', 'mucus', 'keratin', 'neural', 'bone', 'ignore', 'none']
    /** Where pixels must be sent, a slide up to this size goes whole. Of a larger one, the surroundings of the examples go. */
    private static final double WHOLE_UP_TO_MM2 = 10
    private static final double MARGIN_UM = 500

    final Slide slide
    final boolean cells
    /** GeoJSON features. */
    final List<Map> examples
    /** The roles that the user chose for their classes. The server refuses one for a class without examples. */
    final Map<String, String> roles
    /** How many of the user's drawings have no class, and so are no examples. */
    final int unclassified
    private final List<Rectangle2D> places

    /** Areas and lines show tissue. Points, and detected nuclei whose class the user changed, show `cells`. */
    Lesson(Slide slide, boolean cells = false) {
        this.slide = slide
        this.cells = cells
        List<Mark> drawn = slide.sketches().findAll { isPoints(it) == cells }
        drawn += cells ? slide.marks().findAll { Results.kindOf(it) == 'nucleus' && Review.isReclassified(it) } : Review.examples(slide)
        // QuPath's own classifiers take Region* for a place to work in, and not for an example.
        def (List<Mark> classified, List<Mark> others) = drawn.findAll { it.classification != 'Region*' }.sort { it.id }.split { Review.classOf(it) }
        unclassified = others.count { !Results.kindOf(it) && !it.metadata[Results.COLUMNS] }
        examples = classified.collect { feature(it) }
        roles = Choices.of(slide).rolesOf(cells).subMap(examples.collect { it.get('properties').classification.name })
        places = classified.collectMany { isPoints(it) ? pointsOf(it).collect { x, y -> new Rectangle2D.Double(x, y, 0, 0) } : [it.bounds] }
    }

    /** What to call a region in a sentence. */
    static String labelOf(Mark mark) { mark.name ?: Review.classOf(mark) ?: 'the region' }

    /** The pixels that teaching needs: the examples, and other tissue to contrast them with. */
    Area surroundings() {
        if (slide.mpp == null || Area.whole(slide).mm2(slide) <= WHOLE_UP_TO_MM2) return Area.whole(slide)
        double margin = MARGIN_UM / slide.mpp[0]
        places.collect { new Rectangle2D.Double(it.minX - margin, it.minY - margin, it.width + 2 * margin, it.height + 2 * margin) }
            .findAll { it.intersects(slide.bounds) }
            .collect { Area.within(slide, it) }
            .with { it ? it.sum() : Area.whole(slide) }
    }

    private static boolean isPoints(Mark mark) { !mark.area && mark.geometry().type.endsWith('Point') }

    private static List<List<Double>> pointsOf(Mark mark) { mark.geometry().coordinates.flatten().collate(2) }

    private static Map feature(Mark mark) {
        boolean rejected = Review.verdictOf(mark) == 'rejected'
        String type = Results.kindOf(mark) == 'nucleus' ? 'detection' : 'annotation'
        Map properties = [objectType: type, classification: [name: rejected ? Review.REJECTED : Review.classOf(mark)] + (mark.classColour ? [color: mark.classColour] : [:])]
        if (rejected) properties.metadata = [(Results.KIND): 'hit', (Review.VERDICT): 'rejected', (Review.GIVEN_CLASS): Review.classOf(mark)]
        [type: 'Feature', id: mark.id, geometry: mark.geometry(), properties: properties]
    }
}
