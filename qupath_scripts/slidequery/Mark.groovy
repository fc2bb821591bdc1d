package slidequery

import java.awt.geom.Rectangle2D

/** An annotation or a detection. */
interface Mark {
    String getId()

    String getName()

    Rectangle2D getBounds()

    /** NaN if it has none. */
    double getScore()

    boolean isLocked()

    /** Changes to this map are changes to the object. */
    Map<String, String> getMetadata()

    /** Draws it in this colour (0xRRGGBB) in place of its class's. */
    void paint(int rgb)

    String getClassification()

    void setClassification(String name)

    /** Its outline, as GeoJSON. */
    Map geometry()
}
