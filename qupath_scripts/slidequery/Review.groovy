package slidequery

import groovy.transform.CompileStatic

/** What the user has made of a result: accepted, rejected, corrected, or nothing yet. */
@CompileStatic
class Review {
    /** accepted or rejected. */
    static final String VERDICT = 'slidequery.review'
    /** The class that a result was given, which it gets back when it is accepted after all. */
    static final String GIVEN_CLASS = 'slidequery.class'
    static final String REJECTED = 'Rejected'
    /** Marks a lock as ours. QuPath's tables leave out keys that begin like this. */
    private static final String OUR_LOCK = '_slidequery.locked'
    /** The classes that say nothing of what a region holds. */
    private static final List<String> VAGUE = [REJECTED, 'Match']
    private static final int REJECTED_RGB = 0x909090

    /**
     * Accepts or rejects those of `marks` that were found, mapped or drawn by the user. Returns how many were.
     * A drawing without a name or a class is taken for something that the query of `sibling`, a result of Find, missed.
     */
    static int judge(Slide slide, Collection<Mark> marks, boolean accepted, Mark sibling = null) {
        List<Mark> judged = marks.findAll { canJudge(it) }.toList()
        List<Mark> blank = judged.findAll { !Results.kindOf(it) && !it.name && !it.classification }
        if (blank && sibling == null) {
            throw new Failure('Nothing says what the region that you drew shows. Give it a class or a name, or choose the search that missed it in the list of queries.')
        }
        for (Mark mark : blank) {
            mark.classification = classOf(sibling) ?: 'Match'
            mark.metadata.putAll(sibling.metadata.subMap([Results.EXPRESSION]))
        }
        for (Mark mark : judged) {
            String meant = classOf(mark) ?: (mark.classification == REJECTED ? mark.metadata[GIVEN_CLASS] : mark.classification)
            if (!accepted) mark.metadata[GIVEN_CLASS] = meant ?: ''
            mark.classification = accepted ? meant : REJECTED
            mark.metadata[VERDICT] = accepted ? 'accepted' : 'rejected'
            if (Results.kindOf(mark) && !mark.locked) lock(mark)
            mark.paint(accepted ? null : (Integer) REJECTED_RGB)
        }
        if (judged) slide.edited(judged)
        judged.size()
    }

    /** QuPath's brush would reshape and reclassify a result, where the user means to draw on top of it. */
    static void lock(Mark mark) {
        mark.locked = true
        mark.metadata[OUR_LOCK] = 'true'
    }

    /** Lets the user reshape the results among `marks`. Returns how many there were. */
    static int unlock(Slide slide, Collection<Mark> marks) {
        List<Mark> results = marks.findAll { Results.kindOf(it) && !it.core }.toList()
        for (Mark mark : results) {
            mark.locked = false
            mark.metadata.remove(OUR_LOCK)
        }
        if (results) slide.edited(results)
        results.size()
    }

    /** A place where Teach asks for an example says nothing until the user has given it a class. */
    static boolean canJudge(Mark mark) {
        String kind = Results.kindOf(mark)
        !mark.core && (kind in [null, 'hit', 'tissue'] || kind == 'suggestion' && isReclassified(mark))
    }

    /** 'accepted', 'rejected', 'corrected' (its outline or its class was changed, with no verdict) or null. */
    static String verdictOf(Mark mark) {
        String verdict = mark.metadata[VERDICT]
        if (mark.classification == REJECTED) return 'rejected'
        if (verdict == 'rejected' || !verdict && isReclassified(mark)) return 'corrected'
        verdict ?: (Results.isReshaped(mark) ? 'corrected' : null)
    }

    /** Whether the user has worked on it, so that no query may change it. A lock of ours does not count, and 0.2 locked all maps. */
    static boolean isTouched(Mark mark) {
        mark.locked && !mark.metadata[OUR_LOCK] && !(Results.kindOf(mark) in ['tissue', 'suggestion']) || verdictOf(mark) != null || isRenamed(mark)
    }

    /** The class that `mark` is an example of (or, if rejected, a counter-example of), or null. */
    static String classOf(Mark mark) {
        String name = mark.classification in VAGUE ? mark.metadata[GIVEN_CLASS] : mark.classification
        name && !(name in VAGUE) ? name : null
    }

    /** What can be learned from: the user's own regions, and the results that the user has judged or corrected. */
    static List<Mark> examples(Slide slide) { slide.regions().findAll { canJudge(it) && (!Results.kindOf(it) || verdictOf(it)) } }

    /** Whether the user gave a result another class than it came with. */
    static boolean isReclassified(Mark mark) {
        String given = mark.metadata[GIVEN_CLASS]
        given && mark.classification != given && !(mark.classification in VAGUE)
    }

    private static boolean isRenamed(Mark mark) { mark.name && mark.metadata.containsKey(Results.LABEL) }
}
