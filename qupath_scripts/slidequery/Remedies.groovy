package slidequery

/** Words the options that a remedy names, as in "Give it with {mpp}.", for someone in QuPath. */
class Remedies {
    private static final String OPTION = /\{([a-z_]+)\}/
    private static final Map<String, String> BOTH = [mpp: '"Pixel width" in the Image tab']

    static final Map<String, String> WINDOW = BOTH + [
        assume_he: 'a tick to "Treat as H&E"', tissue_model: 'the Model', shape: 'the tick box "Outlines"',
        region: 'Selection or Visible area', roi: 'Selection', like: 'More like this', like_geojson: 'More like this',
        replace: 'Replace', name: '"Save as"', top: 'Top', min_score: 'the Score slider',
    ]
    static final Map<String, String> SCRIPT = BOTH + [
        assume_he: 'assume_he=true', tissue_model: 'model=NAME', shape: 'shape=box', region: 'region=X,Y,W,H', roi: 'scope=',
        like: 'like.groovy', like_geojson: 'like.groovy', replace: 'replace=true', name: 'name=', top: 'top=',
        min_score: 'min_score=', grounder: 'grounder=', vlm: 'vlm=',
    ]

    /** A sentence that names an option that is not among `terms` is about the server's set-up, and is left out. */
    static String word(String remedy, Map<String, String> terms) {
        List<String> sentences = remedy.split(/(?<=[.?!])\s+(?=[A-Z])/).findAll()
        List<String> usable = sentences.findAll { it.findAll(OPTION) { all, option -> option }.every(terms.&containsKey) }
        List<String> worded = usable.collect { it.replaceAll(OPTION) { all, option -> terms[option] } }
        if (usable != sentences) worded << "${usable ? 'Anything more' : 'This'} needs a change on the server: ask whoever runs it."
        worded.join(' ')
    }
}
