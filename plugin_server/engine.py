"""The one core behind gRPC, the command line and the Python client."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from plugin_server.annotations.roi import area_of
from plugin_server.api import operations
from plugin_server.api.operations import Operation
from plugin_server.api.read import ReadRequest, ReadSummary
from plugin_server.api.requests import Request, Scope, SlideRequest
from plugin_server.api.results import Capabilities, IndexedSummary, Result, Summary
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Precision, Settings
from plugin_server.errors import library_errors
from plugin_server.models.nuclei_choice import nuclei_model_names
from plugin_server.models.registry import offered_tissue_models
from plugin_server.models.shelf import ModelShelf
from plugin_server.slides.access import path_under, require_parts_under
from plugin_server.slides.opening import local_path, open_slide
from plugin_server.slides.readers import Readers
from plugin_server.slides.slide import Slide
from plugin_server.slides.uploads import UPLOAD_PREFIX, Uploads
from plugin_server.study.layers import IndexUse
from plugin_server.study.notes import Notes
from plugin_server.study.study import Study
from plugin_server.workers.pool import WorkerPool

if TYPE_CHECKING:
    from plugin_server.operations.teach.operation import Teacher

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)

_ON_A_SLIDE: dict[Operation[Any, Any], str] = {
    operations.DESCRIBE: "slide:describe",
    operations.TILES: "slide:stream_tiles",
    operations.INDEX: "slide:index",
    operations.NUCLEI: "slide:detect_nuclei",
    operations.TISSUE: "tissue.operation:map_tissue",
    operations.OVERLAY: "overlay.operation:draw_overlay",
    operations.EMBED: "teach.embed:embed",
    operations.FIND: "find.operation:find",
    operations.ASK: "ask.operation:ask",
    operations.MEASURE: "measure.operation:measure",
    operations.GRAPH: "ask.cell_graph:build_graph",
}
"""Each is a function of a `Study` and the request. It is imported when it is first needed."""


class Engine:
    """Runs operations, from any number of threads. Untrusted jobs open only what is in `roots`."""

    def __init__(
        self, settings: Settings, roots: Sequence[Path] = (), readers: Readers | None = None
    ) -> None:
        self.settings = settings
        self.roots = [root.resolve() for root in roots]
        self.pool = WorkerPool(settings.device, settings.worker_timeout_s)
        self.slots = threading.BoundedSemaphore(settings.max_requests)
        """One for each request of a server's clients, whichever port it came by."""
        self._readers = readers or Readers()
        self._uploads = Uploads(settings.cache, settings.max_upload_gb * 1e9)
        self._off_slide: dict[Operation[Any, Any], Callable[[Any, Job], Result[Any]]] = {
            operations.CAPABILITIES: self._capabilities,
            operations.READ: self._read,
            operations.BEGIN_UPLOAD: self._uploads.begin,
            operations.PUT_PIECE: self._uploads.put,
            operations.END_UPLOAD: self._uploads.end,
            operations.TEACH: lambda request, job: self._teacher().teach(request, job),
            operations.PUT_TISSUE_MODEL: lambda request, job: self._teacher().put(request, job),
            operations.GET_TISSUE_MODEL: lambda request, job: self._teacher().get(request, job),
            operations.PUT_CELL_MODEL: lambda request, _: self._teacher().put_cells(request),
            operations.GET_CELL_MODEL: lambda request, _: self._teacher().get_cells(request),
        }

    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]:
        with library_errors():
            if operation in self._off_slide:
                return self._off_slide[operation](request, job)
            assert isinstance(request, SlideRequest)
            with self.study(request, job) as study:
                return self.on_slide(operation, study, request)

    @contextmanager
    def study(
        self, request: SlideRequest, job: Job, precision: Precision | None = None
    ) -> Iterator[Study]:
        """Open the slide and the area that `request` names. `precision` overrules the setting."""
        job.check()
        scope = request.scope
        settings = self.settings.model_copy(update={"precision": precision} if precision else None)
        with self._open(request.slide, scope, job) as slide:
            area = area_of(scope, slide.box, slide.plane)
            job.check()
            with closing(
                IndexUse(slide, settings, self.pool, job, bool(scope.marker.strip()))
            ) as use:
                notes = Notes(slide, area)
                yield Study(
                    slide,
                    area,
                    scope,
                    self.settings,
                    self.pool,
                    job,
                    use,
                    notes,
                    tumour_px=area.tumour_px,
                    lines=area.lines,
                )

    def on_slide(self, operation: Operation[Q, S], study: Study, request: Q) -> Result[S]:
        """Run an operation on a slide that is already open."""
        own = getattr(request, "nuclei", None)
        if own and own != study.own_nuclei:
            study = replace(study, own_nuclei=own)
        with library_errors():
            run = resolve_name(f"plugin_server.operations.{_ON_A_SLIDE[operation]}")
            result: Result[S] = run(study, request)
        study.slide.check_unchanged()
        if isinstance(result.summary, IndexedSummary):
            stated = {"precision": study.index_use.used_precision}
            return replace(result, summary=result.summary.model_copy(update=stated))
        return result

    def warm_up(self) -> None:
        """Start the processes, and import the libraries, that the first request would wait for."""
        self.pool.start()
        self._readers.keep_spare()
        for part in "fft", "ndimage", "optimize", "sparse.csgraph", "spatial", "special":
            import_module(f"scipy.{part}")

    def close(self) -> None:
        self.pool.close()
        self._readers.close()

    def _open(self, name: str, scope: Scope, job: Job) -> Slide:
        if name.startswith(UPLOAD_PREFIX):
            return self._uploads.get(name).slide(scope)
        if job.trusted:
            path = local_path(name)
        else:
            path = path_under(self.roots, name)
            require_parts_under(self.roots, path)
        opener = partial(self._readers.open, check=job.check)
        crop, icc = not scope.no_crop, self.settings.icc
        return open_slide(
            path, mpp=scope.mpp, crop=crop, icc=icc, series=scope.series, opener=opener
        )

    def _teacher(self) -> "Teacher":
        from plugin_server.operations.teach.operation import Teacher

        return Teacher(self.settings, self.study)

    def _read(self, request: ReadRequest, job: Job) -> Result[ReadSummary]:
        from plugin_server.operations.reading import read_query

        return read_query(request, self.settings, self.pool, job)

    def _capabilities(self, _request: Request, _job: Job) -> Result[Capabilities]:
        from pathrag.tissue import SHIPPED_MODELS
        from plugin_server.models.language.catalogue import Models
        from plugin_server.operations.find import grounders

        return Result(
            Capabilities(
                version=version("slidequery"),
                grounders=grounders.names(self.settings),
                vlms=Models(self.settings, self.pool).offered(),
                devices=list(self.pool.devices),
                tissue_models=offered_tissue_models(self.settings),
                correctable_models=list(SHIPPED_MODELS),
                cell_models=ModelShelf(self.settings, "cell").names(),
                nuclei_models=nuclei_model_names(self.settings),
                operations=list(operations.BY_RPC),
            )
        )
