package slidequery.app

import qupath.lib.gui.QuPathGUI
import qupath.lib.scripting.QP
import slidequery.Batch
import slidequery.Failure

/** What find.groovy, ask.groovy and nuclei.groovy do. */
class Headless {
    static void run(String kind, Script script, List<String> defaults) {
        try {
            def slide = new QuPathSlide(QP.currentImageData)
            List<String> arguments = defaults + (script.getProperty('args') as List ?: [])
            Batch.run(kind, arguments, slide, { slide.areaOf(annotations(slide, it)) }) { script.println(it) }
        } catch (Failure failure) {
            if (QuPathGUI.instance != null) throw failure
            // Thrown, it would be logged as a stack trace, and a project's run would end with status 0.
            System.err.println("Error: ${Batch.printable(failure.message)}")
            Runtime.runtime.addShutdownHook(new Thread({ Runtime.runtime.halt(1) }))
        }
    }

    private static Collection annotations(QuPathSlide slide, String scope) {
        def hierarchy = slide.data.hierarchy
        if (scope == 'selected') return hierarchy.selectionModel.selectedObjects
        def own = hierarchy.annotationObjects.findAll { !QuPathMark.isOurs(it) }
        scope == 'annotations' ? own : own.findAll { it.pathClass?.toString()?.equalsIgnoreCase((scope - 'class:').strip()) }
    }
}
