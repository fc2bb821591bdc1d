package slidequery

import java.nio.file.Files
import java.nio.file.Path
import java.nio.file.StandardCopyOption

/**
 * Models of tissue, or of cell types, by name. `NAME` is on the server, for the whole lab. `project:NAME` is a
 * file in the project, and `PATH.safetensors` any file on this computer. `draft:...` was taught and not saved.
 */
class Models {
    static final Models TISSUE = new Models('tissue', 'PutTissueModel', '')
    static final Models CELLS = new Models('cell', 'PutCellModel', 'cells')
    /** The server's name for its own tissue map. */
    static final String BUILT_IN = 'default'
    static final String IN_PROJECT = 'project:'
    static final String DRAFT = 'draft:'
    private static final int FORMAT_VERSION = 1
    private static final String ENDING = '.safetensors'

    final String kind, put, subfolder

    private Models(String kind, String put, String subfolder) {
        this.kind = kind
        this.put = put
        this.subfolder = subfolder
    }

    /** The names of the models that are kept in the project of `slide`. */
    List<String> inProject(Slide slide) {
        List<String> files = slide?.projectFolder == null ? [] : folderOf(slide).toFile().list() as List ?: []
        files.findAll { it.endsWith(ENDING) && !it.startsWith('.') }.sort().collect { IN_PROJECT + it.dropRight(ENDING.length()) }
    }

    /** The `model` (a name) and the `content` of the draft that was last used on `slide`, or null. The server forgets drafts. */
    Map draftOn(Slide slide) {
        String text = slide?.recall("draft.${kind}")
        text == null ? null : Json.readStored(text, FORMAT_VERSION).subMap(['model', 'content'])
    }

    void keepDraft(Slide slide, Map draft) { slide.remember("draft.${kind}", Json.write([format_version: FORMAT_VERSION] + draft.subMap(['model', 'content']))) }

    /** What a request gives for the model `name`. A file, or the `draft` of that name, is handed to the server first. */
    String resolve(Client client, Slide slide, String name, Map draft, Job job) {
        if (name == draft?.model) return client.call(put, [content: draft.content], job).model
        if (!name.startsWith(IN_PROJECT) && !name.endsWith(ENDING)) return name
        Path file = name.startsWith(IN_PROJECT) ? fileOf(slide, name) : new File(name).toPath()
        if (!Files.isRegularFile(file) || !Files.isReadable(file)) {
            throw new Failure("Cannot read the ${kind} model ${file}. The ${kind} models in the project are: ${inProject(slide).join(', ') ?: 'none'}.")
        }
        client.call(put, [content: Files.readAllBytes(file).encodeBase64().toString()], job).model
    }

    /** Keeps `content`, a model's file in Base64, as `name`. Returns what to tell the user. */
    String save(Client client, Slide slide, String name, String content, boolean replace, Job job) {
        if (!name.startsWith(IN_PROJECT)) {
            client.call(put, [content: content, name: name, replace: replace], job)
            return "Saved \"${name}\" on the server, for everyone who uses it."
        }
        Path file = fileOf(slide, name), partial = file.resolveSibling(".${UUID.randomUUID()}.partial")
        if (Files.exists(file) && !replace) {
            throw new Failure("The project has a model \"${name - IN_PROJECT}\" already.", 'client', 'Choose another name, or overwrite it with {replace}.')
        }
        try {
            Files.createDirectories(file.parent)
            Files.move(Files.write(partial, content.decodeBase64()), file, StandardCopyOption.REPLACE_EXISTING, StandardCopyOption.ATOMIC_MOVE)
        } catch (IOException error) {
            partial.toFile().delete()
            throw new Failure("Cannot write ${file} (${error.class.simpleName}). Free some space, or save the model for the lab.")
        }
        "Saved \"${name - IN_PROJECT}\" in the project, as ${file}"
    }

    private Path folderOf(Slide slide) { slide.projectFolder.resolve('classifiers').resolve('slidequery').resolve(subfolder) }

    private Path fileOf(Slide slide, String name) {
        if (slide?.projectFolder == null) throw new Failure('No image of a project is open. Open one, or keep the model on the server.')
        String stem = (name - IN_PROJECT).strip()
        if (!(stem ==~ /[^.\\\/:*?"<>|\p{Cc}][^\\\/:*?"<>|\p{Cc}]{0,79}/)) {
            throw new Failure("\"${stem}\" cannot be the name of a file. Use up to 80 letters, digits, spaces and hyphens.")
        }
        folderOf(slide).resolve(stem + ENDING)
    }
}
