package slidequery

/** What the user has chosen for one image. It is saved with the image, so that the window is as it was left. */
class Choices {
    static final int FORMAT_VERSION = 1
    static final String KEY = 'choices'
    private static final List<String> STORED = [
        'model', 'cellModel', 'assumeHe', 'assumeTumour', 'confirmMpp', 'overlay', 'hidden', 'opacity', 'follow', 'corrects', 'tab', 'group', 'viewport', 'stain',
        'tissueRoles', 'cellRoles',
    ]

    String model = '', cellModel = ''
    boolean assumeHe, assumeTumour, confirmMpp
    /** As Staining.arguments gives them. */
    Map<String, String> stain = [:]
    /** The kind of Overlay that is shown, or ''. */
    String overlay = 'map'
    /** By kind of Overlay: the classes that are not drawn, and the opacity. */
    Map<String, List<String>> hidden = [:]
    Map<String, Double> opacity = [:]
    /** Whether the overlay grows as the view moves. */
    boolean follow = true
    /** The built-in map that the Teach tab corrects, or ''. */
    String corrects = Models.BUILT_IN
    /** By taught class, a role in place of what its name says. */
    Map<String, String> tissueRoles = [:], cellRoles = [:]
    /** The tab of the window, and the query whose results it lists. */
    String tab = '', group = ''
    /** The x and y of the view's centre, and its downsample. Empty if not known. */
    List<Double> viewport = []

    static Choices of(Slide slide) {
        new Choices(Json.readStored(slide.recall(KEY) ?: '{}', FORMAT_VERSION).subMap(STORED))
    }

    /** Has `edit` change the choices of `slide`. */
    static void change(Slide slide, Closure edit) {
        Choices choices = of(slide)
        String before = choices.text()
        edit.call(choices)
        if (choices.text() != before) slide.remember(KEY, choices.text())
    }

    Map<String, String> rolesOf(boolean cells) { cells ? cellRoles : tissueRoles }

    /** With '' the class's name gives its role again. */
    void giveRole(boolean cells, String name, String role) {
        if (role) rolesOf(cells).put(name, role)
        else rolesOf(cells).remove(name)
    }

    double opacityOf(String kind) { opacity.getOrDefault(kind, kind == 'nuclei' ? 1d : 0.45d) }

    String text() { Json.write([format_version: FORMAT_VERSION] + STORED.collectEntries { [it, this[it]] }) }
}
