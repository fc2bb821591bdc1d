"""The one core behind gRPC, the command line and the Python client."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from plugin_server import operations
from plugin_server.access import path_under, require_parts_under
from plugin_server.answers.ask import ask
from plugin_server.errors import library_errors
from plugin_server.jobs import Job
from plugin_server.models.catalogue import Models
from plugin_server.operations import Operation
from plugin_server.requests import Request, Scope, SlideRequest
from plugin_server.results import Capabilities, Result, Summary
from plugin_server.scans.service import Scans
from plugin_server.search.find import find
from plugin_server.settings import Settings
from plugin_server.slides.opening import local_path, open_slide
from plugin_server.slides.readers import Readers
from plugin_server.slides.slide import Slide
from plugin_server.subject import Subject
from plugin_server.survey import describe, detect_nuclei, index, stream_tiles
from plugin_server.uploads.store import UPLOAD_PREFIX, Uploads
from plugin_server.workers.pool import WorkerPool

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)

_ON_A_SLIDE: dict[Operation[Any, Any], Callable[[Subject, Any], Result[Any]]] = {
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
        self.scans = Scans(self)
        self._others: dict[Operation[Any, Any], Callable[[Any, Job], Result[Any]]] = {
            operations.CAPABILITIES: self._capabilities,
            operations.BEGIN_UPLOAD: self._uploads.begin,
            operations.PUT_PIECE: self._uploads.put,
            operations.END_UPLOAD: self._uploads.end,
            operations.START_SCAN: self.scans.start,
            operations.WATCH_SCAN: self.scans.watch,
            operations.CANCEL_SCAN: self.scans.cancel,
        }

    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]:
        with library_errors():
            if operation in self._others:
                return self._others[operation](request, job)
            assert isinstance(request, SlideRequest)
            with self.scans.overtaking(), self.subject(request, job) as subject:
                return self.on_slide(operation, subject, request)

    @contextmanager
    def subject(self, request: SlideRequest, job: Job) -> Iterator[Subject]:
        """Open the slide and the area that `request` names."""
        job.check()
        scope = request.scope
        with self._open(request.slide, scope, job) as slide:
            subject = Subject(slide, scope.area(slide.box), scope, self.settings, self.pool, job)
            with closing(subject):
                yield subject

    def on_slide(self, operation: Operation[Q, S], subject: Subject, request: Q) -> Result[S]:
        """Run an operation on a slide that is already open."""
        with library_errors():
            return _ON_A_SLIDE[operation](subject, request)

    def warm_up(self) -> None:
        """Start the processes now that the first request would otherwise wait for."""
        self.pool.start()
        self._readers.keep_spare()

    def close(self) -> None:
        self.scans.close()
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
