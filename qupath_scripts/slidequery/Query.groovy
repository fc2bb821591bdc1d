package slidequery

/** Something for the server to do on a part of a slide. */
class Query {
    /** What each kind is called in the menu and the workflow. Its headless script is KIND.groovy. */
    static final Map<String, String> TITLES = [
        tissue: 'Map tissue', find: 'Find', like: 'More like this', ask: 'Ask', teach: 'Teach', measure: 'Measure', nuclei: 'Detect nuclei',
    ]

    /** The kinds that may need to know what the tumour is. */
    static final List<String> ABOUT_TUMOUR = ['find', 'ask', 'measure']
    /** The kinds that read the types of nuclei. */
    static final List<String> ABOUT_CELLS = ABOUT_TUMOUR + 'nuclei'

    /** A key of TITLES. */
    String kind
    String text = ''
    Area area
    boolean assumeHe
    /** The user states that all the epithelium is tumour. */
    boolean assumeTumour
    /** Go on even if the nuclei contradict the pixel size. */
    boolean confirmMpp
    /** As TissueModels names it. '' is the server's default. */
    String model = ''
    /** A taught model of cell types: its name on the server, or its file. '' is the built-in types. */
    String cellModel = ''
    /** Further fields of the request, named as the arguments of scripts are, such as `min_score`. */
    Map<String, String> options = [:]
    /** For 'like': the regions to find more of. */
    Area like
    /** For 'teach': the examples on this slide, and whether those on the project's other images count too. */
    Lesson lesson
    boolean wholeProject
    /** For 'teach': by class, a role in place of what its name says. */
    Map<String, String> roles = [:]
    /** For 'ask': the answers to follow up. They are the regions of `area`. */
    boolean followUp

    /** What the user vouches for, as fields of a scope. */
    Map vouched() { [assumeHe: assumeHe] + (confirmMpp ? [mppConfirmed: true] : [:]) }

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
        given.roles = roles.collect { name, role -> "${name}=${role}" }.join(';')
        if (like != null) given.like = Scopes.nameOf(like.regions, slide)
        if (area.regions) given.scope = Scopes.nameOf(area.regions, slide)
        else if (area.geometries) given.region = area.bounds.with { String.format(Locale.ROOT, '%.2f,%.2f,%.2f,%.2f', minX, minY, width, height) }
        else if (kind == 'measure') given.scope = 'slide'
        String title = "slidequery: ${TITLES[kind]} ${text.tokenize().join(' ')}".toString().strip()
        slide.record(title, kind, given.findAll { it.value }.collect { key, value -> "${key}=${value}".toString() })
    }
}
