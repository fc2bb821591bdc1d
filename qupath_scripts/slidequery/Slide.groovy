package slidequery

import java.awt.Rectangle
import java.awt.image.BufferedImage
import java.nio.file.Path

/**
 * One plane of an image as QuPath shows it, with its objects. This and Mark are all that the
 * classes in this folder know of QuPath. Positions are in the image's full-resolution pixels.
 */
interface Slide {
    String getName()

    /** Equal for slides that have the same pixels. */
    Object getIdentity()

    Rectangle getBounds()

    /** Microns per pixel in x and y, or null if QuPath does not know them. */
    List<Double> getMpp()

    /** Red, green and blue of haematoxylin, DAB and the background. Empty unless the user has set them. */
    List<Double> getStainVectors()

    /** The file's path, or null unless the image is a file as it is stored: not rotated, cropped or remote. */
    String getPath()

    /** How QuPath opens the image: the `serverBuilder` of its entry in project.qpproj. */
    Map builder()

    /** Several threads may call this at once. Null stands for a region without pixels. */
    BufferedImage read(Rectangle region, double downsample)

    /** Objects from the texts of GeoJSON features. They are not on the image yet. */
    List<Mark> parse(List<String> features)

    /** The reverse of `parse`, on one line. */
    String write(Mark mark)

    /** The objects on the image that have metadata of ours. */
    List<Mark> marks()

    /** Those without the nuclei, of which there may be a million. */
    List<Mark> annotationMarks()

    /** The annotations that are lines or points. */
    List<Mark> sketches()

    /** The annotations and TMA cores that enclose an area, ours and the user's. */
    List<Mark> regions()

    /** Those of `regions` that are selected. */
    List<Mark> selected()

    /** The part of `mark` outside `area`: `mark` itself if they do not overlap, null if nothing is left, or else a new object. */
    Mark outside(Mark mark, Area area)

    /** The folder of the project that the image belongs to, or null. */
    Path getProjectFolder()

    /** The project's other images that have annotations, as they were last saved. */
    List<Slide> others()

    /** Adds a step to the image's workflow, which runs the headless script `kind` with `arguments`. */
    void record(String title, String kind, List<String> arguments)

    /** The colour (0xRRGGBB) of a class in QuPath. A class that is new to it gets `otherwise`. */
    int colourOf(String name, int otherwise)

    /** Text that is saved with the image, or null. */
    String recall(String key)

    /** Null forgets it. Undo does not change it. */
    void remember(String key, String text)

    /** The text of the Shelf, or null. It is saved with the objects, and a change is part of the next undo step. */
    String getShelf()

    void setShelf(String text)

    /** One undo step. The classes of `add` join the class list. */
    void change(Collection<Mark> add, Collection<Mark> remove)

    /** Tells QuPath that these were edited. One undo step. */
    void edited(Collection<Mark> marks)
}
