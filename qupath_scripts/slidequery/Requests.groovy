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
        outcome = new Outcome(query: query, measured: query.area)
    }

    Outcome send() {
        if (query.overlayKind() == 'nuclei' && !query.showNuclei && !fitsNuclei()) {
            throw new Failure("Nuclei are shown on up to ${Outcome.number(NucleiOverlay.MOST_MM2)} mm² at a time. Zoom in, or select a smaller area.")
        }
        model = resolve(Models.TISSUE, query.model)
        cellModel = resolve(Models.CELLS, query.cellModel)
        target = reach.call(slide, [query.area, query.like, query.lesson?.examples ? query.lesson.surroundings() : null].findAll().sum())
        outcome.route = target.because ? "Pixels were sent, because ${target.because}." : 'The server read the slide from its file.'
        switch (query.kind) {
            case 'find': find(expression: query.text.strip()); break
            case 'like': find(likeGeojson: Json.write(query.like.geometries)); break
            case 'ask': ask(); break
            case ['teach', 'cells']: teach(); break
            case 'measure': measure(); break
            case 'nuclei': nuclei(); break
            default: map()
        }
        Groups.enter(outcome.marks, query.group())
        outcome
    }

    private boolean fitsNuclei() { query.area.mm2(slide) <= NucleiOverlay.MOST_MM2 }

    private String resolve(Models models, String name) {
        Map draft = name.startsWith(Models.DRAFT) ? [query.drafts[models], models.draftOn(slide)].find { it?.model == name } : null
        if (draft != null) outcome.drafts[models] = draft
        models.resolve(client, slide, name, draft, job)
    }

    /** The tissue as outlines, or the tissue or a density as an overlay. */
    private void map() {
        if (!query.overlayKind()) {
            outcome.summaries << stream('MapTissue', request(query.area), outcome.marks)
            List<String> unknown = query.classes - outcome.summaries.last().areasMm2?.keySet()
            if (unknown) throw new Failure("The model has no class ${unknown[0]}. Its classes are: ${outcome.summaries.last().areasMm2.keySet().join(', ')}.")
            if (query.classes) outcome.marks.retainAll { Results.kindOf(it) != 'tissue' || it.classification in query.classes }
            return
        }
        def overlay = new MapOverlay()
        Map summary = stream('DrawOverlay', request(query.area) + [density: query.text.strip()], null) { Map message ->
            if (message.tile == null) return
            overlay.add(message.tile, slide.mpp)
            job.onPicture?.call(MapOverlay.pictureOf(message.tile), MapOverlay.placeOf(message.tile))
        }
        summary.legend.each { overlay.legend[it.name] = (it.colour ?: 0) as int }
        finish(overlay, summary, query.text && query.staining.marker ? "${summary.title} (${query.staining})" : summary.title, 'overlay')
    }

    private void nuclei() {
        if (!query.overlayKind()) {
            outcome.summaries << stream('DetectNuclei', request(query.area), outcome.marks)
            List<List<Mark>> parts = outcome.marks.split { it.classification in query.without }
            outcome.unwanted = parts[0]
            outcome.marks = parts[1]
            return
        }
        def overlay = new NucleiOverlay()
        Map summary = stream('DetectNuclei', request(query.area), null) { Map message -> message.features?.geojson?.each { overlay.add(it) } }
        overlay.legend.replaceAll { name, rgb -> slide.colourOf(name, rgb) }
        overlay.uncounted = summary.codedNotes?.find { it.code == 'miscounted' }?.facts?.classes ?: []
        finish(overlay, summary, 'Nuclei', 'nuclei')
    }

    /** `kind` is that of a query which draws more of `overlay`. */
    private void finish(Overlay overlay, Map summary, String title, String kind) {
        overlay.kind = query.overlayKind()
        overlay.title = title
        overlay.model = kind == 'nuclei' ? [summary.model, model, query.staining.marker, query.staining.location].findAll().join(', ') : summary.model
        overlay.covered = new Area(query.area.bounds, query.area.geometries)
        overlay.recipe = [kind: kind, text: query.text, model: query.kind == 'teach' ? model : query.model, cellModel: query.kind == 'cells' ? cellModel : query.cellModel] +
            query.staining.arguments()
        outcome.overlay = overlay
        outcome.summaries << summary
    }

    private void find(Map sought) {
        outcome.summaries << stream('Find', request(query.area) + sought + [provisional: job.onProvisional != null], outcome.marks)
        // A region that looks like examples of one class takes that class when it is accepted.
        List<String> classes = query.like?.regions?.collect { Review.classOf(it) }?.unique()
        if (classes?.size() == 1 && classes[0]) outcome.marks.each { it.metadata[Review.GIVEN_CLASS] = classes[0] }
    }

    /** One question for each region, so that each gets a figure of its own. */
    private void ask() {
        List<Mark> regions = []
        for (Area part in query.area.parts()) {
            Mark region = part.regions[0]
            Map conversation = query.followUp ? [conversation: region.metadata[Results.PREFIX + 'conversation']] : [:]
            List<Mark> marks = []
            Map summary = stream('Ask', request(part) + conversation + [question: query.text.strip()], marks)
            String label = query.followUp ? region.metadata[Results.REGION] : region?.name ?: "Region ${outcome.summaries.size() + 1}"
            Mark asked = query.followUp ? slide.regions().find { it.id == region.metadata[Results.REGION_ID] } : region
            String heading = Answers.headingOf(query.text, query.followUp ? region : null)
            Answers.relate(marks, heading, asked, label)
            // A follow-up is about the outline that the region had when it was first asked about.
            if (asked != null && Results.hasSameOutline(asked, region)) {
                Map<String, Double> figures = Answers.figuresOf(summary, heading, asked)
                if (figures) outcome.figures[asked.id] = figures
                regions << asked
            }
            outcome.summaries << summary + [label: label]
            outcome.marks += query.tidy ? Answers.tidied(marks, summary) : marks
        }
        if (query.followUp) outcome.measured = Area.of(regions)
    }

    private void measure() {
        Map request = request(query.area)
        List<Mark> regions = query.area.regions
        if (regions) request.each = true
        Map summary = stream('Measure', request, regions ? null : outcome.marks)
        outcome.summaries << summary
        if (regions) summary.regions.each { Map row -> outcome.figures[row.regionId] = summary.columns.collectEntries { [it, row.get('values')?.get(it)] } }
        outcome.marks.each { it.metadata[Results.MEASURED_BY] = outcome.models() }
        if (query.showNuclei && fitsNuclei()) nuclei()
    }

    /** Teaches a draft, and shows what it makes of the query's area. */
    private void teach() {
        boolean cells = query.kind == 'cells'
        List<Lesson> lessons = [query.lesson, *(query.wholeProject ? slide.others() : []).collect { new Lesson(it, cells) }].findAll { it.examples }
        if (!lessons) {
            throw new Failure("There are no examples to learn from. ${cells ? 'Put points on some nuclei, and give them' : 'Draw a few regions, and give each'} a class.")
        }
        List<Map> slides = lessons.collect { Lesson lesson ->
            Area around = lesson.surroundings()
            Map way = lesson.is(query.lesson) ? target : reach.call(lesson.slide, around)
            Map scope = way.scope + (way.because ? around.scope() : [:]) + query.vouched(lesson.slide)
            [slide: way.slide, scope: scope, examplesGeojson: Json.write(lesson.examples)]
        }
        Map<String, String> roles = lessons.reverse().collectEntries { it.roles } + query.roles
        List<Mark> suggestions = []
        Map taught = stream('Teach', [slides: slides, cells: cells] + [roles: roles, corrects: query.corrects].findAll { it.value }, suggestions)
        suggestions.retainAll { lessons[it.metadata[Results.PREFIX + 'slide'] as int].is(query.lesson) }
        outcome.summaries << taught
        outcome.drafts[cells ? Models.CELLS : Models.TISSUE] = taught.subMap(['model', 'content'])
        if (cells) cellModel = taught.model
        else model = taught.model
        if (!cells && !query.tidy) outcome.marks += suggestions
        cells ? nuclei() : map()
        outcome.overlay?.hints = suggestions*.bounds
    }

    private Map request(Area area) {
        Map scope = target.scope + area.scope() + query.vouched(slide) + (model ? [tissueModel: model] : [:])
        if (cellModel) scope.cellModel = cellModel
        if (query.assumeTumour) scope.assumeTumour = true
        List<Map> lines = lines(area)
        // A follow-up's conversation carries the tumour of its first question.
        if (area.regions) scope.roiGeojson = Json.write(regionsAndIgnored(area) + (query.followUp ? [] : tumourAround(area)) + lines)
        else if (lines) scope.roiGeojson = Json.write(area.outlines().collect { [type: 'Feature', geometry: it] } + lines)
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

    /** The user's lines, to which words can measure, as in "the distance from tumour to the line". A follow-up may mean the line of an earlier question. */
    private List<Map> lines(Area area) {
        List<String> earlier = query.followUp ? Json.read(area.regions[0].metadata[Results.PREFIX + 'conversation'] ?: '{}').turns*.first() : []
        if (![query.text, *(earlier ?: [])].any { it =~ /(?i)\blines?\b/ }) return []
        slide.sketches().findAll { it.geometry().type.endsWith('LineString') && !Results.kindOf(it) }.collect {
            [type: 'Feature', geometry: it.geometry(), properties: [name: it.name, classification: it.classification].findAll { it.value }]
        }
    }

    /** Returns the summary. The result's objects are added to `marks`, unless that is null. */
    private Map stream(String method, Map request, List<Mark> marks, Closure onMessage = null) {
        client.stream(method, request, job) { Map message ->
            onMessage?.call(message)
            if (message.progress?.stage) {
                job.progress(message.progress.stage, (message.progress.done ?: 0) as int, (message.progress.total ?: 0) as int)
            }
            if (message.provisional?.geojson) job.onProvisional?.call(slide.parse(message.provisional.geojson)*.bounds)
            if (message.features?.geojson) marks?.addAll(slide.parse(message.features.geojson).each(Results.&prepare))
            if (message.text) job.onText.call(message.text)
        }
    }
}
