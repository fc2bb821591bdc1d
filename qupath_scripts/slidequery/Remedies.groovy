package slidequery

/** Words the options that a remedy names, as in "Give it with {mpp}.", for someone in QuPath. */
class Remedies {
    private static final String OPTION = /\{([a-z_]+)\}/
    private static final Map<String, String> BOTH = [mpp: '"Pixel width" in the Image tab', ask: 'ask']

    static final Map<String, String> WINDOW = BOTH + [
        assume_he: 'a tick to "Treat as H&E"', confirm_mpp: 'a tick to "Pixel size is right"',
        tissue_model: 'the Tissue model', cell_model: '"Cell types"', shape: 'the tick box "Outlines"',
        region: 'Selection or Visible area', roi: 'Selection', like: 'More like this', like_geojson: 'More like this',
        replace: 'Replace', name: '"Save as"', top: 'Top', min_score: 'the Score slider', teach: 'the Teach tab', teach_cells: 'in the Cells tab',
        assume_tumour: 'a tick to "All epithelium is tumour"', marker: 'the Marker in the Score tab', marker_location: 'its place beside the Marker',
        dab_thresholds: 'the thresholds', corrects: '"Start from"',
    ]
    static final Map<String, String> SCRIPT = BOTH + [
        assume_he: 'assume_he=true', confirm_mpp: 'confirm_mpp=true',
        tissue_model: 'model=NAME', cell_model: 'cell_model=NAME', shape: 'shape=box', region: 'region=X,Y,W,H', roi: 'scope=',
        like: 'like.groovy', like_geojson: 'like.groovy', replace: 'replace=true', name: 'name=', top: 'top=',
        min_score: 'min_score=', grounder: 'grounder=', vlm: 'vlm=', teach: 'teach.groovy', teach_cells: 'with cells.groovy',
        assume_tumour: 'assume_tumour=true',
        marker: 'marker=NAME', marker_location: 'marker_location=', dab_thresholds: 'dab_thresholds=', corrects: 'corrects=',
    ]

    /** What needs an option that is not among `terms` cannot be done from QuPath, and is left out. */
    static String word(String remedy, Map<String, String> terms) {
        remedy = remedy.replace('confirm it with {mpp}', 'confirm it with {confirm_mpp}')  // QuPath has a pixel size already
        remedy = remedy.replace('`slidequery teach --cells`', '{teach_cells}')
        List<String> sentences = remedy.replaceAll(/`slidequery (teach|ask)`/, '{$1}').split(/(?<=[.?!])\s+(?=[A-Z])/).findAll()
        String usable = sentences.findResults { possiblePart(it, terms.keySet()) }.join(' ')
        usable || !sentences ? usable.replaceAll(OPTION) { all, option -> terms[option] } : 'This needs a change on the server: ask whoever runs it.'
    }

    /** A sentence without those of its alternatives ("A, B, or C.") that need other options than `known`. Null if none is left. */
    private static String possiblePart(String sentence, Set<String> known) {
        Closure possible = { String text -> known.containsAll(text.findAll(OPTION) { all, option -> option }) }
        if (possible(sentence)) return sentence
        if (!(sentence =~ /, or |; otherwise /)) return null
        List<String> left = sentence.replaceFirst(/\.$/, '').split(/, (?:or )?|; otherwise /).findAll(possible)
        left ? "${left.size() > 1 ? "${left.init().join(', ')}, or " : ''}${left.last()}.".capitalize() : null
    }
}
