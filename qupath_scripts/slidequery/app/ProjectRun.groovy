package slidequery.app

import javafx.scene.control.ButtonType
import javafx.scene.control.CheckBox
import javafx.scene.control.ComboBox
import javafx.scene.control.Label
import javafx.scene.layout.VBox
import qupath.fx.dialogs.Dialogs
import qupath.lib.images.ImageData
import qupath.lib.projects.ProjectImageEntry
import slidequery.Area
import slidequery.Choices
import slidequery.Failure
import slidequery.Outcome
import slidequery.Query
import slidequery.Scopes

/** One query on each image of the project in turn. An image that fails does not stop the others. */
class ProjectRun {
    private static final Map<String, String> SCOPES = ['The whole slide': 'slide', 'Each of your annotations': 'annotations', 'Each TMA core': 'cores']

    final Viewers viewers
    final Runner runner
    final Query query
    /** Gets a headline, a warning and the details, after each image. */
    final Closure report
    final List<ProjectImageEntry> entries
    final List<String> lines = []
    String scope
    boolean assumeTumour
    int done, failed

    ProjectRun(Viewers viewers, Runner runner, Query query, Closure report) {
        this.viewers = viewers
        this.runner = runner
        this.query = query
        this.report = report
        if (viewers.gui.project == null || viewers.gui.readOnly) throw new Failure('No project that can be changed is open. Open one first.')
        entries = viewers.gui.project.imageList.toList()
    }

    /** Asks where to work on each image, and starts unless the user thinks better of it. */
    void offer() {
        Map<String, String> scopes = SCOPES + viewers.gui.availablePathClasses.findAll { it.name }.collectEntries { ["Your annotations of the class ${it}".toString(), "class:${it}".toString()] }
        def where = new ComboBox<String>(id: 'where').tap { it.items.setAll(scopes.keySet()) }
        where.selectionModel.select(query.kind in ['measure', 'ask'] ? 1 : 0)
        def tumour = Controls.collapsible(new CheckBox(text: 'All epithelium is tumour, on every image', visible: query.kind in Query.ABOUT_TUMOUR))
        def content = new VBox(10d,
            new Label(text: "${Query.TITLES[query.kind]}${query.text ? " \"${query.text.strip()}\"" : ''} on ${Outcome.counted(entries.size(), 'image')}${query.staining.marker ? " of ${query.staining.marker}" : ''}, in:", mnemonicParsing: false), where, tumour,
            new Label('Results are saved with the images that are not open.\nUndo cannot take them back.'))
        if (Dialogs.builder().title('Run for project').content(content).buttons(ButtonType.OK, ButtonType.CANCEL).showAndWait().orElse(null) != ButtonType.OK) return
        scope = scopes[where.value]
        assumeTumour = tumour.selected
        next()
    }

    void next() {
        while (lines.size() < entries.size()) {
            ProjectImageEntry entry = entries[lines.size()]
            try {
                if (begin(entry)) return
                lines << "${entry.imageName}: no such annotations".toString()
            } catch (Exception error) {
                fail(entry, error instanceof IOException ? "QuPath cannot read it (${error.message})." : Failure.explain(error))
            }
        }
        say("Done on ${done} of ${Outcome.counted(entries.size(), 'image')}")
    }

    /** Returns whether there is anything to work on. */
    boolean begin(ProjectImageEntry entry) {
        ImageData data = viewers.gui.allViewers*.imageData.find { it != null && viewers.gui.project.getEntry(it) == entry } ?: entry.readImageData()
        def slide = new QuPathSlide(data, viewers.gui.project), run = new Run(viewers, slide)
        Area area = scope == 'slide' ? Area.whole(slide) : Area.of(Scopes.regionsOf(scope, slide))
        if (area == null) return false
        Query here = query.elsewhere(area)
        Choices.of(slide).with { Choices own ->
            if (own.stain.marker && own.stain.marker != query.staining.marker) throw new Failure("It is stained for ${own.stain.marker}.")
            here.assumeHe = own.assumeHe
            here.confirmMpp = own.confirmMpp
            here.assumeTumour = query.kind in Query.ABOUT_TUMOUR && (own.assumeTumour || this.assumeTumour)
        }
        run.prefix = "${lines.size() + 1}/${entries.size()} "
        runner.start(run, here, { Outcome outcome, marks, note ->
            done++
            lines << ["${entry.imageName}: ${outcome.headline()}.", outcome.warning('Run it on that image to see why.')].findAll().join(' ')
            next()
        }, { Throwable error ->
            if (error instanceof Failure && error.code == 'canceled') return say("Cancelled after ${Outcome.counted(lines.size(), 'image')}")
            fail(entry, Failure.explain(error))
            next()
        })
        say('Running for the project')
        true
    }

    void fail(ProjectImageEntry entry, String reason) {
        failed++
        lines << "${entry.imageName}: FAILED. ${reason}".toString()
    }

    void say(String head) { report.call(head, failed ? "${Outcome.counted(failed, 'image')} failed. The reasons are below." : '', lines.join('\n')) }
}
