package slidequery

import groovy.transform.CompileStatic
import java.awt.BasicStroke
import java.awt.Color
import java.awt.Graphics2D
import java.awt.RenderingHints
import java.awt.Shape
import java.awt.geom.Ellipse2D
import java.awt.geom.Rectangle2D
import java.nio.ByteBuffer

/** Nuclei as rings in the colours of their classes. */
@CompileStatic
class NucleiOverlay extends Overlay {
    /** More would take minutes to fetch, and could not be told apart. */
    static final double MOST_MM2 = 10
    /** With more of the nuclei Unknown, the count of a type would mislead. The server withholds it too. */
    private static final double MOST_UNKNOWN = 0.2
    private static final int X = 0, Y = 1, RADIUS = 2, CLASS = 3, DAB = 4, FIELDS = 5
    /** Of Staining.GRADES. QuPath's own blue is lost on haematoxylin. */
    private static final List<Integer> GRADE_COLOURS = [0x0078FF, 0xFFFF00, 0xFF9600, 0xFF0000]

    final List<float[]> nuclei = []
    /** The classes that teaching did not learn well enough to count. */
    List<String> uncounted = []

    protected static NucleiOverlay of(Map stored) {
        def overlay = new NucleiOverlay(), numbers = ByteBuffer.wrap(unpack(stored.nuclei as String)).asFloatBuffer()
        while (numbers.hasRemaining()) {
            overlay.nuclei << new float[FIELDS]
            numbers.get(overlay.nuclei.last())
        }
        overlay.uncounted = (stored.uncounted ?: []) as List<String>
        overlay
    }

    /** From the text of a detection that the server sent. */
    void add(String geojson) {
        Map feature = Json.read(geojson), about = feature.get('properties') as Map, given = about.classification as Map
        List<List<Double>> ring = ((feature.geometry as Map).coordinates as List<List<List<Double>>>)[0].init()
        double x = 0, y = 0, radius = 0
        for (List<Double> point : ring) {
            x += point[0] / ring.size()
            y += point[1] / ring.size()
        }
        for (List<Double> point : ring) radius += Math.hypot(point[0] - x, point[1] - y) / ring.size()
        List<Number> rgb = given.color as List<Number>
        String name = given.name ?: (given.names as List).join(': ')
        int index = indexOf(name, new Color(rgb[0].intValue(), rgb[1].intValue(), rgb[2].intValue()).getRGB() & 0xFFFFFF)
        nuclei << ([x, y, radius, index, (about.measurements as Map)['DAB OD'] ?: 0] as float[])
    }

    /** Gives the nuclei that have a grade the one that they have by other thresholds. No server is needed. */
    void grade(Staining staining) {
        List<List<Integer>> regraded = legend.keySet().toList().collect { String name ->
            String own = Staining.GRADES.find { name == it || name.endsWith(": ${it}") }
            own == null ? (List<Integer>) null : Staining.GRADES.collect { indexOf(name.dropRight(own.length()) + it, 0) }
        }
        List<String> names = legend.keySet().toList()
        for (List<Integer> grades : regraded) grades?.eachWithIndex { Integer index, int grade -> legend[names[index]] = GRADE_COLOURS[grade] }
        for (float[] nucleus : nuclei) {
            List<Integer> grades = regraded[(int) nucleus[CLASS]]
            if (grades != null) nucleus[CLASS] = grades[staining.gradeOf(nucleus[DAB])]
        }
    }

    @Override
    void paint(Graphics2D graphics, Set<String> hidden, double downsample) {
        List<Color> colours = legend.collect { String name, Integer rgb -> hidden.contains(name) ? (Color) null : new Color(rgb) }
        Rectangle2D view = graphics.clipBounds
        graphics.stroke = new BasicStroke((float) (2 * downsample))
        // Rings are slow to draw, and from afar they would be dots anyway.
        boolean near = meanRadius() > 3 * downsample
        graphics.setRenderingHint(RenderingHints.KEY_ANTIALIASING, near ? RenderingHints.VALUE_ANTIALIAS_ON : RenderingHints.VALUE_ANTIALIAS_OFF)
        for (float[] nucleus : nuclei) {
            Color colour = colours[(int) nucleus[CLASS]]
            double reach = near ? nucleus[RADIUS] + downsample : Math.max(0.6d * nucleus[RADIUS], downsample)
            double left = nucleus[X] - reach, top = nucleus[Y] - reach
            if (colour == null || view != null && !view.intersects(left, top, 2 * reach, 2 * reach)) continue
            graphics.color = colour
            if (near) graphics.draw(new Ellipse2D.Double(left, top, 2 * reach, 2 * reach))
            else graphics.fill(new Rectangle2D.Double(left, top, 2 * reach, 2 * reach))
        }
    }

    @Override
    Map<String, String> amounts() {
        List<String> names = legend.keySet().toList()
        Map<String, Integer> counts = nuclei.countBy { float[] it -> names[(int) it[CLASS]] }.sort { a, b -> a.key.replace('Negative', '0') <=> b.key.replace('Negative', '0') }
        boolean untyped = counts.getOrDefault(UNKNOWN, 0) > MOST_UNKNOWN * (nuclei.size() - counts.getOrDefault('Debris', 0))
        counts.collectEntries { String name, Integer count -> [name, untyped && name != UNKNOWN || name in uncounted ? '' : Outcome.number(count)] }
    }

    @Override
    protected void absorb(Overlay older) {
        Shape area = covered.shape()
        List<Integer> classes = older.legend.collect { String name, Integer rgb -> indexOf(name, rgb) }
        for (float[] nucleus : ((NucleiOverlay) older).nuclei) {
            nucleus[CLASS] = classes[(int) nucleus[CLASS]]
            if (!area.contains(nucleus[X], nucleus[Y])) nuclei << nucleus
        }
    }

    @Override
    protected Map content() {
        ByteBuffer bytes = ByteBuffer.allocate(nuclei.size() * FIELDS * Float.BYTES)
        def numbers = bytes.asFloatBuffer()
        for (float[] nucleus : nuclei) numbers.put(nucleus)
        [nuclei: pack(bytes.array()), uncounted: uncounted]
    }

    private double meanRadius() {
        double sum = 0
        for (float[] nucleus : nuclei) sum += nucleus[RADIUS]
        sum / nuclei.size()
    }

    protected int indexOf(String name, int rgb) {
        legend.putIfAbsent(name, rgb)
        legend.keySet().findIndexOf { it == name }
    }
}
