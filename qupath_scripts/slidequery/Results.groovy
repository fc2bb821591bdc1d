package slidequery

import groovy.transform.CompileStatic
import java.awt.geom.Rectangle2D

/** Puts results on a slide. Nothing here removes the user's own objects, or undoes the user's edits. */
@CompileStatic
class Results {
    static final String PREFIX = 'slidequery.'
    /** hit, tissue, suggestion, answer, evidence, measured, measurements, quality or nucleus. Objects without it are the user's. */
    static final String KIND = 'slidequery.kind'
    static final String EXPRESSION = 'slidequery.expression'
    /** The name that the server gave it. QuPath would draw a name over the tissue. */
    static final String LABEL = 'slidequery.label'
    /** Where the server put it, as x,y,width,height, and the area that it had, in pixels. */
    static final String PLACE = 'slidequery.place'
    static final String AREA = 'slidequery.area'
    /** The name and the id of the annotation that an answer is about. */
    static final String REGION = 'slidequery.region'
    static final String REGION_ID = 'slidequery.region_id'
    /** The columns that Measure wrote onto a region. */
    static final String COLUMNS = 'slidequery.columns'
    static final String MEASURED_BY = 'slidequery.measured_by'
    /** A result adds nothing to those that the user has reviewed if less of it than this lies outside them. */
    private static final double LEAST_NEW_SHARE = 0.1
    private static final String FLAGS = 'slidequery.flags'
    private static final List<String> REPLACED_KINDS = ['hit', 'tissue', 'suggestion']
    private static final List<String> OWN_NOTES = [LABEL, AREA, COLUMNS, MEASURED_BY, Groups.KEY, Review.GIVEN_CLASS]

    /** For each of the marks that were given, in order: itself, or the twin that was there already. */
    final List<Mark> shown = []
    int added
    /** How many nuclei that were there already now have another class. */
    int retyped
    /** How many were left out, because they lie within results that the user has reviewed. */
    int covered
    /** How many regions got no figures, because they were changed or removed while they were being measured. */
    int unwritten
    private final List<Mark> fresh = [], removed = [], edited = []
    private final Slide slide
    private final Shelf shelf
    /** If there are any, the query has said nothing of other classes. */
    private final List<String> classes

    private Results(Slide slide, List<String> classes) {
        this.slide = slide
        this.classes = classes
        shelf = new Shelf(slide)
    }

    /** Readies an object that has come from the server. */
    static void prepare(Mark mark) {
        if (kindOf(mark) == 'nucleus') return
        mark.metadata[LABEL] = mark.name
        mark.name = null
        Review.lock(mark)
        if (kindOf(mark) in REPLACED_KINDS && mark.classification) mark.metadata.putIfAbsent(Review.GIVEN_CLASS, mark.classification)
        notePlace(mark)
    }

    /** Puts an outcome on the slide as one undo step, and its query in the image's workflow. */
    static Results apply(Slide slide, Outcome outcome) {
        Query query = outcome.query
        def results = new Results(slide, query.classes)
        outcome.drafts.each { Models models, Map draft -> models.keepDraft(slide, draft) }
        if (outcome.overlay != null) {
            outcome.overlay.putOn(slide)
            Choices.change(slide) { Choices choices -> choices.overlay = outcome.overlay.kind }
        }
        if (query.staining.marker && !query.automatic) Choices.change(slide) { Choices choices -> choices.stain = query.staining.arguments() }
        results.writeFigures(outcome)
        if (query.tidy && query.kind == 'ask' && outcome.marks) results.putAsideAnswers(query.area)
        if (outcome.unwanted) results.removeTwins(outcome.unwanted)
        // Outlines by what was taught before are out of date everywhere, not only in the area that is outlined anew.
        if (outcome.overlay == null || query.kind == 'measure') results.merge(outcome.marks, query.group(), query.kind == 'teach' ? Area.whole(slide) : query.area)
        if (!query.automatic) query.record(slide)
        results
    }

    /** Puts `marks` on the slide in one step and without twins, in place of what `group` had in `area`. */
    static Results add(Slide slide, List<Mark> marks, String group, Area area) {
        def results = new Results(slide, [])
        results.merge(marks, group, area)
        results
    }

    /** What the user should know of how it went, or ''. */
    String note() {
        if (unwritten) return "${Outcome.counted(unwritten, 'region')} changed meanwhile, and got no figures. Run it again."
        if (retyped) return "${shown.size() - added} of these were on the image already, and ${retyped} of them changed class."
        int known = shown.size() + covered - added
        known ? "${known} of these ${known == 1 ? 'was' : 'were'} on the image already." : ''
    }

    /** Null for the user's own objects. */
    static String kindOf(Mark mark) { mark.metadata[KIND] }

    /** What to call it in the list, and on the slide while it is selected. */
    static String labelOf(Mark mark) {
        String given = Review.isReclassified(mark) ? null : mark.metadata[LABEL] ?: mark.metadata[PREFIX + 'question']
        mark.name ?: given ?: Review.classOf(mark) ?: mark.classification ?: ''
    }

