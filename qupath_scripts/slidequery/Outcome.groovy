package slidequery

/** What the server returned for a query, and how to say it. */
class Outcome {
    private static final int ROWS_SHOWN = 10
    private static final List<String> DOUBTS = ['too_many_unknown', 'too_much_unknown', 'miscounted', 'implausible_scale']

    Query query
    /** The last message of each stream: one for each region asked about, or Teach's and then its map's. JSON leaves out what is zero or empty. */
    List<Map> summaries = []
    /** Regions, best first; answers, each followed by its evidence; or nuclei. */
    List<Mark> marks = []
    /** The nuclei of the classes that the query goes without. */
    List<Mark> unwanted = []
    /** Numbers for the measurement table, by the id of the object and the column. Null stands for a figure that cannot be had. */
    Map<String, Map<String, Double>> figures = [:]
    /** The regions of `figures`, with the outlines that those are of. */
    Area measured
    /** In place of `marks`, or null. */
    Overlay overlay
    /** The unsaved models that made it. */
    Map<Models, Map> drafts = [:]
    /** How the slide reached the server. */
    String route

    Map getSummary() { summaries[0] }

    String headline() {
        switch (query.kind) {
            case 'ask': return basis()
            case 'nuclei': return summary.counts?.values()?.sum() ? String.format(Locale.ROOT, '%,.0f nuclei in %.2f mm² of tissue', summary.counts.values().sum(), summary.areaMm2 ?: 0d) : 'No nuclei found'
            case 'overlay': return query.text ? overlay.title : overlay.amounts() ? 'Tissue mapped' : 'No tissue found'
            case 'tissue': return marks ? "${counted(marks.size(), 'outline')} of tissue" : 'No tissue found'
            case ['teach', 'cells']: return "${query.corrects ? 'Corrected the map with' : 'Taught'} ${summary.classes.findAll { it.examples }*.name.join(', ')}"
            case 'measure': return "${query.staining.marker ? "Scored ${query.staining.marker} in" : 'Measured'} ${counted(summary.regions?.size() ?: 0, 'region')}"
            default: return "${marks ? counted(marks.size(), 'region') : inconclusive() ? 'No result' : 'Nothing found'} ${query.like ? 'like the example' : "for \"${summary.expression}\""}"
        }
    }

    private List<Map> codedNotes() { summaries.collectMany { it.codedNotes ?: [] } }

    /** Whether too many nuclei have no type to count the types, or to take one for absent. */
    private boolean inconclusive() { codedNotes().any { it.code in ['too_many_unknown', 'too_much_unknown', 'miscounted'] } }

    /** Measure's notes on the columns that it left empty. */
    private List<Map> withheld() { query.kind == 'measure' ? codedNotes().findAll { it.facts?.columns } : [] }

    /** The notes that put the whole result in doubt. */
    private List<String> doubts() { (codedNotes().findAll { it.code in DOUBTS } - withheld())*.text.unique() }

    /** A new class without a role takes few nuclei from the built-in types, however often it is clicked. */
    private List<String> wantingRoles() {
        List<String> unlearned = query.kind == 'cells' ? codedNotes().findAll { it.code == 'miscounted' }.collectMany { it.facts?.classes ?: [] } : []
        unlearned.findAll { name -> !summary.classes.find { it.name == name }?.role }
            .collect { "\"${it}\" has no role. If it is a kind of epithelial, immune or stromal cell, give it that role.".toString() }
    }

    /** What the reader must not miss, or ''. `reasons` says where to learn why figures are empty. */
    String warning(String reasons = 'The reason is below.') {
        int empty = withheld().collectMany { it.facts.columns }.unique().size()
        [
            summary.unused ? "Not understood or not measurable, so not used: ${summary.unused.join(', ')}" : '',
            query.lesson?.unclassified ? "Not learned from, for want of a class: ${counted(query.lesson.unclassified, 'drawing')} of yours." : '',
            query.kind == 'measure' ? Figures.muchUnknown(summary.regions ?: []) : '',
            *doubts(),
            *wantingRoles(),
            empty ? "Left empty: ${counted(empty, 'figure')}. ${reasons}" : '',
            *summaries.collectMany { it.failures ?: [] }.unique(),
        ].findAll().join('\n')
    }

    /** Plain text, which may hold what a model wrote. */
    String details() {
        if (query.kind == 'ask') {
            String spoke = summaries.collectMany { [it.model, it.reasoner] }.findAll().unique().join(', ')
            return [*answers(), '', *(spoke ? ["Model: ${spoke}."] : []), route].join('\n')
        }
        List lines = query.lesson ? [*summary.report] : query.kind == 'measure' ? rows() : []
        lines += withheld()*.text
        if (summary.understood) lines << "Searched for: ${summary.understood.join('; or ')}."
        if (query.showNuclei && overlay == null) lines << 'The area is too large to draw its nuclei. Zoom in, and press Show in the Cells tab.'
        summary.counts?.sort()?.each { name, count -> lines << String.format(Locale.ROOT, '%s: %,.0f', name, count) }
        if (query.without) lines << "Not made detections: ${query.without.join(', ')} (${number(unwanted.size())})."
        if (query.kind == 'tissue') summary.areasMm2?.findAll { it.value }?.sort { -it.value }?.each { name, mm2 -> lines << "${name}: ${number(mm2)} mm²" }
        lines += summaries.collectMany { it.notes ?: [] }.unique() - doubts() - withheld()*.text
        if (!query.lesson) lines << "Model: ${models()}${summary.grounder ? " (${summary.grounder})" : ''}."
        lines << route
        lines.join('\n')
    }

    String report() { [headline(), warning(), details()].findAll().join('\n') }

    /** The models that made the result. The server does not know what a project calls its own. */
    String models() {
        [summary.model, summary.tissueModel, summary.nucleiModel].findAll().join(', ') + (query.model.startsWith(Models.IN_PROJECT) ? ", ${query.model}" : '') +
            (query.staining.marker ? "; ${query.staining}" : '')
    }

    static String counted(int count, String noun) { String.format(Locale.ROOT, '%,d %s%s', count, noun, count == 1 ? '' : 's') }

    /** Three significant digits, or a whole number. */
    static String number(double value) {
        Math.abs(value) >= 100 ? String.format(Locale.ROOT, '%,.0f', value) : new BigDecimal(value, new java.math.MathContext(3)).stripTrailingZeros().toPlainString()
    }

    private String basis() {
        if (summaries.any { it.failures }) return 'A model failed, so this answer is incomplete'
        Map spoken = summaries.find { it.basis == 'model' }
        if (spoken) return "Answered by ${spoken.model ?: spoken.reasoner}${spoken.generalPurpose ? ', which is not a pathology model' : ''}"
        summaries.any { it.basis == 'measurement' } ? 'Answered from measurements' : 'No answer: only what was measured'
    }

    private List answers() {
        if (summaries.size() == 1) return [summary.answer]
        summaries.collect { "${it.label}: ${it.conclusion ?: 'No answer.'}" } +
            summaries.findAll { it.answer != it.conclusion }.collect { "\n${it.label}, in full:\n${it.answer}" }
    }

    private List rows() {
        List<Map> regions = summary.regions ?: []
        regions.take(ROWS_SHOWN).collectMany { Figures.linesOf(it) + '' } +
            "All figures are in Measure > Show ${query.area.regions.any { it.core } ? 'TMA' : 'annotation'} measurements."
    }
}
