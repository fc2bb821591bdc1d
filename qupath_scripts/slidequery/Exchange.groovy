package slidequery

import groovy.transform.CompileStatic
import java.net.http.HttpClient
import java.net.http.HttpRequest
import java.net.http.HttpResponse
import java.util.concurrent.ArrayBlockingQueue
import java.util.concurrent.BlockingQueue
import java.util.concurrent.CompletableFuture
import java.util.concurrent.ExecutionException
import java.util.concurrent.TimeUnit
import java.util.function.Consumer

/**
 * The body of an HTTP reply, read as it comes. Unlike the JDK's own stream, it heeds a cancelled
 * job and a silent server. Closing it drops the connection, which stops the server's work.
 */
@CompileStatic
class Exchange extends InputStream {
    private static final byte[] END = new byte[0]
    private static final int POLL_MS = 50

    private final BlockingQueue<byte[]> chunks = new ArrayBlockingQueue<>(64)
    private final CompletableFuture<HttpResponse<Void>> reply
    private final Job job
    private final int silenceS
    private volatile HttpResponse.ResponseInfo head
    private volatile boolean closed
    private ByteArrayInputStream chunk = new ByteArrayInputStream(END)
    private boolean ended

    Exchange(HttpClient http, HttpRequest request, Job job, int silenceS) {
        this.job = job
        this.silenceS = silenceS
        Consumer<Optional<byte[]>> receiver = this::receive
        HttpResponse.BodyHandler<Void> handler = { HttpResponse.ResponseInfo info ->
            begin(info)
            HttpResponse.BodySubscribers.ofByteArrayConsumer(receiver)
        } as HttpResponse.BodyHandler<Void>
        reply = http.sendAsync(request, handler)
    }

    /** Waits for the status and the headers. */
    HttpResponse.ResponseInfo head() {
        fill()
        head
    }

    @Override
    int read() { fill() ? chunk.read() : -1 }

    @Override
    int read(byte[] into, int offset, int length) {
        length == 0 ? 0 : fill() ? chunk.read(into, offset, length) : -1
    }

    @Override
    void close() {
        closed = true
        if (!ended) reply.cancel(true)
    }

    protected void begin(HttpResponse.ResponseInfo info) { head = info }

    protected void receive(Optional<byte[]> bytes) {
        while (!closed && !chunks.offer(bytes.orElse(END), POLL_MS, TimeUnit.MILLISECONDS)) {
            // The reader is behind, so the server must wait.
        }
    }

    private boolean fill() {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(silenceS)
        while (!ended && chunk.available() == 0) {
            job.check()
            try {
                byte[] next = chunks.poll(POLL_MS, TimeUnit.MILLISECONDS)
                if (next != null) {
                    ended = next.is(END)
                    chunk = new ByteArrayInputStream(next)
                } else if (reply.isDone() && chunks.isEmpty()) {
                    reply.get()
                    ended = true
                } else if (System.nanoTime() - deadline > 0) {
                    throw new SocketTimeoutException()
                }
            } catch (InterruptedException ignored) {
                job.cancel()
            } catch (ExecutionException error) {
                throw error.cause instanceof IOException ? error.cause : new IOException(error.cause)
            }
        }
        !ended
    }
}
