package slidequery

/** Runs queries, one at a time. It keeps its last upload, so that the next query need not send it again. */
class Session implements AutoCloseable {
    private Upload upload
    private List uploadKey

    /** Changes nothing on the slide. Slides with equal `identity` have the same pixels. */
    Outcome run(Client client, Settings settings, Slide slide, Object identity, Query query, Job job) {
        job.progress('Connecting')
        def shared = SharedFile.find(client, settings, slide, job)
        if (shared.target == null && settings.transfer == 'path') {
            throw new Failure("The slide cannot be sent by its path, because ${shared.reason}. Correct the path mapping, or let pixels be sent.")
        }
        Map target = shared.target ?: [slide: uploaded(client, slide, identity, query.area, job).name, scope: [:]]
        List<Mark> marks = []
        Map request = query.request(target, job.onProvisional != null)
        Map summary = client.stream(Query.METHODS[query.kind], request, job) { Map message ->
            if (message.progress?.stage) {
                job.progress(message.progress.stage, (message.progress.done ?: 0) as int, (message.progress.total ?: 0) as int)
            }
            if (message.provisional?.geojson) job.onProvisional?.call(slide.parse(message.provisional.geojson)*.bounds)
            if (message.features?.geojson) marks.addAll(slide.parse(message.features.geojson))
            if (message.text) job.onText.call(message.text)
        }
        job.check()
        String route = shared.target ? 'The server read the slide from its file.' : "Pixels were sent, because ${shared.reason}."
        new Outcome(kind: query.kind, summary: summary, marks: marks, route: route)
    }

    @Override
    void close() {
        upload?.end()
        upload = null
    }

    private Upload uploaded(Client client, Slide slide, Object identity, Area area, Job job) {
        List key = [client.url, identity, slide.mpp]
        if (upload == null || key != uploadKey || !upload.covers(area, job)) {
            close()
            upload = Upload.send(client, slide, area, job)
            uploadKey = key
        }
        upload
    }
}
