package slidequery.app

import groovy.transform.CompileStatic
import java.awt.Rectangle
import java.awt.image.BufferedImage
import java.nio.file.Path
import javafx.application.Platform
import org.locationtech.jts.geom.Geometry
import qupath.lib.color.ColorDeconvolutionStains
import qupath.lib.common.GeneralTools
import qupath.lib.gui.QuPathGUI
import qupath.lib.images.ImageData
import qupath.lib.images.servers.ImageServer
import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.images.servers.PixelType
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjectTools
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.plugins.workflow.DefaultScriptableWorkflowStep
import qupath.lib.projects.Project
import qupath.lib.regions.ImagePlane
import qupath.lib.regions.RegionRequest
import qupath.lib.roi.GeometryTools
import slidequery.Area
import slidequery.Failure
import slidequery.Json
import slidequery.Mark
import slidequery.Pixels
import slidequery.Slide

/** A Slide that is one of QuPath's images. */
class QuPathSlide implements Slide, AutoCloseable {
    /** Formats with unscanned parts, which QuPath paints opaque black. */
    private static final String WITH_GAPS = '(?is).*\\.(scn|mrxs|bif|czi)'
    /** What is left of an outline is dropped if it is on average narrower than this. */
    private static final double SLIVER_PX = 0.05

    final ImageData<BufferedImage> data
    final ImagePlane plane
    /** Null for an image that is in none. */
    final Project<BufferedImage> project
    /** Where pixels are read. The image's own unless another is set. */
    ImageServer<BufferedImage> reader
    private final List<ImageData> opened = []
    private final Map<Area, Geometry> outlines = [:]

    QuPathSlide(ImageData<BufferedImage> data, Project<BufferedImage> project, ImagePlane plane = ImagePlane.defaultPlane) {
        if (data == null) throw new Failure('No image is open. Open a slide, or give QuPath one with -i.')
        this.data = data
        this.project = project
        this.plane = plane
    }

    String getName() { data.serverMetadata.name ?: 'The image' }

    Object getIdentity() { [Viewers.identityOf(data), plane] }

    Rectangle getBounds() { new Rectangle(data.serverMetadata.width, data.serverMetadata.height) }

    List<Double> getMpp() {
        def size = data.serverMetadata.pixelCalibration
        size.hasPixelSizeMicrons() ? [size.pixelWidthMicrons, size.pixelHeightMicrons] : null
    }

    List<Double> getStainVectors() {
        def stains = data.colorDeconvolutionStains
        if (!stains?.isH_DAB()) return []
        def (own, usual) = [stains, ColorDeconvolutionStains.makeDefaultColorDeconvolutionStains(ColorDeconvolutionStains.DefaultColorDeconvolutionStains.H_DAB)].collect {
            [*it.getStain(1).array, *it.getStain(2).array, it.maxRed, it.maxGreen, it.maxBlue].collect { value -> Math.round(value * 1000) / 1000d }
        }
        own == usual ? [] : own
    }

    String getPath() {
        def builder = data.serverBuilder
        boolean asStored = builder instanceof ImageServerBuilder.DefaultImageServerBuilder &&
            data.serverMetadata.sizeZ == 1 && data.serverMetadata.sizeT == 1
        URI uri = asStored ? builder.getURIs().first() : null
        if (uri?.scheme != 'file') return null
        uri.authority ? "//${uri.authority}${uri.path}" : GeneralTools.toPath(uri)?.toString()
    }

    Map builder() { Json.read(GsonTools.instance.toJson(data.serverBuilder, ImageServerBuilder.ServerBuilder)) ?: [:] }

    BufferedImage read(Rectangle region, double downsample) {
        def server = reader ?: data.server
        if (!server.isRGB() && (server.nChannels() != 3 || server.pixelType != PixelType.UINT8)) {
            throw new Failure("${name} is not an 8-bit colour image. Open a brightfield H&E slide.")
        }
        def image = server.readRegion(RegionRequest.createInstance(
            server.path, downsample, region.@x, region.@y, region.@width, region.@height, plane.z, plane.t))
        if (image == null) return null
        if (server.isRGB()) return server.getURIs().any { it.path ==~ WITH_GAPS } ? Pixels.withoutGaps(image) : image
        def rgb = new BufferedImage(image.width, image.height, BufferedImage.TYPE_INT_RGB)
        rgb.raster.setPixels(0, 0, image.width, image.height, image.raster.getPixels(0, 0, image.width, image.height, (int[]) null))
        rgb
    }

    List<Mark> parse(List<String> features) {
        def objects = PathIO.readObjectsFromGeoJSON(new ByteArrayInputStream("[${features.join(',')}]".toString().getBytes('UTF-8')))
        if (plane.z || plane.t) objects.each { it.setROI(it.getROI().updatePlane(plane)) }
        objects.collect { new QuPathMark(it) }
    }

    String write(Mark mark) { GsonTools.getInstance(false).toJson(mark.object, PathObject) }

    List<Mark> marks() { marksOf(data.hierarchy.getAllObjects(false)) }

    List<Mark> annotationMarks() { marksOf(data.hierarchy.annotationObjects) }

    @CompileStatic
    int countNuclei() { data.hierarchy.detectionObjects.count { PathObject object -> QuPathMark.isOurs(object) }.intValue() }

    List<Mark> regions() { regionsOf([*(data.hierarchy.getTMAGrid()?.getTMACoreList() ?: []), *data.hierarchy.annotationObjects]) }

