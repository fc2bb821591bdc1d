// Runs the snippets that conftest.Jvm sends, one JSON line each, with a picture file for a slide.
import java.awt.Rectangle
import java.awt.geom.Rectangle2D
import java.awt.image.BufferedImage
import javax.imageio.ImageIO
import org.codehaus.groovy.control.CompilerConfiguration
import org.codehaus.groovy.control.customizers.ImportCustomizer
import slidequery.*

class PlainMark implements Mark {
    String id, name, classification
    Rectangle2D bounds
    double score = Double.NaN
    /** The share of its bounds that it covers. */
    double filled = 1
    boolean locked, core
    Map<String, String> metadata = [:]
    Map<String, Double> measurements = [:]
    Integer colour
    List<Integer> classColour
    /** The geometry of a line or of points, which have no area. */
    Map sketch

    static PlainMark of(Map feature) {
        Map about = feature.get('properties')
        if (feature.stored) return new PlainMark(feature.stored + [bounds: new Rectangle2D.Double(*feature.stored.bounds), score: feature.stored.score ?: Double.NaN])
        def (xs, ys) = feature.geometry.coordinates.flatten().collate(2).transpose()
        new PlainMark(
            id: feature.id, name: about.name ?: '', classification: about.classification?.name,
            score: about.measurements?.Score ?: Double.NaN, measurements: about.measurements ?: [:], metadata: new LinkedHashMap(about.metadata ?: [:]),
            bounds: new Rectangle2D.Double(xs.min(), ys.min(), xs.max() - xs.min(), ys.max() - ys.min()),
        )
    }

    double getArea() { sketch ? 0d : bounds.width * bounds.height * filled }

    String getName() { name ?: '' }

    void measure(String column, Double value) { value == null ? measurements.remove(column) : measurements.put(column, value) }

    void paint(Integer rgb) { colour = rgb }

    Map geometry() {
        sketch ?: bounds.with { [type: 'Polygon', coordinates: [[[minX, minY], [maxX, minY], [maxX, maxY], [minX, maxY], [minX, minY]]]] }
    }

    Map describe() {
        [id: id, box: [bounds.minX, bounds.minY, bounds.maxX, bounds.maxY], name: getName(), classification: classification, metadata: metadata, measurements: measurements]
    }
}

class PlainSlide implements Slide {
    String name = 'picture', picture, path
    List<Double> mpp = [0.5d, 0.5d], stainVectors = []
    Map serverBuilder
    List<Mark> objects = []
    List<Mark> selection = []
    List<Slide> neighbours = []
    List workflow = []
    String project, shelf
    Map<String, String> memory = [:]
    int steps, reads
    @Lazy volatile BufferedImage pixels = ImageIO.read(new File(picture))

    Rectangle getBounds() { new Rectangle(pixels.width, pixels.height) }

    Map builder() { serverBuilder }

    synchronized BufferedImage read(Rectangle region, double downsample) {
        reads++
        int width = Math.max(Math.round(region.width / downsample), 1), height = Math.max(Math.round(region.height / downsample), 1)
        def part = pixels.getSubimage(region.@x, region.@y, region.@width, region.@height)
        def image = new BufferedImage(width, height, BufferedImage.TYPE_INT_RGB)
        image.graphics.drawImage(downsample == 1 ? part : part.getScaledInstance(width, height, BufferedImage.SCALE_AREA_AVERAGING), 0, 0, null)
        image
    }

    List<Mark> parse(List<String> features) { features.collect { PlainMark.of(Json.read(it)) } }

    List<Mark> marks() { objects.findAll { it.metadata.containsKey('slidequery.kind') } }

    List<Mark> annotationMarks() { marks().findAll { Results.kindOf(it) != 'nucleus' } }

    List<Mark> sketches() { objects.findAll { it.sketch } }

    String write(Mark mark) {
        Map stored = ['id', 'name', 'classification', 'filled', 'locked', 'metadata', 'measurements'].collectEntries { [it, mark[it]] }
        Json.write([stored: stored + [bounds: mark.bounds.with { [minX, minY, width, height] }, score: mark.score.isNaN() ? null : mark.score]])
    }

    int colourOf(String name, int otherwise) { otherwise }

    String recall(String key) { memory[key] }

    void remember(String key, String text) { memory[key] = text }

    Object getIdentity() { picture }

    List<Mark> regions() { objects.findAll { Results.kindOf(it) != 'nucleus' && !it.sketch } }

    List<Mark> selected() { selection }

    /** Goes by bounds, and cuts nothing. */
    Mark outside(Mark mark, Area area) { !area.geometries || area.bounds.contains(mark.bounds) ? null : mark }

    java.nio.file.Path getProjectFolder() { project ? java.nio.file.Path.of(project) : null }

    List<Slide> others() { neighbours }

    void record(String title, String kind, List<String> arguments) { workflow << [kind, *arguments] }

    /** Adds a rectangle of the user's: [x, y, width, height] and then its class. */
    PlainMark draw(List box, String classification = null) {
        objects << new PlainMark(id: UUID.randomUUID(), bounds: new Rectangle2D.Double(*box*.toDouble()), classification: classification)
        objects.last()
    }

    /** Adds a line or points of the user's. */
    PlainMark sketch(String type, List coordinates, String classification) {
        draw([*coordinates[0], 0, 0], classification).tap { sketch = [type: type, coordinates: coordinates] }
    }

    void change(Collection<Mark> add, Collection<Mark> remove) {
        objects = objects.findAll { kept -> !remove.any { it.is(kept) } } + add
        steps++
    }

    void edited(Collection<Mark> marks) { steps++ }
}

def imports = new ImportCustomizer().addStarImports('slidequery')
def configuration = new CompilerConfiguration().addCompilationCustomizers(imports)
def shell = new GroovyShell(getClass().classLoader, configuration)
def compile = { String code -> shell.parse(code) }.memoize()
def out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, 'UTF-8')
System.in.newReader('UTF-8').eachLine { line ->
    Map order = Json.read(line), reply
    try {
        Script script = compile(order.code)
        script.binding = new Binding(order.variables)
        reply = [value: script.run()]
    } catch (Failure failure) {
        reply = [failure: failure.message]
    } catch (Throwable error) {
        reply = [crash: new StringWriter().tap { error.printStackTrace(new PrintWriter(it)) }.toString()]
    }
    out.println(Json.write(reply))
}
