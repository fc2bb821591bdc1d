"""Teaching a tissue model, and handing taught models to and from the place where they are kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pathrag.tissue import CURRENT_FEATURES
from pathrag.tissue.teaching.fitting import Assessment, assess, teach_head
from pathrag.tissue.teaching.kinds import shipped_kind_heads
from pathrag.tissue.teaching.model import NeededWeights, TaughtCard, TaughtModel
from plugin_server.api.requests import Scope
from plugin_server.api.results import Result
from plugin_server.api.teach import (
    CellModelFile,
    GetCellModelRequest,
    GetTissueModelRequest,
    PutCellModelRequest,
    PutTissueModelRequest,
    TeachRequest,
    TeachSummary,
    TissueModelFile,
)
from plugin_server.core.jobs import Job, Progress
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError, writing
from plugin_server.models.cells import cell_model_path, cell_shelf, open_cell_file
from plugin_server.models.encoders.catalogue import choose_encoder
from plugin_server.models.nuclei_choice import nuclei_model_of, shipped_part
from plugin_server.models.registry import model_path, open_model_file
from plugin_server.models.shelf import ModelShelf
from plugin_server.models.tissue import TaughtMapper
from plugin_server.operations.teach.cells import teach_cells
from plugin_server.operations.teach.correcting import (
    correction_from,
    correction_lines,
    map_to_correct,
)
from plugin_server.operations.teach.lesson import LessonReader, OpenStudy
from plugin_server.operations.teach.report import (
    class_reports,
    report_lines,
    suggestions,
    unknown_share,
)
from plugin_server.operations.teach.roles import read_roles, roles_line, roles_of

_MOST_REST_CELLS = 2000


class Teacher:
    """The operations on taught models. They take a job, since teaching may open several slides."""

    def __init__(self, settings: Settings, open_study: OpenStudy) -> None:
        self._settings, self._open_study = settings, open_study
        self._shelf = ModelShelf(settings)

    def teach(self, request: TeachRequest, job: Job) -> Result[TeachSummary]:
        """Fit a model and keep it. The features are places for one more example."""
        base = map_to_correct(request)
        if request.cells:
            return teach_cells(request, self._settings, self._open_study, job)
        self._shelf.check(request.name, request.replace)
        stated = read_roles(request.roles)
        encoder = choose_encoder(request.encoder, self._settings, job.trusted)
        if len({bool(slide.scope.marker) for slide in request.slides}) > 1:
            raise RequestError(
                "A model is for H&E or for immunostains.", remedy="Give all or none a {marker}."
            )
        scope = request.slides[0].scope if request.slides else Scope()
        nuclei = shipped_part(nuclei_model_of(scope, self._settings, job.trusted))
        lesson = LessonReader(self._open_study, job, nuclei, encoder, base).read(request.slides)
        roles = roles_of([each.name for each in lesson.classes], stated)
        job.emit(Progress("Fitting"))
        rest, count = (
            np.concatenate([lesson.examples[0].rows[:0], *lesson.rest]),
            len(lesson.classes),
        )
        contrast = rest[:: len(rest) // _MOST_REST_CELLS + 1]
        card = TaughtCard(
            classes=lesson.classes,
            roles=roles,
            features=CURRENT_FEATURES.version,
            nuclei=NeededWeights(name=nuclei.card.name, version=nuclei.card.version),
            corrects=base.card if base else None,
        )
        if encoder:
            source = encoder.address if job.trusted else ""  # a server's paths are its own
            card.encoder = NeededWeights(name=encoder.name, version=encoder.identity, source=source)
        head = teach_head(lesson.examples, contrast, count, partial=base is not None)
        correction = correction_from(lesson, base) if base else None
        model = TaughtModel(
            card, head, shipped_kind_heads(), lesson.projection, correction=correction
        )
        content, unknown = model.to_bytes(), unknown_share(lesson, model)
        if correction:
            # Corrections lie where the map is at its worst, so a score on them would say little.
            assessment, places = Assessment.unscored(count), []
            classes = class_reports(lesson, assessment, roles)
            report = [*correction_lines(lesson, model, correction), roles_line(classes)]
        else:
            assessment = assess(lesson.examples, contrast, count, job.check)
            places = suggestions(lesson, head, rest)
            classes = class_reports(lesson, assessment, roles)
            report = report_lines(lesson, classes, assessment, places, unknown)
        summary = TeachSummary(
            model=self._shelf.keep(content, model.version, request.name, request.replace),
            content=content,
            classes=classes,
            left_out=assessment.left_out,
            unknown_share=unknown,
            report=report,
            coded_notes=lesson.notes,
        )
        return Result(summary, [each.feature() for each in places])

    def put(self, request: PutTissueModelRequest, job: Job) -> Result[TissueModelFile]:
        """Keep a model's file, once it has proved to be one that can be used."""
        with _as_file(request.content) as path:
            mapper = self._opened(path, "the given file", job)
        name = self._shelf.keep(request.content, mapper.version, request.name, request.replace)
        return Result(
            TissueModelFile(model=name, classes=list(mapper.classes), content=request.content)
        )

    def get(self, request: GetTissueModelRequest, job: Job) -> Result[TissueModelFile]:
        """The file of a model that is kept."""
        path = model_path(request.model, self._settings, trusted=False)
        classes = list(self._opened(path, request.model, job).classes)
        return Result(
            TissueModelFile(model=request.model, classes=classes, content=path.read_bytes())
        )

    def put_cells(self, request: PutCellModelRequest) -> Result[CellModelFile]:
        """As `put`, for a cell model."""
        with _as_file(request.content) as path:
            model, card = open_cell_file(path, "the given file")
        shelf = cell_shelf(self._settings)
        name = shelf.keep(request.content, model.version, request.name, request.replace)
        return Result(CellModelFile(model=name, classes=list(card.names), content=request.content))

    def get_cells(self, request: GetCellModelRequest) -> Result[CellModelFile]:
        """As `get`, for a cell model."""
        path = cell_model_path(request.model, self._settings, trusted=False)
        classes = list(open_cell_file(path, request.model)[1].names)
        return Result(
            CellModelFile(model=request.model, classes=classes, content=path.read_bytes())
        )

    def _opened(self, path: Path, name: str, job: Job) -> TaughtMapper:
        mapper = open_model_file(path, name, self._settings, job.trusted)
        if not isinstance(mapper, TaughtMapper):
            raise RequestError("That model was not taught. Give one that `slidequery teach` wrote.")
        return mapper


@contextmanager
def _as_file(content: bytes) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        with writing(path):
            path.write_bytes(content)
        yield path
