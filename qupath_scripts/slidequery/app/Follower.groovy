package slidequery.app

import java.awt.geom.Rectangle2D
import javafx.animation.PauseTransition
import javafx.util.Duration
import slidequery.Area
import slidequery.Choices
import slidequery.Json
import slidequery.Lesson
import slidequery.Models
import slidequery.NucleiOverlay
import slidequery.Overlay
import slidequery.Query

/** Keeps the overlay up to date: it teaches again when the examples change, scores again when a threshold does, and draws more when the view moves. */
class Follower {
    /** A wider view is left alone, or zooming out would start on the whole slide. */
    private static final double MOST_MM2 = 16
    /** The server works in tiles of this size, so less would spare it nothing. */
    private static final double STEP_UM = 512

    final QueryWindow window
    final PauseTransition soon = new PauseTransition(Duration.millis(700))
    /** By tab, the examples as they were last taught or first seen. */
    final Map<String, String> taught = [:]
    /** What failed, and is not tried again until the user does something else. */
    String failed
    /** Whether a threshold has moved since the regions were scored. */
    boolean regraded

    Follower(QueryWindow window) {
        this.window = window
        soon.setOnFinished { Controls.explaining(window.messages.&warn, false) { update() } }
    }

    /** Something may have changed. */
    void nudge() { soon.playFromStart() }

    void regrade() {
        regraded = true
        nudge()
    }

    /** The examples are the same, but would now give another model. */
    void teachAgain() {
        taught.remove(window.form.kind)
        nudge()
    }

    /** For a new image, whose examples the user has not changed yet. */
    void reset() {
        taught.clear()
        failed = null
        if (window.viewers.gui.imageData != null && window.form.teaches) noteTaught(window.form.kind)
    }

    void noteTaught(String kind) { taught[kind] = examplesOf(kind) }

    void update() {
        if (window.viewers.gui.imageData == null || !window.showing || window.runner.busy.get()) return
        QuPathSlide slide = window.viewers.current()
        if (regraded) scoreAgain(slide)
        else if (window.form.teaches && isToTeach(slide)) window.start(window.form.kind, true)
        else if (window.runner.current == null) follow(slide)
    }

    /** Regions that were scored by different thresholds could not be compared, so it is all of them. */
    void scoreAgain(QuPathSlide slide) {
        regraded = false
        Query query = window.form.bare('measure')
        query.area = Area.of(query.staining.scoredOn(slide))
        query.automatic = true
        if (query.area != null) window.run(query) {}
    }

    boolean isToTeach(QuPathSlide slide) {
        QueryForm form = window.form
        boolean begun = form.marking.on.selected || (form.kind == 'cells' ? Models.CELLS : Models.TISSUE).draftOn(slide) != null
        String now = examplesOf(form.kind)
        begun && form.live.selected && now != '[]' && now != taught[form.kind]
    }

    void follow(QuPathSlide slide) {
        Overlay overlay = window.overlays.shown()
        Choices choices = Choices.of(slide)
        if (overlay == null || !choices.follow || slide.mpp == null || !window.viewers.gui.overlayOptions.showPixelClassification) return
        Rectangle2D view = window.viewers.gui.viewer.displayedRegionShape.bounds2D.createIntersection(slide.bounds)
        Rectangle2D lacking = view.isEmpty() ? view : overlay.covered.lacking(view).bounds2D
        if (lacking.width < 1 || lacking.height < 1) return
        Area area = Area.within(slide, widened(lacking, Math.round(STEP_UM / slide.mpp[0])))
        String attempt = "${overlay.recipe} ${area.bounds}"
        if (attempt == failed || area.mm2(slide) > (overlay.kind == 'nuclei' ? NucleiOverlay.MOST_MM2 : MOST_MM2)) return
        Query query = window.form.queryLike(overlay, overlay.recipe.kind, area)
        query.automatic = query.tidy = true
        window.run(query) { failed = attempt }
    }

    String examplesOf(String kind) { Json.write(new Lesson(window.viewers.current(), kind == 'cells').examples) }

    private static Rectangle2D widened(Rectangle2D box, double step) {
        double left = Math.floor(box.minX / step) * step, top = Math.floor(box.minY / step) * step
        new Rectangle2D.Double(left, top, Math.ceil(box.maxX / step) * step - left, Math.ceil(box.maxY / step) * step - top)
    }
}
