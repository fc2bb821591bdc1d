package slidequery

/** Says whether settings work, and how a slide would reach the server. */
class ConnectionTest {
    /** `slide` may be null. Throws if the server cannot be used. */
    static String run(Settings settings, Slide slide, Job job) {
        def client = new Client(settings)
        Map server = client.capabilities(job)
        List lines = ["Connected to slidequery ${server.version} at ${client.url}."]
        if (client.exposed) lines << 'The connection is not encrypted. Use https:// on a network that you do not trust.'
        if (slide != null) {
            def shared = SharedFile.find(client, settings, slide, job)
            lines << (shared.target ? "The server reads ${slide.name} itself."
                : settings.transfer == 'path' ? "${slide.name} cannot be queried without sending pixels, because ${shared.reason}."
                : "The pixels of ${slide.name} will be sent, because ${shared.reason}.")
        }
        lines.join('\n')
    }
}
