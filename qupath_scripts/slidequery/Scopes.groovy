package slidequery

/** The words by which a script names regions, as in `scope=class:Tumor`. */
class Scopes {
    static final String CHOICES = 'annotations, selected, cores, class:NAME or ids:ID,ID'

    /** The regions that `scope` names, or null if it is none of CHOICES. */
    static List<Mark> regionsOf(String scope, Slide slide) {
        String rest = scope.dropWhile { it != ':' }.drop(1).strip()
        if (scope == 'selected') return slide.selected()
        if (scope == 'cores') return slide.regions().findAll { it.core }
        if (scope == 'annotations') return slide.regions().findAll { !it.core && !Results.kindOf(it) }
        if (scope.startsWith('class:')) return regionsOf('annotations', slide).findAll { it.classification?.equalsIgnoreCase(rest) }
        if (!scope.startsWith('ids:')) return null
        Map<String, Mark> byId = slide.regions().collectEntries { [it.id, it] }
        rest.tokenize(', ').findResults { byId[it] }
    }

    /** A scope that names `regions`. Where one fits, it is one that means something on other images too. */
    static String nameOf(List<Mark> regions, Slide slide) {
        Set<String> ids = regions*.id.toSet()
        List<String> general = ['cores', "class:${regions[0].classification}".toString(), 'annotations']
        general.find { regionsOf(it, slide)*.id.toSet() == ids } ?: "ids:${regions*.id.join(',')}"
    }
}
