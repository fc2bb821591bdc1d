package slidequery

import java.awt.Rectangle
import java.awt.image.BufferedImage
import javax.imageio.ImageIO

/** Finds out whether the server can open a slide's file, and sees in it what QuPath sees. */
class SharedFile {
    private static final int SAMPLE_PX = 128
    private static final int THUMBNAIL_PX = 256
    /** Two decoders of one JPEG differ by less; tissue that is shifted by a pixel, by more. */
    private static final double TOLERANCE = 4
    private static final List<String> NO_SUCH_SLIDE = ['not_found', 'permission_denied', 'failed_precondition', 'invalid_argument']

    /** The `slide` and `scope` of a request for it, or null. */
    Map target
    /** Why there is no target. */
    String reason

    static SharedFile find(Client client, Settings settings, Slide slide, Job job) {
        if (settings.transfer == 'pixels') return new SharedFile(reason: 'the settings say so')
        if (slide.path == null) return new SharedFile(reason: 'the image is not a file as it is stored')
        String path = settings.serverPath(slide.path)
        Integer number = seriesOf(slide.builder())
        Map series = number == null ? [:] : [series: number]
        try {
            // Nothing but the size tells for every reader whether it crops to the scanned bounds.
            for (noCrop in [false, true]) {
                Map target = [slide: path, scope: [noCrop: noCrop] + series]
                Map info = client.call('DescribeSlide', target, job)
                if (info.width != slide.bounds.width || info.height != slide.bounds.height) continue
                return samePixels(client, target, slide, job) ? calibrated(target, info, slide)
                    : new SharedFile(reason: "the server's ${path} could not be seen to have the same pixels")
            }
            new SharedFile(reason: "the server's ${path} has another size")
        } catch (Failure failure) {
            if (!(failure.code in NO_SUCH_SLIDE)) throw failure
            new SharedFile(reason: "the server cannot open ${path}")
        }
    }

    /** Which of its file's images Bio-Formats shows, from 0. Null for other readers. */
    static Integer seriesOf(Map builder) {
        def named = (builder?.args ?: []).join(' ') =~ /--series[ =](\d{1,6})/
        named.find() ? named.group(1).toInteger() : null
    }

    /** QuPath's pixel size counts, since the user may have corrected it. */
    private static SharedFile calibrated(Map target, Map info, Slide slide) {
        List<Double> mpp = slide.mpp
        if (mpp != null && !(near(mpp[0], info.mppX) && near(mpp[1], info.mppY))) {
            if (!near(mpp[0], mpp[1])) return new SharedFile(reason: 'QuPath has another pixel size than the file')
            target.scope.mpp = mpp[0]
        }
        new SharedFile(target: target)
    }

    private static boolean near(Double a, Double b) { b != null && Math.abs(a - b) <= 0.001 * a }

    /** Compares tissue from each quarter at full resolution. Blank samples prove nothing. */
    private static boolean samePixels(Client client, Map target, Slide slide, Job job) {
        boolean telling = false
        for (region in samples(slide)) {
            BufferedImage ours = Pixels.read(slide, region, 1), theirs = null
            Map box = [x: region.x, y: region.y, width: region.width, height: region.height]
            client.stream('StreamTiles', [slide: target.slide, scope: target.scope + [region: box], side: SAMPLE_PX], job) {
                if (it.tile) theirs = ImageIO.read(new ByteArrayInputStream(it.tile.png.decodeBase64()))
            }
            double difference = theirs == null ? 255 : Pixels.difference(ours, theirs)
            if (difference > TOLERANCE) return false
            telling |= Pixels.difference(ours, ours, 1) > 2 * difference + 2
        }
        telling
    }

    private static Set<Rectangle> samples(Slide slide) {
        Rectangle bounds = slide.bounds
        def thumbnail = Pixels.read(slide, bounds, Math.max(Math.max(bounds.width, bounds.height) / THUMBNAIL_PX, 1d))
        int width = thumbnail.width, height = thumbnail.height
        [[0, 1], [0, 1]].combinations().collect { column, row ->
            def quarter = new Rectangle(column * width.intdiv(2), row * height.intdiv(2), (width + 1).intdiv(2), (height + 1).intdiv(2))
            def (x, y) = Pixels.mostStained(thumbnail, quarter)
            int left = (int) ((x + 0.5) * bounds.width / width / SAMPLE_PX), top = (int) ((y + 0.5) * bounds.height / height / SAMPLE_PX)
            bounds.intersection(new Rectangle(left * SAMPLE_PX, top * SAMPLE_PX, SAMPLE_PX, SAMPLE_PX))
        }.toSet()
    }
}
