package slidequery

import com.google.gson.JsonParseException
import java.nio.file.Files
import java.nio.file.Path

/** What the Settings dialog holds. It is kept in ~/QuPath/slidequery.json, for all versions of QuPath. */
class Settings {
    static final int FORMAT_VERSION = 1
    static final int DEFAULT_PORT = 50052
    static final List<String> TRANSFERS = ['auto', 'path', 'pixels']
    private static final List<String> STORED = ['server', 'token', 'paths', 'transfer', 'otherStartupScript']

    String server = "localhost:${DEFAULT_PORT}"
    String token = ''
    /** Lines of `FOLDER HERE => FOLDER ON THE SERVER`. */
    String paths = ''
    String transfer = 'auto'
    /** QuPath runs one startup script. This is the one whose place ours took. */
    String otherStartupScript = ''

    static Path file() { Path.of(System.getProperty('user.home'), 'QuPath', 'slidequery.json') }

    static Settings load() {
        def settings = new Settings()
        if (!Files.exists(file())) return settings
        Map stored
        try {
            stored = Json.read(decode(Files.readAllBytes(file()))) ?: [:]
        } catch (IOException | JsonParseException ignored) {
            throw new Failure("Cannot read ${file()}. Delete it, and enter the settings again.")
        }
        if (stored.format_version instanceof Number && stored.format_version > FORMAT_VERSION) {
            throw new Failure("${file()} is from a newer slidequery. Install its scripts, or delete the file.")
        }
        STORED.findAll { stored[it] != null }.each { settings[it] = stored[it].toString() }
        settings
    }

    void save() {
        check()
        Json.save([format_version: FORMAT_VERSION] + STORED.collectEntries { [it, this[it]] }, file(), true)
    }

    void check() {
        url()
        mappings()
        if (!(transfer in TRANSFERS)) {
            throw new Failure("transfer=${transfer} is not known. Give ${TRANSFERS.join(', ')}.")
        }
        if (!(token.strip() ==~ /[ -~]*/)) {
            throw new Failure('The token has a character that cannot be sent. Paste it again.')
        }
    }

    /** The server's address, however it was typed, as `SCHEME://HOST[:PORT][/PREFIX]`. */
    String url() {
        String typed = server.replaceAll(/[\s\p{Z}\p{Cf}"']/, '')
        def parts = typed =~ '(?i)(?:(https?)://)?(\\[[0-9a-f:.]+\\]|[a-z0-9][a-z0-9.-]*)(?::(\\d{1,5}))?((?:/[\\w.~-]+)*)/*'
        if (!parts.matches() || parts.group(3) && !(parts.group(3).toInteger() in 1..65535)) {
            throw new Failure("\"${server.strip()}\" is not a server's address. Give one such as pathserver:${DEFAULT_PORT} or https://pathserver.example.org.")
        }
        String scheme = parts.group(1)?.toLowerCase(Locale.ROOT) ?: 'http'
        String port = parts.group(3) ?: (scheme == 'http' && !parts.group(4) ? DEFAULT_PORT : '')
        "${scheme}://${parts.group(2).toLowerCase(Locale.ROOT)}${port ? ':' + port : ''}${parts.group(4)}"
    }

    /** What the server calls the file `local`. The longest folder that matches counts. */
    String serverPath(String local) {
        String path = slashed(local)
        boolean windows = path ==~ '(?s)([A-Za-z]:|/)/.*'
        def match = mappings()
            .findAll { path.regionMatches(windows, 0, it[0] + '/', 0, it[0].length() + 1) }
            .max { it[0].length() }
        match ? match[1] + path.substring(match[0].length()) : path
    }

    private List<List<String>> mappings() {
        paths.readLines().findAll { !it.isBlank() }.collect { line ->
            def sides = line.split('=>', -1).collect { it.strip().replaceAll(/^"|"$/, '') }
            if (sides.size() != 2 || sides.any { !it }) {
                throw new Failure("\"${line.strip()}\" is not a path mapping. Write FOLDER HERE => FOLDER ON THE SERVER.")
            }
            sides.collect { slashed(it).replaceAll('/+$', '') }
        }
    }

    /** However an editor saved it. */
    private static String decode(byte[] bytes) {
        if (bytes.length > 1 && bytes[0] + bytes[1] == -3) return new String(bytes, 'UTF-16')  // FF FE or FE FF
        String text = new String(bytes, bytes.length > 1 && bytes[1] == 0 ? 'UTF-16LE' : 'UTF-8')
        text.contains('\uFFFD') ? new String(bytes, 'windows-1252') : text.replace('\uFEFF', '')
    }

    private static String slashed(String path) { path.replace('\\', '/') }
}