    /** Whether it was moved, resized or redrawn since the server made it. */
    static boolean isReshaped(Mark mark) {
        Rectangle2D a = placeOf(mark), b = mark.bounds
        double moved = Math.abs(a.minX - b.minX) + Math.abs(a.minY - b.minY) + Math.abs(a.maxX - b.maxX) + Math.abs(a.maxY - b.maxY)
        moved >= 0.5d || Math.abs(areaOf(mark) - mark.area) > 1d + 1e-5d * mark.area
    }

    /** To within what rounding changes. */
    static boolean hasSameOutline(Mark a, Mark b) { overlap(a.bounds, b.bounds) > 0.999d && Math.abs(a.area - b.area) <= 1e-3d * a.area }

    private void writeFigures(Outcome outcome) {
        if (!outcome.figures) return
        // Looked up by id, since Undo replaces every object of the image with a copy.
        for (Mark region : slide.regions()) {
            Map<String, Double> figures = outcome.figures[region.id]
            if (figures == null || !outcome.measured.isOutlineOf(region)) continue
            if (outcome.query.kind == 'measure') {
                // The figures of another model must not stand beside these as if they belonged together.
                region.metadata[COLUMNS]?.tokenize(' ')?.each { region.measure(it, null) }
                region.metadata.putAll([(COLUMNS): figures.keySet().join(' '), (MEASURED_BY): outcome.models()])
            }
            figures.each { column, value -> region.measure(column, value) }
            edited << region
        }
        unwritten = outcome.figures.size() - edited.size()
    }

    /** Earlier questions about the same place stay in the list, but leave the image. */
    private void putAsideAnswers(Area area) {
        shelf.listings().findAll { Groups.isQuestion(it.group) && it.marks.any { Mark mark -> mark.bounds.intersects(area.bounds) } }.each { it.visible = false }
    }

    /** An earlier run may have added these nuclei. Those whose class the user changed stay. */
    private void removeTwins(List<Mark> unwanted) {
        List<Mark> present = shelf.nuclei().findAll { it.classification == it.metadata[Review.GIVEN_CLASS] }
        Map<String, Mark> byId = present.collectEntries { [it.id, it] }
        TreeMap<Double, List<Mark>> byX = new TreeMap<>(present.groupBy { placeOf(it).centerX })
        Set<String> taken = []
        for (Mark mark : unwanted) {
            Mark twin = byId[mark.id] ?: nearest(byX, mark, Groups.NUCLEI, taken)
            if (twin != null && taken.add(twin.id)) removed << twin
        }
    }

    private void merge(List<Mark> marks, String group, Area area) {
        boolean nuclei = [marks, removed].any { it && kindOf(it[0]) == 'nucleus' }
        List<Mark> present = nuclei ? shelf.nuclei() : shelf.results()
        Set<String> gone = removed*.id.toSet()
        present = present.findAll { !gone.contains(it.id) }
        Map<String, Mark> byId = present.collectEntries { [it.id, it] }
        Area reviewed = Area.of(present.findAll { kindOf(it) == 'hit' && Review.isTouched(it) && Groups.of(it).containsKey(group) })
        TreeMap<Double, List<Mark>> byX = new TreeMap<>(present.groupBy { placeOf(it).centerX })
        // A mark whose id is there claims that object first, so that no id is ever used twice.
        Set<String> taken = marks*.id.toSet()
        for (Mark mark : marks) {
            Mark twin = byId[mark.id] ?: nearest(byX, mark, group, taken)
            if (twin != null) taken << twin.id
            Mark kept = twin != null ? chooseBetween(twin, mark, group) : reviewed != null ? beyond(reviewed, mark) : mark
            if (kept == null) covered++
            else shown << kept
            if (kept != null && !kept.is(twin)) fresh << kept
        }
        added = fresh.size()
        for (Mark old : present) {
            if (kindOf(old) in REPLACED_KINDS && !taken.contains(old.id) && !Review.isTouched(old) && Groups.of(old).containsKey(group)) {
                if (!classes || old.classification in classes) withdraw(old, group, area)
            }
        }
        if (marks) shelf.listing(group).showAll()
        if (!nuclei) shelf.change(fresh, removed, edited)
        else if (fresh || removed) slide.change(fresh, removed)
        else if (edited) slide.edited(edited)
    }

    /** What a new hit adds to the `reviewed` ones of its query, or null. Boxes may overlap, so a box is not cut. */
    private Mark beyond(Area reviewed, Mark mark) {
        Mark rest = slide.outside(mark, reviewed)
        if (rest == null || rest.area < LEAST_NEW_SHARE * mark.area) return null
        boolean isBox = mark.area > 0.999d * mark.bounds.width * mark.bounds.height
        isBox || rest.is(mark) ? mark : notePlace(rest)
    }

