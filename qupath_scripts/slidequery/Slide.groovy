package slidequery

import java.awt.Rectangle
import java.awt.image.BufferedImage

/**
 * One plane of an image as QuPath shows it, with its objects. This and Mark are all that the
 * classes in this folder know of QuPath. Positions are in the image's full-resolution pixels.
 */
interface Slide {
    String getName()

    Rectangle getBounds()

    /** Microns per pixel in x and y, or null if QuPath does not know them. */
    List<Double> getMpp()

    /** The file's path, or null unless the image is a file as it is stored: not rotated, cropped or remote. */
    String getPath()

    /** How QuPath opens the image: the `serverBuilder` of its entry in project.qpproj. */
    Map builder()

    /** Several threads may call this at once. Null stands for a region without pixels. */
    BufferedImage read(Rectangle region, double downsample)

    /** Objects from the texts of GeoJSON features. They are not on the image yet. */
    List<Mark> parse(List<String> features)

    /** The objects on the image that have metadata of ours. */
    List<Mark> marks()

    /** One undo step. */
    void change(Collection<Mark> add, Collection<Mark> remove)

    /** Tells QuPath that these were edited. One undo step. */
    void edited(Collection<Mark> marks)
}
