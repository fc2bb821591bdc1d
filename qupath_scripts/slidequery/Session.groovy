package slidequery

/**
 * Brings slides to the server, for one query at a time. It keeps the last query's uploads, so that the next need not send them again.
 * A query comes from QueryForm or Batch, goes through this and Requests, and Results puts its Outcome on the image.
 */
class Session implements AutoCloseable {
    /** Pixels around the area are dear, so more go only once the server says that a result depends on them. */
    private static final List<Integer> CONTEXTS_UM = [0, 1000, 2000, 6000]

    private final Map<List, Upload> uploads = [:]
    private final Set<List> used = new HashSet<>()
    /** How slides were last found to reach the server. An automatic query, which comes every few seconds, does not check again. */
    private final Map<List, SharedFile> routes = [:]

    /** Changes nothing on the slide. */
    Outcome run(Client client, Settings settings, Slide slide, Query query, Job job) {
        job.progress('Connecting')
        used.clear()
        if (!query.automatic) routes.clear()
        Outcome outcome = CONTEXTS_UM.drop(query.kind == 'measure' ? 1 : 0).findResult { int contextUm ->
            try {
                new Requests(client, slide, query, job, { Slide any, Area area -> reach(client, settings, any, area, contextUm, job) }).send()
            } catch (Failure failure) {
                if (failure.code != 'out_of_range' || contextUm == CONTEXTS_UM.last()) throw failure
                null
            }
        }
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
    protected Map reach(Client client, Settings settings, Slide slide, Area area, int contextUm, Job job) {
        def shared = routes.computeIfAbsent([client.url, settings.paths, settings.transfer, slide.identity, slide.mpp]) { SharedFile.find(client, settings, slide, job) }
        if (shared.target != null) return shared.target
        if (settings.transfer == 'path') {
            throw new Failure("${slide.name} cannot be sent by its path, because ${shared.reason}. Correct the path mapping, or let pixels be sent.")
        }
        List key = [client.url, slide.identity, slide.mpp]
        if (!uploads[key]?.covers(area, job) || uploads[key].contextUm < contextUm) {
            uploads.remove(key)?.end()
            uploads[key] = Upload.send(client, slide, area, contextUm, job)
        }
        used << key
        [slide: uploads[key].name, scope: [:], because: shared.reason]
    }
}