    List<Mark> sketches() {
        data.hierarchy.annotationObjects.findAll { !it.getROI().isArea() && !it.getROI().isEmpty() && !isInMissingCore(it) && isOnPlane(it) }.collect { new QuPathMark(it) }
    }

    /** Those without a name are numbered in this order, from the top down. */
    List<Mark> selected() { regionsOf(data.hierarchy.selectionModel.selectedObjects).sort { it.name ? 0d : it.bounds.minY } }

    Mark outside(Mark mark, Area area) {
        if (!area.geometries) return null
        if (!area.bounds.intersects(mark.bounds)) return mark
        PathObject old = mark.object
        Geometry whole = old.getROI().geometry, cut = outlines.computeIfAbsent(area) {
            GeometryTools.union(parse(area.geometries.collect { Json.write(it) }).collect { it.object.getROI().geometry })
        }
        Geometry rest = GeometryTools.ensurePolygonal(whole.difference(cut))
        if (rest.area > whole.area - 1) return mark
        if (rest.area < Math.max(1d, whole.length * SLIVER_PX)) return null
        // Only the score still holds for a part.
        def part = PathObjects.createAnnotationObject(GeometryTools.geometryToROI(rest, plane), old.pathClass)
        part.metadata.putAll(old.metadata)
        part.locked = old.locked
        if (!mark.score.isNaN()) part.measurementList.put('Score', mark.score)
        new QuPathMark(part)
    }

    Path getProjectFolder() { project?.path?.parent }

    List<Slide> others() {
        def own = project?.getEntry(data)
        (project?.imageList ?: []).findAll { it != own && it.hasImageData() }.findResults { entry ->
            opened << entry.readImageData()
            opened.last().hierarchy.annotationObjects ? new QuPathSlide(opened.last(), project) : null
        }
    }

    void record(String title, String kind, List<String> arguments) {
        String script = "new GroovyClassLoader(getClass().classLoader).tap { addClasspath(${quoted(scriptsFolder().path)}) }\n" +
            "    .loadClass('slidequery.app.Headless').run('${kind}', this, [${arguments.collect { quoted(it) }.join(', ')}])"
        data.historyWorkflow.addStep(new DefaultScriptableWorkflowStep(title, script))
    }

    static File scriptsFolder() { new File(QuPathSlide.protectionDomain.codeSource.location.toURI()).with { it.isFile() ? it.parentFile.parentFile.parentFile : it } }

    int colourOf(String name, int otherwise) { PathClass.fromString(name, (Integer) (otherwise | (int) 0xFF000000)).color & 0xFFFFFF }

    String recall(String key) { data.getProperty(keyOf(key)) }

    void remember(String key, String text) { text == null ? data.removeProperty(keyOf(key)) : data.setProperty(keyOf(key), text) }

    /** On the root object, which Undo restores. QuPath's tables leave out a key that begins with _. */
    String getShelf() { data.hierarchy.rootObject.metadata['_' + keyOf('shelf')] }

    void setShelf(String text) {
        Map<String, String> about = data.hierarchy.rootObject.metadata
        if (text == null) about.remove('_' + keyOf('shelf'))
        else about.put('_' + keyOf('shelf'), text)
    }

    protected String keyOf(String key) { plane.z || plane.t ? "slidequery.${key}.z${plane.z}.t${plane.t}" : "slidequery.${key}" }

    void change(Collection<Mark> add, Collection<Mark> remove) {
        def hierarchy = data.hierarchy
        hierarchy.selectionModel.deselectObjects(remove*.object)
        if (add) {
            remove.each { hierarchy.removeObjectWithoutUpdate(it.object, true) }
            hierarchy.addObjects(add*.object)
            listClasses(add)
        } else {
            hierarchy.removeObjects(remove*.object, true)
        }
    }

    void edited(Collection<Mark> marks) {
        // Unlike the events for classes and for measurements, this one makes both an undo step and the open tables refresh.
        data.hierarchy.fireHierarchyChangedEvent(this)
        listClasses(marks)
    }

    /** Closes what this opened for reading pixels. */
    @Override
    void close() { [reader, *opened].each { it?.close() } }

    private void listClasses(Collection<Mark> marks) {
        Set<PathClass> classes = marks.collect(new LinkedHashSet()) { it.object.pathClass }.findAll()
        def gui = QuPathGUI.instance
        if (gui != null) Platform.runLater { gui.availablePathClasses.addAll(classes - gui.availablePathClasses) }
        else if (project != null) project.setPathClasses((project.pathClasses + classes).unique())
    }

    private List<Mark> marksOf(Collection<PathObject> objects) {
        objects.findAll { QuPathMark.isOurs(it) && isOnPlane(it) }.collect { new QuPathMark(it) }
    }

    private List<Mark> regionsOf(Collection<PathObject> objects) {
        objects.findAll { (it.isAnnotation() || it.isTMACore()) && !isInMissingCore(it) && it.getROI().isArea() && isOnPlane(it) }.collect { new QuPathMark(it) }
    }

    /** Whether it is a missing TMA core, or nested in one. */
    protected static boolean isInMissingCore(PathObject object) { PathObjectTools.getAncestorTMACore(object)?.isMissing() }

    protected boolean isOnPlane(PathObject object) { object.getROI().z == plane.z && object.getROI().t == plane.t }

    /** As a string in Groovy's source code. */
    private static String quoted(String text) {
        "'${text.replace('\\', '\\\\').replace("'", "\\'").replace('\n', '\\n').replace('\r', '\\r')}'"
    }
}
