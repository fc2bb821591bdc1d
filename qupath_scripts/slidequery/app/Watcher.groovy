package slidequery.app

import javafx.animation.PauseTransition
import javafx.application.Platform
import javafx.util.Duration
import qupath.lib.gui.viewer.QuPathViewer
import qupath.lib.gui.viewer.QuPathViewerListener
import qupath.lib.images.ImageData
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import slidequery.Choices

/** Tells the window what happens in QuPath: another image, an edit, a selection, a move. It puts a reopened image back as it was left. */
class Watcher {
    final QueryWindow window
    final Viewers viewers
    final PauseTransition edited = new PauseTransition(Duration.millis(100)), moved = new PauseTransition(Duration.millis(300))
    final PathObjectHierarchyListener onEdit = { event -> if (!event.isChanging()) Platform.runLater { edited.playFromStart() } } as PathObjectHierarchyListener
    ImageData watched
    /** Whose view has been put back. Going from one viewer to another must not do it again. */
    final Set<ImageData> seen = Collections.newSetFromMap(new WeakHashMap())

    Watcher(QueryWindow window) {
        this.window = window
        viewers = window.viewers
        edited.setOnFinished { if (isCurrent()) window.explaining(false) { afterEdit() } }
        moved.setOnFinished { window.explaining(false) { noteView() } }
        viewers.forEach { QuPathViewer viewer ->
            viewer.customOverlayLayers.add(0, new OverlayPainter(viewer))
            viewer.addViewerListener([
                visibleRegionChanged: { source, shape -> Platform.runLater { moved.playFromStart(); window.follower.nudge() } },
                selectedObjectChanged: { source, object ->
                    if (Platform.isFxApplicationThread()) window.form.marking.begun(object)
                    Platform.runLater { if (isCurrent()) window.results.follow(viewers.gui.viewer.selectedObject) }
                },
                imageDataChanged: { source, before, now -> }, viewerClosed: { source -> },
            ] as QuPathViewerListener)
        }
        Controls.onChange(window.results.queries.view.selectionModel.selectedItemProperty()) { moved.playFromStart() }
        Controls.onChange(viewers.gui.imageDataProperty()) { Platform.runLater { watch() } }
        Platform.runLater { watch() }
    }

    boolean isCurrent() { watched != null && watched.is(viewers.gui.imageData) }

    void watch() {
        if (isCurrent()) return
        watched?.hierarchy?.removeListener(onEdit)
        watched = viewers.gui.imageData
        watched?.hierarchy?.addListener(onEdit)
        if (!window.runner.busy.get()) window.runner.stop()
        window.follower.regraded = false
        window.form.restore(new Choices())
        window.results.queries.forget()
        String trouble = ''
        if (watched != null) Controls.explaining({ trouble = it }) { restore(Choices.of(viewers.current())) }
        window.arrange()
        if (trouble) window.messages.warn(trouble)
        if (watched != null && window.showing) window.shown()
    }

    void restore(Choices choices) {
        window.form.restore(choices)
        window.results.queries.reveal(choices.group)
        if (seen.add(watched) && choices.viewport) viewers.gui.viewer.with {
            it.setDownsampleFactor(choices.viewport[2])
            it.setCenterPixelLocation(choices.viewport[0], choices.viewport[1])
        }
    }

    void afterEdit() {
        window.results.queries.refresh()
        window.overlays.refresh()
        window.follower.nudge()
    }

    /** Only on an image that holds something of ours. It is saved with the next change, and is itself no reason to ask about saving. */
    void noteView() {
        QuPathSlide slide = isCurrent() ? viewers.current() : null
        if (slide == null || slide.shelf == null && slide.recall(Choices.KEY) == null) return
        boolean changed = watched.isChanged()
        QuPathViewer viewer = viewers.gui.viewer
        Choices.change(slide) { Choices choices ->
            choices.viewport = [viewer.centerPixelX, viewer.centerPixelY, viewer.downsampleFactor]
            choices.tab = window.form.kind
            choices.group = window.results.queries.chosen?.group ?: ''
        }
        watched.setChanged(changed)
    }
}
