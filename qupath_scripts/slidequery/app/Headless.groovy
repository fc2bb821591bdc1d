package slidequery.app

import qupath.lib.gui.QuPathGUI
import qupath.lib.scripting.QP
import slidequery.Batch
import slidequery.Failure

/** What find.groovy and the other headless scripts do, and the steps that we add to an image's workflow. */
class Headless {
    static void run(String kind, Script script, List<String> defaults) {
        try {
            List<String> arguments = defaults + (script.getProperty('args') as List ?: [])
            new QuPathSlide(QP.currentImageData, QP.project).withCloseable { slide ->
                Batch.run(kind, arguments, slide) { script.println(it) }
            }
        } catch (Failure failure) {
            if (QuPathGUI.instance != null) throw failure
            // Thrown, it would be logged as a stack trace, and a project's run would end with status 0.
            System.err.println("Error: ${Batch.printable(failure.message)}")
            Runtime.runtime.addShutdownHook(new Thread({ Runtime.runtime.halt(1) }))
        }
    }
}
