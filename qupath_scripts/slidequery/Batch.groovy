package slidequery

import java.awt.geom.Rectangle2D

/** A query from a script's `KEY=VALUE` arguments, with its result printed. */
class Batch {
    private static final List<String> COMMON = ['server', 'map', 'transfer', 'scope', 'region', 'assume_he']
    private static final Map<String, List<String>> KEYS = [
        find: ['text', 'top', 'grounder'] + COMMON, ask: ['text', 'vlm'] + COMMON, nuclei: COMMON,
    ]

    /** `annotations` gives the Area of 'selected', 'annotations' or 'class:NAME', or null if there are none. */
    static void run(String kind, List<String> arguments, Slide slide, Closure<Area> annotations, Closure print) {
        Map<String, String> given = parse(kind, arguments)
        Settings settings = settingsOf(given)
        Query query = queryOf(kind, given)
        query.area = areaOf(given, slide, annotations)
        String unit = kind == 'nuclei' ? 'detections' : 'annotations'
        if (query.area == null) {
            print("${slide.name} has no area annotations for scope=${given.scope}, so nothing was searched.")
            print("Added 0 ${unit}")
            return
        }
        String last = null
        def job = new Job(onProgress: { String stage, int done, int total ->
            if (stage != last) print(last = stage)
        })
        Outcome outcome = new Session().withCloseable { it.run(new Client(settings), settings, slide, slide, query, job) }
        def results = Results.add(slide, outcome.marks)
        print(printable(outcome.report()))
        int kept = outcome.marks.size() - results.added
        if (kept) print("${kept} ${unit} were there already")
        print("Added ${results.added} ${unit}")
    }

    /** Without control characters, by which a model could steer the terminal. */
    static String printable(String text) { text.replaceAll(/[\p{Cc}&&[^\n\t]]/, '') }

    private static Map<String, String> parse(String kind, List<String> arguments) {
        Map<String, String> given = [:]
        for (argument in arguments) {
            String[] parts = argument.split('=', 2)
            String key = parts[0].strip()
            if (parts.length < 2 || !(key in KEYS[kind])) {
                throw new Failure("\"${argument}\" is not an argument of ${kind}.groovy. Give --args KEY=VALUE for any of: ${KEYS[kind].join(', ')}.")
            }
            if (parts[1].isBlank()) continue
            given[key] = key == 'map' && given.map ? "${given.map}\n${parts[1]}".toString() : parts[1].strip()
        }
        given
    }

    private static Settings settingsOf(Map<String, String> given) {
        Settings settings = Settings.load()
        if (given.server && new Settings(server: given.server).url() != settings.url()) {
            settings = new Settings(server: given.server, transfer: settings.transfer)  // the token is for the other one
        }
        settings.token = System.getenv('SLIDEQUERY_TOKEN') ?: settings.token
        settings.paths = given.map ?: settings.paths
        settings.transfer = given.transfer ?: settings.transfer
        settings
    }

    private static Query queryOf(String kind, Map<String, String> given) {
        if (kind != 'nuclei' && !given.text) {
            throw new Failure("There is nothing to ${kind}. Give --args \"text=...\", or fill in the text at the top of the script.")
        }
        if (given.top && !(given.top ==~ /[1-9]\d{0,8}/)) {
            throw new Failure("top=${given.top} is not a count. Give a whole number from 1.")
        }
        String assumeHe = given.assume_he?.toLowerCase(Locale.ROOT)
        if (!(assumeHe in [null, 'true', 'false'])) {
            throw new Failure("assume_he=${given.assume_he} is not known. Give true or false.")
        }
        new Query(kind: kind, text: given.text ?: '', assumeHe: assumeHe == 'true', options: given.subMap(['top', 'grounder', 'vlm']))
    }

    private static Area areaOf(Map<String, String> given, Slide slide, Closure<Area> annotations) {
        if (given.region) {
            List<String> parts = given.region.split(',', -1)*.strip()
            if (given.scope) throw new Failure('Both region and scope were given. Give one of them.')
            if (parts.size() != 4 || !parts.every { it ==~ /-?\d{1,9}(\.\d*)?/ } || parts[2..3].any { it.toDouble() <= 0 }) {
                throw new Failure("region=${given.region} is not a rectangle. Give X,Y,W,H in pixels, such as 0,0,2000,1500.")
            }
            return Area.within(slide, new Rectangle2D.Double(*parts*.toDouble()))
        }
        String scope = given.scope ?: 'slide'
        if (scope == 'slide') return Area.whole(slide)
        if (scope in ['selected', 'annotations'] || scope.startsWith('class:')) return annotations.call(scope)
        throw new Failure("scope=${scope} is not known. Give slide, annotations, selected or class:NAME.")
    }
}
