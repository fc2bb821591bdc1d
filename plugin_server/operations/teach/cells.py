"""Teaching a cell model."""

from functools import partial

from pathrag.nuclei.teaching.fitting import fit_cells
from pathrag.nuclei.teaching.model import CellCard, CellModel
from pathrag.tissue import CURRENT_FEATURES
from plugin_server.api.requests import Scope
from plugin_server.api.results import Result
from plugin_server.api.teach import TeachRequest, TeachSummary
from plugin_server.core.jobs import Job, Progress
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError
from plugin_server.models.cells import cell_shelf
from plugin_server.models.nuclei_choice import nuclei_model_of
from plugin_server.operations.teach.cell_classes import cell_classes
from plugin_server.operations.teach.cell_lesson import CellLessonReader
from plugin_server.operations.teach.cell_report import CellReport
from plugin_server.operations.teach.lesson import OpenStudy
from plugin_server.operations.teach.roles import read_roles


def teach_cells(
    request: TeachRequest, settings: Settings, open_study: OpenStudy, job: Job
) -> Result[TeachSummary]:
    """Fit a cell model and keep it. The features are nuclei to label next."""
    shelf = cell_shelf(settings)
    shelf.check(request.name, request.replace)
    if request.encoder:
        raise RequestError("A cell model reads no image encoder.", remedy="Leave out {encoder}.")
    if any(slide.scope.cell_model for slide in request.slides):
        raise RequestError(
            "Teaching starts from the shipped types, and not from another cell model.",
            remedy="Leave out {cell_model}, and give the earlier examples with the new ones.",
        )
    scopes = [slide.scope for slide in request.slides] or [Scope()]
    network, *others = {nuclei_model_of(scope, settings, job.trusted).card for scope in scopes}
    if others:
        raise RequestError(
            "The slides name different nuclei models.",
            remedy="Give all the same {nuclei_model}, and all or none a {marker}.",
        )
    classes_of = partial(cell_classes, shipped=network.classes, roles=read_roles(request.roles))
    lesson = CellLessonReader(open_study, job).read(request.slides, classes_of)
    if scopes[0].marker and len(set(lesson.examples.labels)) < 2:
        raise RequestError(
            "On an immunostain a model knows only the classes that it is shown, and it has one.",
            remedy="Add examples of the other cells, such as Stroma and Immune cells.",
            code="one_class",
        )
    job.emit(Progress("Fitting"))
    fitted = fit_cells(
        lesson.examples, lesson.sample, lesson.typed, lesson.classes.families, job.check
    )
    report = CellReport(lesson, fitted, network)
    card = CellCard(
        classes=[
            each.model_copy(update={"unlearned": failed})
            for each, failed in zip(lesson.classes.classes, report.unlearned, strict=True)
        ],
        nuclei_model=network.name,
        nuclei_version=network.version,
        features=CURRENT_FEATURES.version,
    )
    model = CellModel(card, fitted.classifier)
    content, scored = model.to_bytes(), any(each.score is not None for each in report.classes)
    summary = TeachSummary(
        model=shelf.keep(content, model.version, request.name, request.replace),
        content=content,
        classes=report.classes,
        left_out=("slides" if fitted.by_slide else "annotations") if scored else "",
        unknown_share=report.unknown_share,
        report=report.lines(),
        coded_notes=lesson.notes,
    )
    return Result(summary, [each.feature() for each in report.suggestions])
