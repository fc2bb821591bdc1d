"""The uploads that a server holds."""

import secrets
import threading
import time
from pathlib import Path

from plugin_server.api.results import Result
from plugin_server.api.uploads import (
    BeginUploadRequest,
    EndUploadRequest,
    PutPieceRequest,
    UploadPlan,
    UploadStatus,
)
from plugin_server.core.jobs import Job
from plugin_server.errors import LimitError, NotFoundError
from plugin_server.slides.upload import Upload

UPLOAD_PREFIX = "upload:"
MAX_UPLOADS = 64
_IDLE_S = 3600


class Uploads:
    """An upload lasts until it is ended, or has been left alone for an hour."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._held: dict[str, tuple[Upload, float]] = {}
        self._lock = threading.Lock()

    def begin(self, request: BeginUploadRequest, _job: Job) -> Result[UploadPlan]:
        name, upload = UPLOAD_PREFIX + secrets.token_hex(16), Upload(request, self._folder)
        with self._lock:
            self._expire()
            if len(self._held) >= MAX_UPLOADS:
                raise LimitError(
                    f"The server holds {MAX_UPLOADS} uploads already. Try again later."
                )
            self._held[name] = upload, time.monotonic()
        return Result(UploadPlan(slide=name, downsample=upload.downsample, pieces=upload.pieces))

    def put(self, request: PutPieceRequest, _job: Job) -> Result[UploadStatus]:
        upload = self.get(request.slide)
        with self._lock:
            held = sum(other.size_bytes for other, _ in self._held.values())
        if held + len(request.image) > self._max_bytes:
            raise LimitError(
                f"Uploads would exceed the server's {self._max_bytes / 1e9:g} GB. "
                "Select a smaller area, or have max_upload_gb raised."
            )
        upload.put(request.index, request.image)
        return Result(UploadStatus(missing_pieces=upload.missing))

    def end(self, request: EndUploadRequest, _job: Job) -> Result[UploadStatus]:
        with self._lock:
            self._held.pop(request.slide, None)
        return Result(UploadStatus())

    def get(self, name: str) -> Upload:
        with self._lock:
            self._expire()
            if name not in self._held:
                raise NotFoundError("That upload has ended or expired. Send the pixels again.")
            self._held[name] = self._held[name][0], time.monotonic()
            return self._held[name][0]

    def _expire(self) -> None:
        oldest = time.monotonic() - _IDLE_S
        self._held = {name: held for name, held in self._held.items() if held[1] > oldest}
