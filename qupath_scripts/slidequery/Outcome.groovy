package slidequery

/** What the server returned for a query. */
class Outcome {
    String kind
    /** The stream's last message. JSON leaves out what is zero or empty. */
    Map summary
    /** Boxes, best first; an answer, then its patches; or nuclei. */
    List<Mark> marks
    /** How the slide reached the server. */
    String route

    String headline() {
        if (kind == 'ask') {
            if (summary.failures) return 'A model failed, so this answer is incomplete'
            if (summary.basis == 'measurement') return 'Answered from measurements'
            if (summary.basis != 'model') return 'No answer: only what was measured'
            return "Answered by ${summary.model ?: summary.reasoner}${summary.generalPurpose ? ', which is not a pathology model' : ''}"
        }
        if (kind == 'nuclei') {
            return marks ? String.format(Locale.ROOT, '%,d nuclei in %.2f mm² of tissue', marks.size(), summary.areaMm2 ?: 0d) : 'No nuclei found'
        }
        "${[0: 'Nothing found', 1: '1 region'][marks.size()] ?: "${marks.size()} regions"} for \"${summary.expression}\""
    }

    /** What the reader must not miss, or ''. */
    String warning() {
        if (summary.unused) return "Not understood or not measurable, so not used: ${summary.unused.join(', ')}"
        (summary.failures ?: []).join('\n')
    }

    /** Plain text, which may hold what a model wrote. */
    String details() {
        List lines = []
        if (kind == 'ask') {
            lines << summary.answer << ''
            lines << "Model: ${[summary.model, summary.reasoner].findAll().unique().join(', ') ?: 'none'}."
        } else {
            if (summary.understood) lines << "Searched for: ${summary.understood.join('; or ')}."
            summary.counts?.sort()?.each { name, count -> lines << String.format(Locale.ROOT, '%s: %,.0f', name, count) }
            lines += summary.notes ?: []
            lines << "Model: ${summary.model}${summary.grounder ? " (${summary.grounder})" : ''}."
        }
        (lines << route).join('\n')
    }

    String report() { [headline(), warning(), details()].findAll().join('\n') }
}