    /** The one of two twins that stays. It is in the groups of both. */
    private Mark chooseBetween(Mark old, Mark mark, String group) {
        if (kindOf(old) == 'nucleus') return retype(old, mark)
        Map<String, Double> groups = Groups.of(old)
        boolean sameQuery = groups.containsKey(group)
        boolean replaced = sameQuery && !Review.isTouched(old) && isOutdated(old, mark)
        Mark kept = replaced ? mark : old
        if (replaced) removed << old
        if (!sameQuery || replaced && groups.size() > 1) {
            Groups.store(kept, groups + [(group): mark.score])
            edited << kept
        }
        kept
    }

    /** A nucleus keeps what the user measured on it, and takes the new class unless the user changed the old one. Those of 0.2 do not show if so. */
    private Mark retype(Mark old, Mark mark) {
        if (old.classification == mark.classification || old.classification != old.metadata[Review.GIVEN_CLASS]) return old
        old.classification = mark.classification
        old.metadata.remove(FLAGS)
        old.metadata.putAll(mark.metadata)
        mark.measurements.each { column, value -> old.measure(column, value) }
        edited << old
        retyped++
        old
    }

    /** The query has run again in `area`, and did not give `old`. Only its part outside that area still stands. */
    private void withdraw(Mark old, String group, Area area) {
        Mark rest = slide.outside(old, area)
        if (old.is(rest)) return
        if (Groups.leave(old, group)) {
            edited << old
            return
        }
        removed << old
        if (rest != null) fresh << notePlace(rest)
    }

    private static Mark notePlace(Mark mark) {
        Rectangle2D box = mark.bounds
        mark.metadata[PLACE] = String.format(Locale.ROOT, '%.2f,%.2f,%.2f,%.2f', box.minX, box.minY, box.width, box.height)
        mark.metadata[AREA] = String.format(Locale.ROOT, '%.1f', mark.area)
        mark
    }

    private static boolean isOutdated(Mark old, Mark mark) {
        old.classification == mark.classification && labelOf(old) == labelOf(mark) &&
            (kindOf(old) == 'measurements' || ours(old) != ours(mark) || Math.abs(old.score - mark.score) > 1e-3d || Math.abs(old.area - mark.area) > 1d)
    }

    private static Map<String, String> ours(Mark mark) {
        mark.metadata.findAll { it.key.startsWith(PREFIX) && !(it.key in OWN_NOTES) }
    }

    private static Rectangle2D placeOf(Mark mark) {
        List<String> parts = mark.metadata[PLACE]?.tokenize(',')
        if (parts?.size() != 4 || !parts.every { it.isDouble() }) return mark.bounds
        new Rectangle2D.Double(parts[0].toDouble(), parts[1].toDouble(), parts[2].toDouble(), parts[3].toDouble())
    }

    private static double areaOf(Mark mark) { mark.metadata[AREA]?.isDouble() ? mark.metadata[AREA].toDouble() : mark.area }

    /** Ids differ between a path and pixels, between uploads and between wordings, so places are compared too. */
    private static Mark nearest(TreeMap<Double, List<Mark>> byX, Mark mark, String group, Set<String> taken) {
        Rectangle2D box = mark.bounds
        Mark best = null
        double most = 0
        for (List<Mark> column : byX.subMap(box.minX, true, box.maxX, true).values()) {
            for (Mark old : column) {
                double alike = overlap(placeOf(old), box)
                if (alike <= Math.max(most, 0.5d) || kindOf(old) != kindOf(mark) || taken.contains(old.id)) continue
                if (kindOf(old) != 'nucleus') alike = Math.min(alike, Math.min(areaOf(old), mark.area) / Math.max(areaOf(old), mark.area))
                if (alike > most && alike > twinsFrom(old, mark, group)) {
                    most = alike
                    best = old
                }
            }
        }
        best
    }

    /** How much of their bounds and of their area two results of one kind must share to be the same result. */
    private static double twinsFrom(Mark old, Mark mark, String group) {
        String kind = kindOf(mark)
        if (kind == 'nucleus') return 0.5d
        boolean sameQuery = Groups.of(old).containsKey(group)
        boolean sameClass = (old.metadata[Review.GIVEN_CLASS] ?: old.classification) == (mark.metadata[Review.GIVEN_CLASS] ?: mark.classification)
        if (kind == 'hit' && sameQuery && Review.isTouched(old)) return 0.5d
        if (kind == 'hit' && sameClass || kind == 'tissue' && sameClass && sameQuery) return 0.9d
        sameQuery && sameClass ? 0.999d : Double.POSITIVE_INFINITY
    }

    /** Intersection over union. */
    private static double overlap(Rectangle2D a, Rectangle2D b) {
        if (!a.intersects(b)) return 0d
        Rectangle2D both = a.createIntersection(b)
        double shared = both.width * both.height
        shared / (a.width * a.height + b.width * b.height - shared)
    }
}
