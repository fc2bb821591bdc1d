package slidequery

/** Brings slides to the server, for one query at a time. It keeps the last query's uploads, so that the next need not send them again. */
class Session implements AutoCloseable {
    private final Map<List, Upload> uploads = [:]
    private final Set<List> used = new HashSet<>()

    /** Changes nothing on the slide. */
    Outcome run(Client client, Settings settings, Slide slide, Query query, Job job) {
        job.progress('Connecting')
        used.clear()
        Outcome outcome = new Requests(client, slide, query, job, { Slide any, Area area -> reach(client, settings, any, area, job) }).send()
        job.check()
        if (used) (uploads.keySet() - used).each { uploads.remove(it).end() }
        outcome
    }

    @Override
    void close() {
        uploads.values()*.end()
        uploads.clear()
    }

    /** The `slide` and `scope` of a request that needs `area`; and, if pixels were sent, `because` with the reason. */
    protected Map reach(Client client, Settings settings, Slide slide, Area area, Job job) {
        def shared = SharedFile.find(client, settings, slide, job)
        if (shared.target != null) return shared.target
        if (settings.transfer == 'path') {
            throw new Failure("${slide.name} cannot be sent by its path, because ${shared.reason}. Correct the path mapping, or let pixels be sent.")
        }
        List key = [client.url, slide.identity, slide.mpp]
        if (!uploads[key]?.covers(area, job)) {
            uploads.remove(key)?.end()
            uploads[key] = Upload.send(client, slide, area, job)
        }
        used << key
        [slide: uploads[key].name, scope: [:], because: shared.reason]
    }
}
