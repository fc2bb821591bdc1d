package slidequery.app

import java.awt.Rectangle
import java.awt.image.BufferedImage
import qupath.lib.common.GeneralTools
import qupath.lib.images.ImageData
import qupath.lib.images.servers.ImageServer
import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.images.servers.PixelType
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO
import qupath.lib.objects.PathObject
import qupath.lib.regions.ImagePlane
import qupath.lib.regions.RegionRequest
import slidequery.Area
import slidequery.Failure
import slidequery.Json
import slidequery.Mark
import slidequery.Pixels
import slidequery.Slide

/** A Slide that is one of QuPath's images. */
class QuPathSlide implements Slide {
    /** Formats with unscanned parts, which QuPath paints opaque black. */
    private static final String WITH_GAPS = '(?is).*\\.(scn|mrxs|bif|czi)'

    final ImageData<BufferedImage> data
    final ImagePlane plane
    /** Where pixels are read. The image's own unless another is set. */
    ImageServer<BufferedImage> reader

    QuPathSlide(ImageData<BufferedImage> data, ImagePlane plane = ImagePlane.defaultPlane) {
        if (data == null) throw new Failure('No image is open. Open a slide, or give QuPath one with -i.')
        this.data = data
        this.plane = plane
    }

    String getName() { data.serverMetadata.name ?: 'The image' }

    Rectangle getBounds() { new Rectangle(data.serverMetadata.width, data.serverMetadata.height) }

    List<Double> getMpp() {
        def size = data.serverMetadata.pixelCalibration
        size.hasPixelSizeMicrons() ? [size.pixelWidthMicrons, size.pixelHeightMicrons] : null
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

    List<Mark> marks() { marksOf(data.hierarchy.getAllObjects(false)) }

    /** Without the nuclei, of which there may be a million. */
    List<Mark> annotationMarks() { marksOf(data.hierarchy.annotationObjects) }

    List<Mark> marksOf(Collection<PathObject> objects) {
        objects.findAll { QuPathMark.isOurs(it) && isOnPlane(it) }.collect { new QuPathMark(it) }
    }

    void change(Collection<Mark> add, Collection<Mark> remove) {
        def hierarchy = data.hierarchy
        hierarchy.selectionModel.deselectObjects(remove*.object)
        if (add) {
            remove.each { hierarchy.removeObjectWithoutUpdate(it.object, true) }
            hierarchy.addObjects(add*.object)
        } else {
            hierarchy.removeObjects(remove*.object, true)
        }
    }

    void edited(Collection<Mark> marks) { data.hierarchy.fireObjectClassificationsChangedEvent(this, marks*.object) }

    /** The areas among `objects`, or null if there are none. */
    Area areaOf(Collection<PathObject> objects) {
        def areas = objects.findAll { (it.isAnnotation() || it.isTMACore()) && it.getROI().isArea() && isOnPlane(it) }
            .collect { new QuPathMark(it) }
        areas ? new Area(areas*.bounds.inject { a, b -> a.createUnion(b) }, areas*.geometry()) : null
    }

    boolean isOnPlane(PathObject object) { object.getROI().z == plane.z && object.getROI().t == plane.t }
}
