package slidequery

import java.awt.geom.Rectangle2D

/** A query from a script's `KEY=VALUE` arguments, with its result printed. */
class Batch {
    private static final List<String> COMMON = ['server', 'map', 'transfer', 'scope', 'region', 'assume_he', 'confirm_mpp', 'marker', 'marker_location', 'dab_thresholds']
    private static final Map<String, List<String>> KEYS = [
        overlay: ['text', 'model'], tissue: ['model', 'classes'],
        find: ['text', 'shape', 'top', 'min_score', 'grounder', 'model'], like: ['like', 'shape', 'top', 'min_score'],
        ask: ['text', 'vlm', 'model', 'follow', 'tidy'], measure: ['model'], nuclei: ['model', 'without', 'tidy'],
        teach: ['corrects', 'name', 'replace', 'images', 'roles', 'tidy'], cells: ['name', 'replace', 'images', 'roles', 'model', 'tidy'],
    ].collectEntries { kind, keys ->
        [kind, keys + (kind in Query.ABOUT_CELLS ? ['cell_model'] : []) + (kind in Query.ABOUT_TUMOUR ? ['assume_tumour'] : []) + COMMON]
    }

    /** `print` gets each line. */
    static void run(String kind, List<String> arguments, Slide slide, Closure print) {
        Map<String, String> given = parse(kind, arguments)
        Settings settings = settingsOf(given)
        if (kind == 'measure' && !given.scope && !given.region) given.scope = ['annotations', 'cores'].find { Scopes.regionsOf(it, slide) }
        Query query = queryOf(kind, given, slide)
        String unit = kind in ['nuclei', 'cells'] ? 'detections' : 'annotations'
        if (query.area == null || kind == 'like' && query.like == null) {
            String key = query.area == null ? 'scope' : 'like'
            print("${slide.name} has no area annotations for ${key}=${given[key]}, so nothing was searched.")
            print("Added 0 ${unit}")
            return
        }
        String last = null
        def client = new Client(settings), job = new Job(onProgress: { String stage, int done, int total ->
            if (stage != last) print(last = stage)
        })
        boolean replace = choice(given, 'replace', 'false', 'true') == 'true'
        Outcome outcome = new Session().withCloseable { it.run(client, settings, slide, query, job) }
        print(printable(outcome.report()))
        if (given.name) print((kind == 'cells' ? Models.CELLS : Models.TISSUE).save(client, slide, given.name, outcome.summary.content, replace, job))
        def results = Results.apply(slide, outcome)
        int kept = outcome.marks.size() - results.added
        if (kept) print("${kept} ${unit} were there already${results.retyped ? ", and ${results.retyped} of them changed class" : ''}")
        if (outcome.overlay != null) print("Drew the overlay \"${outcome.overlay.title}\"")
        else print(kind == 'measure' && outcome.figures ? "Measured ${outcome.figures.size()} objects" : "Added ${results.added} ${unit}")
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

    private static Query queryOf(String kind, Map<String, String> given, Slide slide) {
        if (kind in ['find', 'ask'] && !given.text) {
            throw new Failure("There is nothing to ${kind}. Give --args \"text=...\", or fill in the text at the top of the script.")
        }
        if (given.top && !(given.top ==~ /[1-9]\d{0,8}/)) {
            throw new Failure("top=${given.top} is not a count. Give a whole number from 1.")
        }
        if (given.min_score && !(given.min_score ==~ /0|0?\.\d+|1(\.0*)?/)) {
            throw new Failure("min_score=${given.min_score} is not a score. Give a number from 0 to 1, such as 0.5.")
        }
        def query = new Query(
            kind: kind, text: given.text ?: '', model: given.model ?: '', area: areaOf(given, slide), options: given.subMap(['top', 'grounder', 'vlm']),
            assumeHe: choice(given, 'assume_he', 'false', 'true') == 'true', followUp: choice(given, 'follow', 'false', 'true') == 'true',
            cellModel: given.cell_model ?: '', assumeTumour: choice(given, 'assume_tumour', 'false', 'true') == 'true',
            confirmMpp: choice(given, 'confirm_mpp', 'false', 'true') == 'true',
            wholeProject: choice(given, 'images', 'this', 'project') == 'project', lesson: kind in ['teach', 'cells'] ? new Lesson(slide, kind == 'cells') : null,
            staining: Staining.of(given), tidy: choice(given, 'tidy', 'false', 'true') == 'true', classes: given.classes?.tokenize(';')*.strip() ?: [],
            without: given.without?.tokenize(';')*.strip() ?: [], corrects: given.corrects ?: '',
        )
        for (pair in given.roles?.tokenize(';')) {
            int at = pair.lastIndexOf('=')
            if (at < 1) throw new Failure("roles=${given.roles} is not a list of roles. Give, say, roles=Lesion=tumour;Scar=stroma.")
            query.roles[pair.take(at).strip()] = pair.drop(at + 1).strip()
        }
        if (given.min_score) query.options.min_score = given.min_score.toDouble().toString()
        if (choice(given, 'shape', 'box', 'outline') == 'outline') query.options.shape = 'outline'
        if (kind == 'like') query.like = regionsOf('like', given.computeIfAbsent('like') { 'selected' }, slide, '')
        if (query.followUp && query.area != null && !(query.area.regions && query.area.regions.every { Results.kindOf(it) == 'answer' })) {
            throw new Failure('follow=true needs the answers to follow up. Name them with scope=selected or scope=ids:ID.')
        }
        query
    }

    /** The value of `key`, which must be one of `allowed`. The first is the default. */
    private static String choice(Map<String, String> given, String key, String... allowed) {
        String value = given[key]?.toLowerCase(Locale.ROOT) ?: allowed[0]
        if (!(value in allowed)) throw new Failure("${key}=${given[key]} is not known. Give ${allowed.reverse().join(' or ')}.")
        value
    }

    private static Area regionsOf(String key, String scope, Slide slide, String otherChoices) {
        List<Mark> regions = Scopes.regionsOf(scope, slide)
        if (regions == null) throw new Failure("${key}=${scope} is not known. Give ${otherChoices}${Scopes.CHOICES}.")
        Area.of(regions)
    }

    private static Area areaOf(Map<String, String> given, Slide slide) {
        if (given.region) {
            List<String> parts = given.region.split(',', -1)*.strip()
            if (given.scope) throw new Failure('Both region and scope were given. Give one of them.')
            if (parts.size() != 4 || !parts.every { it ==~ /-?\d{1,9}(\.\d*)?/ } || parts[2..3].any { it.toDouble() <= 0 }) {
                throw new Failure("region=${given.region} is not a rectangle. Give X,Y,W,H in pixels, such as 0,0,2000,1500.")
            }
            return Area.within(slide, new Rectangle2D.Double(*parts*.toDouble()))
        }
        String scope = given.scope ?: 'slide'
        scope == 'slide' ? Area.whole(slide) : regionsOf('scope', scope, slide, 'slide, ')
    }
}
