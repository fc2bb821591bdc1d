"""Decoding in processes of its own, so that a decoder that crashes or hangs fails one slide."""

import os
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.errors import ReaderCrashError
from plugin_server.slides.source import CONVERT, Level, Provenance, Source, Window, reason_of
from plugin_server.workers.messages import Died, Raised, Ready, Returned, WorkerMessage
from plugin_server.workers.process import NO_DEVICE, WorkerProcess
from plugin_server.workers.task import Task, Worker

T = TypeVar("T")
Check = Callable[[], None]
TIMEOUT_S = 300.0
_PATIENCE_S = 1.0
_MAX_PROCESSES = 16
_IDLE_PROCESSES = 2


@dataclass(frozen=True)
class _File:
    path: Path
    identity: Hashable
    series: int | None

    def source(self, worker: Worker) -> Source:
        from plugin_server.slides.formats import open_source

        return worker.model("slide", self, lambda: open_source(self.path, self.series))


@dataclass(frozen=True)
class _Describe:
    file: _File

    def run(
        self, worker: Worker
    ) -> tuple[tuple[Level, ...], PixelSize | None, Window | None, Provenance]:
        source = self.file.source(worker)
        return source.levels, source.pixel_size, source.bounds, source.provenance


@dataclass(frozen=True)
class _Read:
    file: _File
    level: int
    window: Window

    def run(self, worker: Worker) -> Rgb | Exception:
        """A decoder's error is returned as a plain one, since its own kind may not pickle."""
        source = self.file.source(worker)
        try:
            return source.read(self.level, self.window)
        except MemoryError:
            raise
        except Exception as error:
            number = getattr(error, "errno", None)
            return OSError(number, os.strerror(number)) if number else ValueError(reason_of(error))


@dataclass(frozen=True)
class _Profile:
    file: _File

    def run(self, worker: Worker) -> bytes | None:
        return self.file.source(worker).colour_profile()


class _Close:
    def run(self, worker: Worker) -> None:
        worker.model("slide", None, lambda: None)


class Readers:
    """Starts as many processes as there are reads at once. Each keeps its last slide open."""

    def __init__(self) -> None:
        self._idle: list[tuple[WorkerProcess, _File | None]] = []
        self._room = threading.Semaphore(_MAX_PROCESSES)
        self._lock = threading.Lock()
        self._open_sources = 0
        self._closed = self._spare = False

    def keep_spare(self) -> None:
        """From now on have a process ready, so that a query need not wait for one to start."""
        self._spare = True
        self.start_one()

    def start_one(self) -> None:
        """Have a process on its way, unless one is idle. A failure is left for the first read."""
        with self._lock, suppress(OSError):
            if not self._idle and not self._closed:
                self._idle.append((WorkerProcess(NO_DEVICE), None))

    def open(self, path: Path, identity: Hashable, series: int | None, check: Check) -> Source:
        """`check` raises to end a read that is taking long, as on a stalled network drive."""
        source = _IsolatedSource(self, _File(path.absolute(), identity, series), check)
        with self._lock:
            self._open_sources += 1
        return source

    def run(self, file: _File, task: Task[T], check: Check) -> T:
        """Run `task` in a reader. If that process dies, a new one tries once more."""
        with self._room:
            process = self._take(file) or WorkerProcess(NO_DEVICE)
            if self._spare:
                self.start_one()
            reply = self._exchange(process, file, task, check)
            if isinstance(reply, Died):
                process = WorkerProcess(NO_DEVICE)
                reply = self._exchange(process, file, task, check)
        if isinstance(reply, Returned):
            return cast(T, reply.value)
        if isinstance(reply, Raised):
            raise reply.error
        name = file.path.name
        if not isinstance(reply, Died):
            raise ReaderCrashError(f"The reader hung on {name}. Check its drive. {CONVERT}")
        if process.was_stopped:
            raise ReaderCrashError(
                f"The reader of {name} was killed twice from outside, most often for lack of "
                "memory. Close other programs, and ask again."
            )
        raise ReaderCrashError(f"The reader crashed on {name}, twice. {CONVERT}")

    def release(self, file: _File) -> None:
        """Close `file` wherever it is open, and when no slide is, end the spare processes."""
        with self._lock:
            holding = [process for process, held in self._idle if held == file]
            self._idle = [pair for pair in self._idle if pair[1] != file]
        for process in holding:
            self._exchange(process, None, _Close(), lambda: None)
        with self._lock:
            self._open_sources -= 1
            while len(self._idle) > _IDLE_PROCESSES + self._open_sources:
                self._idle.pop(0)[0].kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop()[0].kill()

    def _take(self, file: _File) -> WorkerProcess | None:
        with self._lock:
            self._idle.sort(key=lambda pair: (pair[1] == file, pair[1] is None))
            while self._idle:
                process = self._idle.pop()[0]
                if process.alive:
                    return process
                process.kill()
            return None

    def _exchange(
        self, process: WorkerProcess, file: _File | None, task: Task[Any], check: Check
    ) -> WorkerMessage | None:
        """The last word of `process` on `task`. It is kept for reuse only if it has answered."""
        reply: WorkerMessage | None = None
        deadline = time.monotonic() + TIMEOUT_S
        try:
            process.send(task)
            while isinstance(reply, Ready | None) and time.monotonic() < deadline:
                if (reply := process.receive(_PATIENCE_S)) is None:
                    check()
        finally:
            with self._lock:
                if isinstance(reply, Returned | Raised) and not self._closed:
                    self._idle.append((process, file))
                else:
                    process.kill()
        return reply


class _IsolatedSource:
    def __init__(self, readers: Readers, file: _File, check: Check) -> None:
        self._readers, self._file, self._check = readers, file, check
        self.levels, self.pixel_size, self.bounds, self.provenance = readers.run(
            file, _Describe(file), check
        )

    def read(self, level: int, window: Window) -> Rgb:
        pixels = self._readers.run(self._file, _Read(self._file, level, window), self._check)
        if isinstance(pixels, Exception):
            raise pixels
        return pixels

    def colour_profile(self) -> bytes | None:
        return self._readers.run(self._file, _Profile(self._file), self._check)

    def close(self) -> None:
        self._readers.release(self._file)
