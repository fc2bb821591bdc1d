package slidequery

import java.nio.file.Files
import java.nio.file.Path
import java.nio.file.StandardCopyOption

/**
 * Tissue models by name. `NAME` is on the server, for the whole lab. `project:NAME` is a file in the
 * project, and `PATH.safetensors` any file on this computer. `draft:...` was taught and not saved.
 */
class TissueModels {
    static final String IN_PROJECT = 'project:'
    static final String DRAFT = 'draft:'
    private static final String ENDING = '.safetensors'

    /** The names of the models that are kept in the project of `slide`. */
    static List<String> inProject(Slide slide) {
        List<String> files = slide?.projectFolder == null ? [] : folderOf(slide).toFile().list() as List ?: []
        files.findAll { it.endsWith(ENDING) && !it.startsWith('.') }.sort().collect { IN_PROJECT + it.dropRight(ENDING.length()) }
    }

    /** What a request gives for the model `name`. A file is handed to the server first. */
    static String resolve(Client client, Slide slide, String name, Job job) {
        if (!name.startsWith(IN_PROJECT) && !name.endsWith(ENDING)) return name
        Path file = name.startsWith(IN_PROJECT) ? fileOf(slide, name) : new File(name).toPath()
        if (!Files.isRegularFile(file) || !Files.isReadable(file)) {
            throw new Failure("Cannot read the model ${file}. The models in the project are: ${inProject(slide).join(', ') ?: 'none'}.")
        }
        client.call('PutTissueModel', [content: Files.readAllBytes(file).encodeBase64().toString()], job).model
    }

    /** The same for a model of cell types, which is on the server or in a file. */
    static String resolveCells(Client client, String name, Job job) {
        if (!name.endsWith(ENDING)) return name
        def file = new File(name)
        if (!file.isFile() || !file.canRead()) throw new Failure("Cannot read the cell model ${file}. Give its whole path, or its name on the server.")
        client.call('PutCellModel', [content: file.bytes.encodeBase64().toString()], job).model
    }

    /** Keeps `content`, a model's file in Base64, as `name`. Returns what to tell the user. */
    static String save(Client client, Slide slide, String name, String content, boolean replace, Job job) {
        if (!name.startsWith(IN_PROJECT)) {
            client.call('PutTissueModel', [content: content, name: name, replace: replace], job)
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

    private static Path folderOf(Slide slide) { slide.projectFolder.resolve('classifiers').resolve('slidequery') }

    private static Path fileOf(Slide slide, String name) {
        if (slide?.projectFolder == null) throw new Failure('No image of a project is open. Open one, or keep the model on the server.')
        String stem = (name - IN_PROJECT).strip()
        if (!(stem ==~ /[^.\\\/:*?"<>|\p{Cc}][^\\\/:*?"<>|\p{Cc}]{0,79}/)) {
            throw new Failure("\"${stem}\" cannot be the name of a file. Use up to 80 letters, digits, spaces and hyphens.")
        }
        folderOf(slide).resolve(stem + ENDING)
    }
}
