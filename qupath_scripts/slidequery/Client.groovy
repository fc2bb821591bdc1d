package slidequery

import com.google.gson.JsonParseException
import java.net.http.HttpClient
import java.net.http.HttpConnectTimeoutException
import java.net.http.HttpRequest
import java.nio.ByteBuffer
import java.nio.channels.UnresolvedAddressException
import java.time.Duration
import javax.net.ssl.SSLException

/** Calls slidequery.v1.SlideQuery over Connect, with JSON on HTTP/1.1. Every error is a Failure. */
class Client {
    private static final int MAX_MESSAGE_BYTES = 32 << 20
    private static final int END_OF_STREAM = 2
    private static final String REMEDY = 'slidequery-remedy'
    private static final HttpClient HTTP = HttpClient.newBuilder()
        .version(HttpClient.Version.HTTP_1_1)
        .connectTimeout(Duration.ofSeconds(10))
        .build()

    final String url
    /** A working server sends progress every few seconds, however slow its model is. */
    int silenceS = 120
    private final String token

    Client(Settings settings) {
        settings.check()
        url = settings.url()
        token = settings.token.strip()
    }

    /** A method with one reply. */
    Map call(String method, Map request, Job job = new Job()) {
        exchange(method, 'application/json', Json.write(request).getBytes('UTF-8'), job) { InputStream body ->
            parse(body.readNBytes(MAX_MESSAGE_BYTES))
        }
    }

    /** A method with a stream of replies. Returns its summary; `onMessage` gets the others. */
    Map stream(String method, Map request, Job job, Closure onMessage) {
        byte[] json = Json.write(request).getBytes('UTF-8')
        byte[] framed = ByteBuffer.allocate(5 + json.length).put((byte) 0).putInt(json.length).put(json).array()
        exchange(method, 'application/connect+json', framed, job) { InputStream body ->
            def frames = new DataInputStream(body)
            Map summary = null
            while (true) {
                int flags = frames.readUnsignedByte()
                int length = frames.readInt()
                if (length < 0 || length > MAX_MESSAGE_BYTES) throw notOurs()
                byte[] bytes = new byte[length]
                frames.readFully(bytes)
                Map message = parse(bytes)
                if (flags & END_OF_STREAM) {
                    if (message.error) throw refusal(message.error, message.metadata?.get(REMEDY)?.find())
                    if (summary == null) throw new EOFException()
                    frames.read()  // to the end, so that the connection can be used again
                    return summary
                }
                if (message.summary != null) summary = message.summary
                else onMessage.call(message)
            }
        }
    }

    /** The server's Capabilities message. */
    Map capabilities(Job job) {
        Map server = call('GetCapabilities', [:], job)
        if (!server.version) throw notOurs()
        server
    }

    /** Whether others on the network could read what is sent. */
    boolean isExposed() { !(url ==~ 'https:.*|http://(localhost|127\\.[\\d.]+|\\[::1\\])([:/].*)?') }

    private Map exchange(String method, String type, byte[] content, Job job, Closure<Map> read) {
        job.check()
        Exchange reply = null
        try {
            reply = new Exchange(HTTP, request(method, type, content), job, silenceS)
            def head = reply.head()
            String answered = head.headers().firstValue('content-type').orElse('')
            if (head.statusCode() == 200 && answered.startsWith(type)) return read.call(reply)
            Map error = answered.startsWith('application/json') ? parse(reply.readNBytes(1 << 16)) : [:]
            String advice = [REMEDY, "trailer-${REMEDY}"].findResult { head.headers().firstValue(it).orElse(null) }
            throw error.code instanceof String ? refusal(error, advice) : unexpected(head.statusCode(), method)
        } catch (IOException error) {
            job.check()
            throw new Failure(advice(error))
        } finally {
            reply?.close()
        }
    }

    private HttpRequest request(String method, String type, byte[] content) {
        try {
            def request = HttpRequest.newBuilder(URI.create("${url}/slidequery.v1.SlideQuery/${method}"))
                .header('Content-Type', type)
                .header('Connect-Protocol-Version', '1')
                .POST(HttpRequest.BodyPublishers.ofByteArray(content))
            (token ? request.header('Authorization', "Bearer ${token}") : request).build()
        } catch (IllegalArgumentException ignored) {
            throw new Failure("${url} is not a server's address. Check its spelling.")
        }
    }

    private Map parse(byte[] bytes) {
        try {
            Map message = Json.read(new String(bytes, 'UTF-8'))
            if (message != null) return message
        } catch (JsonParseException ignored) {
        }
        throw notOurs()
    }

    /** `advice` is the JSON in which the server keeps the cause and the remedy apart, or null. */
    private Failure refusal(Map error, String advice) {
        if (error.code == 'unauthenticated') {
            return new Failure("The server at ${url} ${token ? 'did not accept the token' : 'needs a token'}. " +
                'Ask whoever runs it for the token, and enter it in Settings (for scripts, set SLIDEQUERY_TOKEN).', error.code)
        }
        Map parts = advice ? parse(advice.getBytes('UTF-8')) : [:]
        String cause = parts.cause ?: error.message ?: "The server refused the request (${error.code})."
        new Failure(cause, error.code ?: 'unknown', parts.remedy ?: '')
    }

    private Failure unexpected(int status, String method) {
        if (status in [502, 503, 504]) {
            return new Failure("The gateway at ${url} cannot reach slidequery (HTTP ${status}). Check that `slidequery serve` is running.")
        }
        if (status == 413) {
            return new Failure("The gateway at ${url} refuses requests of this size. Have its limit raised to 4 MB.")
        }
        new Failure("${url} answered ${method} with HTTP ${status}, not as this version of slidequery does. Check the address and the server's version.")
    }

    private Failure notOurs() {
        new Failure("${url} did not answer as slidequery does. Check the address and the port.")
    }

    private String advice(IOException error) {
        List<Throwable> causes = []
        for (Throwable cause = error; cause != null && causes.size() < 10; cause = cause.cause) causes << cause
        if (causes.any { it instanceof UnresolvedAddressException || it instanceof UnknownHostException }) {
            return "No computer has the name in ${url}. Check its spelling, and your network or VPN."
        }
        if (error instanceof ConnectException || error instanceof HttpConnectTimeoutException) {
            return "Cannot reach a server at ${url}. Check the address, that `slidequery serve` is running there, " +
                "and that no firewall is in the way. Its HTTP port is ${Settings.DEFAULT_PORT} unless it was changed."
        }
        if (causes.any { it instanceof SSLException }) {
            return "No secure connection to ${url} could be made (${causes.last().message}). " +
                "Use http:// if the server has no certificate; otherwise have QuPath's Java trust that certificate, with keytool -importcert."
        }
        if (error instanceof SocketTimeoutException) {
            return "The server at ${url} has said nothing for ${silenceS} seconds. Check the network, and try again."
        }
        "The connection to ${url} broke off. If the server was stopped, try again. Otherwise check that this is " +
            "its HTTP port (${Settings.DEFAULT_PORT}, not the gRPC port), and whether it needs https://."
    }
}
