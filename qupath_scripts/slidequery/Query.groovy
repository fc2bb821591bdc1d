package slidequery

/** A question for the server about a part of a slide. */
class Query {
    static final Map<String, String> METHODS = [find: 'Find', ask: 'Ask', nuclei: 'DetectNuclei']

    /** A key of METHODS. */
    String kind
    String text = ''
    Area area
    boolean assumeHe
    /** Further fields of the request, such as `top`. */
    Map options = [:]

    Map request(Map target, boolean provisional) {
        Map request = options + [slide: target.slide, scope: target.scope + area.scope() + [assumeHe: assumeHe]]
        if (kind == 'find') request += [expression: text.strip(), provisional: provisional]
        if (kind == 'ask') request.question = text.strip()
        request
    }
}
