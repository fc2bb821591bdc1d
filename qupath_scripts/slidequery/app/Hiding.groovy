package slidequery.app

import groovy.transform.CompileStatic
import java.util.function.Predicate
import qupath.lib.gui.viewer.OverlayOptions
import qupath.lib.objects.PathObject

/** Keeps QuPath from drawing some results. They stay on the image, so hiding is no undo step. */
@CompileStatic
class Hiding implements Predicate<PathObject> {
    private final Set<String> ids
    private final boolean nuclei
    /** What the user, or a script, had QuPath filter by. */
    private final Predicate<PathObject> other

    private Hiding(Set<String> ids, boolean nuclei, Predicate<PathObject> other) {
        this.ids = ids
        this.nuclei = nuclei
        this.other = other
    }

    /** Hides the annotations with these ids, and perhaps all of our nuclei, in place of what it hid before. */
    static void set(OverlayOptions options, Set<String> ids, boolean nuclei) {
        Predicate<PathObject> now = options.showObjectPredicate
        if (now instanceof Hiding && ((Hiding) now).hides(ids, nuclei)) return
        Predicate<PathObject> other = now instanceof Hiding ? ((Hiding) now).other : now
        options.setShowObjectPredicate(ids || nuclei ? new Hiding(ids, nuclei, other) : other)
    }

    @Override
    boolean test(PathObject object) {
        boolean hidden = object.isDetection() ? nuclei && QuPathMark.isOurs(object) : ids.contains(object.getID().toString())
        !hidden && (other == null || other.test(object))
    }

    private boolean hides(Set<String> ids, boolean nuclei) { this.ids == ids && this.nuclei == nuclei }
}
