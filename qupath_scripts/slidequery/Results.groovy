package slidequery

import groovy.transform.CompileStatic
import java.awt.geom.Rectangle2D

/** Our objects on a slide. Nothing here touches the user's own, or undoes the user's edits. */
@CompileStatic
class Results {
    static final String PREFIX = 'slidequery.'
    static final String REVIEW = 'slidequery.review'
    /** Where the server put it, as x,y,width,height. */
    static final String PLACE = 'slidequery.place'
    private static final String FORMER_CLASS = 'slidequery.class'
    private static final List<String> QUERY_KEYS = ['kind', 'expression', 'question', 'grounder']
    private static final int ACCEPTED_RGB = 0x00C853
    private static final int REJECTED_RGB = 0x909090

    /** For each of the marks that were given, in order: itself, or the twin that was there already. */
    final List<Mark> shown = []
    int added

    /** Puts `marks` on the slide in one step, without twins of earlier results of the same query. */
    static Results add(Slide slide, List<Mark> marks) {
        Map<String, Mark> byId = [:]
        Map<List<String>, TreeMap<Double, List<Mark>>> byQuery = [:]
        Set<String> kinds = marks.collect { kindOf(it) }.toSet()
        for (Mark old : slide.marks()) {
            if (!kinds.contains(kindOf(old))) continue
            byId[old.id] = old
            byQuery.computeIfAbsent(queryOf(old)) { new TreeMap<Double, List<Mark>>() }
                .computeIfAbsent(placeOf(old).centerX) { new ArrayList<Mark>() }.add(old)
        }
        // A mark whose id is there claims that object first, so that no id is ever used twice.
        Set<String> taken = marks*.id.toSet()
        def results = new Results()
        List<Mark> fresh = [], outdated = []
        for (Mark mark : marks) {
            Mark twin = byId[mark.id] ?: nearest(byQuery[queryOf(mark)], mark, taken)
            if (twin != null) taken << twin.id
            if (twin != null && !isOutdated(twin, mark)) {
                results.shown << twin
                continue
            }
            if (twin != null) outdated << twin
            fresh << mark
            results.shown << mark
        }
        if (fresh) slide.change(fresh, outdated)
        results.added = fresh.size()
        results
    }

    /** Those that Clear results removes. */
    static List<Mark> untouched(Slide slide) { slide.marks().findAll { !isTouched(it) } }

    /** Accepts or rejects those of `marks` that are boxes from Find. Returns how many were. */
    static int review(Slide slide, Collection<Mark> marks, boolean accepted) {
        List<Mark> hits = marks.findAll { kindOf(it) == 'hit' }.toList()
        for (Mark hit : hits) {
            if (accepted && hit.metadata.containsKey(FORMER_CLASS)) {
                hit.classification = hit.metadata.remove(FORMER_CLASS)
            } else if (!accepted && !hit.metadata.containsKey(FORMER_CLASS)) {
                hit.metadata[FORMER_CLASS] = hit.classification ?: ''
                hit.classification = 'Rejected'
            }
            hit.metadata[REVIEW] = accepted ? 'accepted' : 'rejected'
            hit.paint(accepted ? ACCEPTED_RGB : REJECTED_RGB)
        }
        if (hits) slide.edited(hits)
        hits.size()
    }

    /** 'accepted', 'rejected', 'corrected' (moved or resized, with no verdict) or null. */
    static String verdictOf(Mark mark) { mark.metadata[REVIEW] ?: (isMoved(mark) ? 'corrected' : null) }

    static String kindOf(Mark mark) { mark.metadata[PREFIX + 'kind'] }

    private static boolean isTouched(Mark mark) { mark.locked || verdictOf(mark) != null }

    private static boolean isMoved(Mark mark) { !isSame(placeOf(mark), mark.bounds) }

    /** A nucleus is never replaced: the user may have changed its class, which leaves no trace. */
    private static boolean isOutdated(Mark old, Mark mark) {
        if (isTouched(old) || kindOf(old) == 'nucleus' || old.classification != mark.classification || old.name != mark.name) {
            return false
        }
        ours(old) != ours(mark) || Math.abs(old.score - mark.score) > 1e-3d
    }

    private static Map<String, String> ours(Mark mark) { mark.metadata.findAll { it.key.startsWith(PREFIX) } }

    private static List<String> queryOf(Mark mark) {
        QUERY_KEYS.collect { (mark.metadata[PREFIX + it] ?: '').toLowerCase(Locale.ROOT).tokenize().join(' ') }
    }

    private static Rectangle2D placeOf(Mark mark) {
        List<String> parts = mark.metadata[PLACE]?.tokenize(',')
        if (parts?.size() != 4 || !parts.every { it.isDouble() }) return mark.bounds
        new Rectangle2D.Double(parts[0].toDouble(), parts[1].toDouble(), parts[2].toDouble(), parts[3].toDouble())
    }

    /** Ids differ between a path and pixels, and between uploads, so places are compared too. */
    private static Mark nearest(TreeMap<Double, List<Mark>> byX, Mark mark, Set<String> taken) {
        if (byX == null) return null
        Rectangle2D box = mark.bounds
        Mark best = null
        double most = kindOf(mark) in ['hit', 'nucleus'] ? 0.5d : 0.999d
        for (List<Mark> column : byX.subMap(box.minX, true, box.maxX, true).values()) {
            for (Mark old : column) {
                double shared = overlap(placeOf(old), box)
                if (shared > most && !taken.contains(old.id)) {
                    most = shared
                    best = old
                }
            }
        }
        best
    }

    /** Intersection over union. */
    private static double overlap(Rectangle2D a, Rectangle2D b) {
        if (!a.intersects(b)) return 0d
        Rectangle2D both = a.createIntersection(b)
        double shared = both.width * both.height
        shared / (a.width * a.height + b.width * b.height - shared)
    }

    private static boolean isSame(Rectangle2D a, Rectangle2D b) {
        Math.abs(a.minX - b.minX) + Math.abs(a.minY - b.minY) + Math.abs(a.maxX - b.maxX) + Math.abs(a.maxY - b.maxY) < 0.5d
    }
}
