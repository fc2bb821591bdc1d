package slidequery.app

import java.awt.BasicStroke
import java.awt.Color
import java.awt.Graphics2D
import java.awt.geom.Rectangle2D
import java.util.concurrent.CopyOnWriteArrayList
import qupath.lib.gui.QuPathGUI
import qupath.lib.gui.viewer.QuPathViewer
import qupath.lib.gui.viewer.overlays.PathOverlay
import qupath.lib.images.ImageData
import qupath.lib.regions.ImageRegion
import slidequery.Failure

/** QuPath's viewers, and which image each shows. For the JavaFX thread. */
class Viewers {
    private static final double MARGIN = 2.5

    final QuPathGUI gui

    Viewers(QuPathGUI gui) { this.gui = gui }

    /** Equal for an image and the same one opened again, but not for two entries of one file. */
    static String identityOf(ImageData data) {
        data == null ? null : data.getProperty('PROJECT_ENTRY_ID') ?: data.serverPath
    }

    QuPathSlide current() {
        if (gui.imageData == null) throw new Failure('No image is open. Open a slide first.')
        new QuPathSlide(gui.imageData, gui.project, gui.viewer.imagePlane)
    }

    /** The viewer that shows that image now, if any. */
    QuPathViewer showing(String identity) {
        ([gui.viewer] + gui.allViewers).find { identityOf(it?.imageData) == identity }
    }

    /** Selects an object and shows it with some of its surroundings. */
    void goTo(QuPathViewer viewer, QuPathMark mark) {
        Rectangle2D box = mark.bounds
        double fit = Math.max(box.width / viewer.view.width, box.height / viewer.view.height)
        double whole = Math.max(viewer.serverWidth / viewer.view.width, viewer.serverHeight / viewer.view.height)
        viewer.setDownsampleFactor(Math.min(Math.max(fit * MARGIN, 0.5d), whole))
        viewer.centerROI(mark.object.getROI())
        viewer.hierarchy.selectionModel.setSelectedObject(mark.object)
    }

    /** Dashed boxes drawn over an image. They are not objects, so they leave no undo step and are never saved. */
    static class EarlyBoxes implements PathOverlay {
        private final List<Rectangle2D> boxes = new CopyOnWriteArrayList<>()
        private final QuPathViewer viewer
        private final String identity

        EarlyBoxes(QuPathViewer viewer) {
            this.viewer = viewer
            identity = Viewers.identityOf(viewer.imageData)
            viewer.customOverlayLayers.add(this)
        }

        void add(List<Rectangle2D> more) {
            boxes.addAll(more)
            viewer.repaint()
        }

        void close() { viewer.customOverlayLayers.remove(this) }

        @Override
        void paintOverlay(Graphics2D graphics, ImageRegion region, double downsample, ImageData data, boolean completely) {
            if (Viewers.identityOf(data) != identity) return
            Graphics2D pen = graphics.create()
            pen.color = Color.WHITE
            pen.stroke = new BasicStroke((float) (2 * downsample))
            boxes.each { pen.draw(it) }
            pen.color = Color.BLACK
            pen.stroke = new BasicStroke((float) (2 * downsample), BasicStroke.CAP_BUTT, BasicStroke.JOIN_MITER, 10f, [6 * downsample] as float[], 0f)
            boxes.each { pen.draw(it) }
            pen.dispose()
        }
    }
}
