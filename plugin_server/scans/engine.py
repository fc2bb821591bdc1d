"""The engine that the front ends use: one slide at a time, and scans."""

from collections.abc import Sequence
from pathlib import Path

from plugin_server.api import operations
from plugin_server.api.operations import Operation, Q, S
from plugin_server.api.requests import SlideRequest
from plugin_server.api.results import Result
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Settings
from plugin_server.engine import Engine
from plugin_server.scans.service import Scans
from plugin_server.slides.readers import Readers


class ScanEngine(Engine):
    """An engine that also runs scans, which pause while a request on one slide is young."""

    def __init__(
        self, settings: Settings, roots: Sequence[Path] = (), readers: Readers | None = None
    ) -> None:
        super().__init__(settings, roots, readers)
        self.scans = Scans(self)
        self._off_slide |= {
            operations.START_SCAN: self.scans.start,
            operations.WATCH_SCAN: self.scans.watch,
            operations.CANCEL_SCAN: self.scans.cancel,
        }

    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]:
        if not isinstance(request, SlideRequest):
            return super().run(operation, request, job)
        with self.scans.overtaking():
            return super().run(operation, request, job)

    def close(self) -> None:
        self.scans.close()
        super().close()
