package slidequery

import java.nio.channels.FileChannel
import java.nio.channels.OverlappingFileLockException
import java.nio.file.Files
import java.nio.file.Path
import java.nio.file.StandardOpenOption

/** Shows `slidequery --project` that a project is open here. The system lifts the lock when QuPath ends. */
class ProjectLock {
    private FileChannel held

    /** Null holds nothing. */
    void hold(Path projectFile) {
        try {
            held?.close()
            held = null
            if (projectFile == null) return
            Path file = Files.createDirectories(projectFile.resolveSibling('.slidequery')).resolve('open.lock')
            held = FileChannel.open(file, StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE)
            held.tryLock(0, 1, true)
        } catch (IOException | OverlappingFileLockException ignored) {
            // A read-only folder, or a share without locks: writers then warn instead.
        }
    }
}
