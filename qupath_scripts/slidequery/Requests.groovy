package slidequery

/** The calls to the server that one query takes. */
class Requests {
    private final Client client
    private final Slide slide
    private final Query query
    private final Job job
    private final Closure<Map> reach
    private final Outcome outcome
    private Map target
    private String model = '', cellModel = ''

    /** `reach` takes a Slide and an Area, and returns what Session.reach does. */
    Requests(Client client, Slide slide, Query query, Job job, Closure<Map> reach) {
        this.client = client
        this.slide = slide
        this.query = query
        this.job = job
        this.reach = reach
        outcome = new Outcome(query: query)
    }

    Outcome send() {
        model = TissueModels.resolve(client, slide, query.model, job)
        cellModel = TissueModels.resolveCells(client, query.cellModel, job)
        target = reach.call(slide, [query.area, query.like, query.lesson?.examples ? query.lesson.surroundings() : null].findAll().sum())
        outcome.route = target.because ? "Pixels were sent, because ${target.because}." : 'The server read the slide from its file.'
        switch (query.kind) {
            case 'find': find(expression: query.text.strip()); break
            case 'like': find(likeGeojson: Json.write(query.like.geometries)); break
            case 'ask': ask(); break
            case 'teach': teach(); break
            case 'measure': measure(); break
            default: outcome.summaries << stream(query.kind == 'tissue' ? 'MapTissue' : 'DetectNuclei', request(query.area), outcome.marks)
        }
        Groups.enter(outcome.marks, query.group())
        outcome
    }

    private void find(Map sought) {
        outcome.summaries << stream('Find', request(query.area) + sought + [provisional: job.onProvisional != null], outcome.marks)
        // A region that looks like examples of one class takes that class when it is accepted.
        List<String> classes = query.like?.regions?.collect { Review.classOf(it) }?.unique()
        if (classes?.size() == 1 && classes[0]) outcome.marks.each { it.metadata[Review.GIVEN_CLASS] = classes[0] }
    }

    /** One question for each region, so that each gets a figure of its own. */
    private void ask() {
        for (Area part in query.area.parts()) {
            Mark region = part.regions[0]
            Map conversation = query.followUp ? [conversation: region.metadata[Results.PREFIX + 'conversation']] : [:]
            List<Mark> marks = []
            Map summary = stream('Ask', request(part) + conversation + [question: query.text.strip()], marks)
            String label = query.followUp ? region.metadata[Results.REGION] : region?.name ?: "Region ${outcome.summaries.size() + 1}"
            Mark asked = query.followUp ? slide.regions().find { it.id == region.metadata[Results.REGION_ID] } : region
            if (asked != null) {
                marks.each { it.metadata[Results.REGION] = label.tokenize().join(' ') }
                marks.find { Results.kindOf(it) == 'answer' }?.metadata?.put(Results.REGION_ID, asked.id)
                // "And lymphocytes?" means nothing as the heading of a column.
                Map<String, Double> figures = query.followUp ? [:] : figuresOf(summary, asked)
                if (figures) outcome.figures[asked.id] = figures
            }
            outcome.summaries << summary + [label: label]
            outcome.marks += marks
        }
    }

    /** An answer as a column of its region. Without a number, it empties the column of an earlier answer. */
    private Map<String, Double> figuresOf(Map answer, Mark region) {
        String question = query.text.tokenize().join(' ')
        if (answer.value != null) return [("${question}${answer.unit ? " (${answer.unit})" : ''}".toString()): answer.value]
        region.measurements.keySet().findAll { it == question || it.startsWith("${question} (") }.collectEntries { [it, null] }
    }

    private void measure() {
        Map request = request(query.area)
        List<Mark> regions = query.area.regions
        if (regions) request.each = true
        Map summary = stream('Measure', request, regions ? null : outcome.marks)
        outcome.summaries << summary
        if (regions) summary.regions.each { Map row -> outcome.figures[row.regionId] = summary.columns.collectEntries { [it, row.get('values')?.get(it)] } }
    }

