package slidequery

/** Something for the server to do on a part of a slide. */
class Query {
    /** What each kind is called in the menu and the workflow. Its headless script is KIND.groovy. */
    static final Map<String, String> TITLES = [
        overlay: 'Map tissue', tissue: 'Outline tissue', find: 'Find', like: 'More like this', ask: 'Ask', teach: 'Teach',
        nuclei: 'Detect nuclei', cells: 'Teach cell types', measure: 'Measure',
    ]

    /** The kinds that may need to know what the tumour is. */
    static final List<String> ABOUT_TUMOUR = ['overlay', 'find', 'ask', 'measure']
    /** The kinds that read the types of nuclei. */
    static final List<String> ABOUT_CELLS = ABOUT_TUMOUR + 'nuclei'

    /** A key of TITLES. */
    String kind
    /** The expression, the question, or for 'overlay' the nuclei whose density to draw. */
    String text = ''
    Area area
    boolean assumeHe
    /** The user states that all the epithelium is tumour. */
    boolean assumeTumour
    /** Go on even if the nuclei contradict the pixel size. */
    boolean confirmMpp
    Staining staining = new Staining()
    /** As Models names it. '' is the server's default. */
    String model = ''
    /** A taught model of cell types: as Models names it. '' is the built-in types. */
    String cellModel = ''
    /** The drafts that `model` and `cellModel` may name, if the image does not have them. */
    Map<Models, Map> drafts = [:]
    /** Add no more objects than were asked for: what is taught or detected becomes an overlay, and see Answers.tidied. */
    boolean tidy
    /** The window ran it to keep an overlay up to date, so it is no step of the workflow. */
    boolean automatic
    /** For 'measure': also draw the area's nuclei as an overlay, if they are not too many. */
    boolean showNuclei
    /** For 'tissue': the classes to outline. None stands for all. */
    List<String> classes = []
    /** For 'nuclei': the classes that do not become detections. */
    List<String> without = []
    /** Further fields of the request, named as the arguments of scripts are, such as `min_score`. */
    Map<String, String> options = [:]
    /** For 'like': the regions to find more of. */
    Area like
    /** For 'teach' and 'cells': the examples on this slide, and whether those on the project's other images count too. */
    Lesson lesson
    boolean wholeProject
    /** For those too: by class, a role in place of what its name says. */
    Map<String, String> roles = [:]
    /** For 'teach': the built-in map that the examples correct. With '' the model knows only their classes. */
    String corrects = ''
    /** For 'ask': the answers to follow up. They are the regions of `area`. */
    boolean followUp

    /** The kind of Overlay that it gives, or null. */
    String overlayKind() { kind == 'overlay' ? (text ? 'density' : 'map') : tidy ? [teach: 'map', nuclei: 'nuclei', cells: 'nuclei', measure: showNuclei ? 'nuclei' : null][kind] : null }

    /** The same query, for another image. It is not vouched for there. */
    Query elsewhere(Area other) {
        new Query(kind: kind, text: text, area: other, model: model, cellModel: cellModel, drafts: drafts, tidy: tidy, classes: classes, without: without, options: options, staining: staining)
    }

    /** What the user says of the slide, as fields of a scope. */
    Map vouched(Slide slide) { (staining.marker ? staining.scope() + [stainVectors: slide.stainVectors] : [assumeHe: assumeHe]) + (confirmMpp ? [mppConfirmed: true] : [:]) }

    /** The name under which the window lists this query's results. */
    String group() {
        switch (kind) {
            case 'find': return Groups.ofFind(text, options.grounder)
            case 'like': return "More like ${Lesson.labelOf(like.regions[0])} at ${like.bounds.with { "${(int) centerX}, ${(int) centerY}" }}"
            case 'ask': return Groups.ofQuestion(text)
            case 'teach': return Groups.TAUGHT
            case 'tissue': return Groups.ofMap(model)
            case 'measure': return Groups.MEASURED
            default: return Groups.NUCLEI
        }
    }

    /** Adds this query to the image's workflow, as a script that does the same. */
    void record(Slide slide) {
        Map given = [text: text.strip(), model: model, cell_model: cellModel, assume_he: assumeHe, confirm_mpp: confirmMpp, assume_tumour: assumeTumour, follow: followUp, images: wholeProject ? 'project' : ''] + options
        given += [tidy: tidy && kind in ['ask', 'teach', 'nuclei', 'cells'], classes: classes.join(';'), without: without.join(';'), corrects: corrects] + staining.arguments()
        given.roles = roles.collect { name, role -> "${name}=${role}" }.join(';')
        if (like != null) given.like = Scopes.nameOf(like.regions, slide)
        if (area.regions) given.scope = Scopes.nameOf(area.regions, slide)
        else if (area.geometries) given.region = area.bounds.with { String.format(Locale.ROOT, '%.2f,%.2f,%.2f,%.2f', minX, minY, width, height) }
        else if (kind == 'measure') given.scope = 'slide'
        String title = "slidequery: ${TITLES[kind]} ${text.tokenize().join(' ')}".toString().strip()
        slide.record(title, kind, given.findAll { it.value }.collect { key, value -> "${key}=${value}".toString() })
    }
}
