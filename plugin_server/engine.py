"""The one core behind gRPC, the command line and the Python client."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from plugin_server.annotations.roi import area_of
from plugin_server.api import operations
from plugin_server.api.operations import Operation
from plugin_server.api.requests import Request, Scope, SlideRequest
from plugin_server.api.results import Capabilities, Result, Summary
from plugin_server.ask.operation import ask
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Settings
from plugin_server.errors import library_errors
from plugin_server.find.operation import find
from plugin_server.models.language.catalogue import Models
from plugin_server.slides.access import path_under, require_parts_under
from plugin_server.slides.opening import local_path, open_slide
from plugin_server.slides.readers import Readers
from plugin_server.slides.slide import Slide
from plugin_server.slides.uploads import UPLOAD_PREFIX, Uploads
from plugin_server.study.operations import describe, detect_nuclei, index, stream_tiles
from plugin_server.study.study import Study
from plugin_server.workers.pool import WorkerPool

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)

_ON_A_SLIDE: dict[Operation[Any, Any], Callable[[Study, Any], Result[Any]]] = {
    operations.DESCRIBE: describe,
    operations.TILES: stream_tiles,
    operations.INDEX: index,
    operations.NUCLEI: detect_nuclei,
    operations.FIND: find,
    operations.ASK: ask,
}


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
            operations.BEGIN_UPLOAD: self._uploads.begin,
            operations.PUT_PIECE: self._uploads.put,
            operations.END_UPLOAD: self._uploads.end,
        }

    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]:
        with library_errors():
            if operation in self._off_slide:
                return self._off_slide[operation](request, job)
            assert isinstance(request, SlideRequest)
            with self.study(request, job) as study:
                return self.on_slide(operation, study, request)

    @contextmanager
    def study(self, request: SlideRequest, job: Job) -> Iterator[Study]:
        """Open the slide and the area that `request` names."""
        job.check()
        scope = request.scope
        with self._open(request.slide, scope, job) as slide:
            study = Study(slide, area_of(scope, slide.box), scope, self.settings, self.pool, job)
            with closing(study):
                yield study

    def on_slide(self, operation: Operation[Q, S], study: Study, request: Q) -> Result[S]:
        """Run an operation on a slide that is already open."""
        with library_errors():
            return _ON_A_SLIDE[operation](study, request)

    def warm_up(self) -> None:
        """Start the processes now that the first request would otherwise wait for."""
        self.pool.start()
        self._readers.keep_spare()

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
        return open_slide(path, mpp=scope.mpp, crop=crop, icc=icc, opener=opener)

    def _capabilities(self, _request: Request, _job: Job) -> Result[Capabilities]:
        return Result(
            Capabilities(
                version=version("slidequery"),
                grounders=["cells", "pknet"],
                vlms=Models(self.settings, self.pool).offered(),
                devices=list(self.pool.devices),
            )
        )