    /** Teaches a draft, and outlines the query's area with it. */
    private void teach() {
        List<Lesson> lessons = [query.lesson, *(query.wholeProject ? slide.others() : []).collect { new Lesson(it) }].findAll { it.examples }
        if (!lessons) {
            throw new Failure('There are no examples to learn from. Draw a few regions, and give each a class.')
        }
        List<Map> slides = lessons.collect { Lesson lesson ->
            Area around = lesson.surroundings()
            Map way = lesson.is(query.lesson) ? target : reach.call(lesson.slide, around)
            Map scope = way.scope + (way.because ? around.scope() : [:]) + query.vouched()
            [slide: way.slide, scope: scope, examplesGeojson: Json.write(lesson.examples)]
        }
        List<Mark> suggestions = []
        Map taught = stream('Teach', [slides: slides] + (query.roles ? [roles: query.roles] : [:]), suggestions)
        outcome.marks += suggestions.findAll { lessons[it.metadata[Results.PREFIX + 'slide'] as int].is(query.lesson) }
        model = taught.model
        outcome.summaries << taught << stream('MapTissue', request(query.area), outcome.marks)
    }

    private Map request(Area area) {
        Map scope = target.scope + area.scope() + query.vouched() + (model ? [tissueModel: model] : [:])
        if (cellModel) scope.cellModel = cellModel
        if (query.assumeTumour) scope.assumeTumour = true
        // A follow-up's conversation carries the tumour of its first question.
        if (area.regions) scope.roiGeojson = Json.write(regionsAndIgnored(area) + (query.followUp ? [] : tumourAround(area)))
        query.options + [slide: target.slide, scope: scope]
    }

    /** The server leaves out of the regions what the slide's ignored annotations cover. */
    private List<Map> regionsAndIgnored(Area area) {
        List<Mark> ignored = area.regions.any(Scopes.&isIgnored) ? [] : slide.regions().findAll { Scopes.isIgnored(it) && it.bounds.intersects(area.bounds) }
        area.regions.indexed().collect { index, region ->
            Map properties = [objectType: 'annotation', name: region.name ?: "Region ${index + 1}".toString()]
            if (Scopes.mayBearOnTumour(region)) properties.put('classification', region.classification)
            [type: 'Feature', id: region.id, geometry: area.geometries[index], properties: properties]
        } + ignored.collect { [type: 'Feature', geometry: it.geometry(), properties: [classification: 'Ignore*']] }
    }

    /** The query's other regions, and the user's annotations that reach into these, may say what is tumour. They are not searched. */
    private List<Map> tumourAround(Area area) {
        if (!(query.kind in Query.ABOUT_TUMOUR)) return []
        Set<String> own = area.regions*.id.toSet(), chosen = query.area.regions*.id.toSet()
        slide.regions().findAll {
            !(it.id in own) && Scopes.mayBearOnTumour(it) && (it.id in chosen || !Results.kindOf(it) && it.bounds.intersects(area.bounds))
        }.collect {
            [type: 'Feature', geometry: it.geometry(), properties: [classification: it.classification, metadata: ['slidequery.context': true]]]
        }
    }

    /** Returns the summary. The result's objects are added to `marks`, unless that is null. */
    private Map stream(String method, Map request, List<Mark> marks) {
        client.stream(method, request, job) { Map message ->
            if (message.progress?.stage) {
                job.progress(message.progress.stage, (message.progress.done ?: 0) as int, (message.progress.total ?: 0) as int)
            }
            if (message.provisional?.geojson) job.onProvisional?.call(slide.parse(message.provisional.geojson)*.bounds)
            if (message.features?.geojson) marks?.addAll(slide.parse(message.features.geojson).each(Results.&prepare))
            if (message.text) job.onText.call(message.text)
        }
    }
}
