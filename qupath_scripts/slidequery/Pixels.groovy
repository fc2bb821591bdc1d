package slidequery

import groovy.transform.CompileStatic
import java.awt.Color
import java.awt.Rectangle
import java.awt.image.BufferedImage
import javax.imageio.IIOImage
import javax.imageio.ImageIO
import javax.imageio.ImageWriteParam
import javax.imageio.stream.MemoryCacheImageOutputStream

/** Reading, encoding and comparing pictures. */
@CompileStatic
class Pixels {
    private static final int GAP_PX = 8

    /** As opaque RGB. What was not scanned is white, as glass is. */
    static BufferedImage read(Slide slide, Rectangle region, double downsample) {
        BufferedImage given
        try {
            given = slide.read(region, downsample)
        } catch (IOException error) {
            throw new Failure("QuPath cannot read the pixels of ${slide.name} (${error.message}). Check that its file is whole and within reach.")
        }
        int width = given?.width ?: (int) Math.max(Math.round(region.getWidth() / downsample), 1L)
        int height = given?.height ?: (int) Math.max(Math.round(region.getHeight() / downsample), 1L)
        def image = new BufferedImage(width, height, BufferedImage.TYPE_INT_RGB)
        def graphics = image.createGraphics()
        graphics.color = Color.WHITE
        graphics.fillRect(0, 0, width, height)
        if (given != null) graphics.drawImage(given, 0, 0, null)
        graphics.dispose()
        image
    }

    /** A copy in which stretches of pure black are white. Tissue is black for a few pixels at most. */
    static BufferedImage withoutGaps(BufferedImage image) {
        int width = image.width
        def copy = new BufferedImage(width, image.height, BufferedImage.TYPE_INT_RGB)
        int[] row = new int[width]
        for (int y = 0; y < image.height; y++) {
            image.getRGB(0, y, width, 1, row, 0, width)
            for (int start = 0; start < width; start++) {
                int end = start
                while (end < width && (row[end] & 0xFFFFFF) == 0) end++
                if (end - start >= GAP_PX || start == 0 || end == width) Arrays.fill(row, start, end, -1)
                start = end
            }
            copy.setRGB(0, y, width, 1, row, 0, width)
        }
        copy
    }

    /** PNG, or JPEG at `quality` if that is below 1. */
    static byte[] encode(BufferedImage image, double quality = 1d) {
        def writer = ImageIO.getImageWritersByFormatName(quality < 1 ? 'jpeg' : 'png').next()
        def settings = writer.defaultWriteParam
        if (quality < 1) {
            settings.compressionMode = ImageWriteParam.MODE_EXPLICIT
            settings.compressionQuality = (float) quality
        }
        def bytes = new ByteArrayOutputStream()
        try (def output = new MemoryCacheImageOutputStream(bytes)) {
            writer.output = output
            writer.write(null, new IIOImage(image, null, null), settings)
        } finally {
            writer.dispose()
        }
        bytes.toByteArray()
    }

    /** The mean difference of channels (0 to 255), with `b` read `shift` pixels down and to the right. */
    static double difference(BufferedImage a, BufferedImage b, int shift = 0) {
        int width = Math.min(a.width, b.width) - shift, height = Math.min(a.height, b.height) - shift
        if (width < 1 || height < 1) return 0d
        int[] first = a.getRGB(0, 0, width, height, null, 0, width)
        int[] second = b.getRGB(shift, shift, width, height, null, 0, width)
        long sum = 0
        for (int i = 0; i < first.length; i++) {
            for (int bits = 0; bits < 24; bits += 8) {
                sum += Math.abs((first[i] >> bits & 255) - (second[i] >> bits & 255))
            }
        }
        sum / (3d * first.length)
    }

    /** The x and y of the pixel in `part` that is most pink or purple. */
    static List<Integer> mostStained(BufferedImage image, Rectangle part) {
        List<Integer> best = null
        int most = Integer.MIN_VALUE
        for (int y = (int) part.minY; y < part.maxY; y++) {
            for (int x = (int) part.minX; x < part.maxX; x++) {
                int rgb = image.getRGB(x, y)
                int stain = Math.min(rgb >> 16 & 255, rgb & 255) - (rgb >> 8 & 255)
                if (stain > most) {
                    most = stain
                    best = [x, y]
                }
            }
        }
        best
    }
}
