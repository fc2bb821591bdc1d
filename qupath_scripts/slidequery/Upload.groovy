package slidequery

import java.awt.Rectangle
import java.util.concurrent.ExecutionException
import java.util.concurrent.Executors
import java.util.concurrent.TimeUnit
import java.util.concurrent.TimeoutException

/** Pixels that QuPath read and the server holds, for an hour or until `end`. */
class Upload {
    private static final int THREADS = 4
    /** Up to about 25 mm² goes without loss; more, as JPEG at a sixth of the size. */
    private static final int LOSSLESS_PIECES = 400
    private static final double JPEG_QUALITY = 0.95
    /** Above this, an overview lets the server leave out the glass. */
    private static final double OVERVIEW_FROM_MM2 = 4
    private static final double OVERVIEW_MPP = 12
    private static final int OVERVIEW_PX = 4000
    private static final int OVERVIEW_BYTES = 2_500_000

    /** What requests give as `slide`. */
    final String name
    /** How much tissue around the area was sent too. */
    final int contextUm
    private final Client client

    private Upload(Client client, String name, int contextUm) {
        this.client = client
        this.name = name
        this.contextUm = contextUm
    }

    static Upload send(Client client, Slide slide, Area area, int contextUm, Job job) {
        List<Double> mpp = slide.mpp
        if (mpp == null) {
            throw new Failure("QuPath does not know the pixel size of ${slide.name}. Double-click \"Pixel width\" in the Image tab, and enter it.")
        }
        Map request = [
            name: slide.name.take(200), width: slide.bounds.@width, height: slide.bounds.@height,
            mppX: mpp[0], mppY: mpp[1], scope: area.scope(), contextUm: contextUm,
        ]
        job.progress('Sending pixels')
        if ((area.bounds.width * mpp[0] + 2 * contextUm) * (area.bounds.height * mpp[1] + 2 * contextUm) > OVERVIEW_FROM_MM2 * 1e6) {
            request.overview = overview(slide)
        }
        Map plan = client.call('BeginUpload', request, job)
        def upload = new Upload(client, plan.slide, contextUm)
        try {
            upload.putAll(slide, plan.pieces ?: [], plan.downsample, job)
        } catch (Throwable error) {
            upload.end()
            throw error
        }
        upload
    }

    /** Whether the server still has this, and it covers `area`. */
    boolean covers(Area area, Job job) {
        try {
            client.call('DescribeSlide', [slide: name, scope: area.scope()], job)
            true
        } catch (Failure failure) {
            if (!(failure.code in ['not_found', 'invalid_argument'])) throw failure
            false
        }
    }

    /** Waits a second at most, since an upload that is not ended expires. */
    void end() {
        def thread = Thread.startDaemon {
            try {
                client.call('EndUpload', [slide: name])
            } catch (Failure ignored) {
            }
        }
        if (!Thread.currentThread().isInterrupted()) thread.join(1000)
    }

    private void putAll(Slide slide, List<Map> pieces, double downsample, Job job) {
        double quality = pieces.size() <= LOSSLESS_PIECES ? 1 : JPEG_QUALITY
        def pool = Executors.newFixedThreadPool(THREADS), sending = new Job()
        try {
            def sent = pieces.withIndex().collect { Map piece, int index ->
                pool.submit({
                    sending.check()
                    def region = new Rectangle(*['x', 'y', 'width', 'height'].collect { (int) Math.round((piece[it] ?: 0) as double) })
                    byte[] image = Pixels.encode(Pixels.read(slide, region, downsample), quality)
                    client.call('PutPiece', [slide: name, index: index, image: Base64.encoder.encodeToString(image)], sending)
                } as Runnable)
            }
            int done = 0
            while (done < sent.size()) {
                job.progress('Sending pixels', done, sent.size())
                try {
                    sent[done].get(100, TimeUnit.MILLISECONDS)
                    done++
                } catch (TimeoutException ignored) {
                } catch (InterruptedException ignored) {
                    job.cancel()
                } catch (ExecutionException error) {
                    throw error.cause
                }
            }
        } finally {
            // No interrupt: it would close the file channels of some of QuPath's readers.
            sending.cancel()
            pool.shutdown()
            pool.awaitTermination(1, TimeUnit.SECONDS)
        }
    }

    private static String overview(Slide slide) {
        double longest = Math.max(slide.bounds.width, slide.bounds.height)
        def image = Pixels.read(slide, slide.bounds, [OVERVIEW_MPP / slide.mpp[0], longest / OVERVIEW_PX, 1d].max())
        byte[] bytes = [0.9d, 0.6d, 0.3d].findResult { quality ->
            Pixels.encode(image, quality).with { it.length <= OVERVIEW_BYTES ? it : null }
        }
        bytes == null ? '' : Base64.encoder.encodeToString(bytes)
    }
}
