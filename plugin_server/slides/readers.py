"""Decoding in processes of its own, so that a decoder that crashes or hangs fails one slide."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.errors import ReaderCrashError
from plugin_server.slides.source import Level, Provenance, Source, Window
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

    def run(self, worker: Worker) -> Rgb:
        return self.file.source(worker).read(self.level, self.window)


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
        with self._room:
            process = self._take(file) or WorkerProcess(NO_DEVICE)
            if self._spare:
                self.start_one()
            return self._run_on(process, file, task, check)

    def release(self, file: _File) -> None:
        """Close `file` wherever it is open, and when no slide is, end the spare processes."""
        with self._lock:
            holding = [process for process, held in self._idle if held == file]
            self._idle = [pair for pair in self._idle if pair[1] != file]
        for process in holding:
            self._run_on(process, None, _Close(), lambda: None)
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

    def _run_on(self, process: WorkerProcess, file: _File | None, task: Task[T], check: Check) -> T:
        kind: str = "ready"
        value: Any = None
        deadline = time.monotonic() + TIMEOUT_S
        try:
            process.send(task)
            while kind in ("ready", "silent") and time.monotonic() < deadline:
                kind, value = process.receive(_PATIENCE_S)
                if kind == "silent":
                    check()
        finally:
            with self._lock:
                if kind in ("done", "failed") and not self._closed:
                    self._idle.append((process, file))
                else:
                    process.kill()
        if kind == "failed":
            raise value
        if kind != "done" and file:
            raise ReaderCrashError(
                f"The reader {'crashed' if kind == 'died' else 'hung'} on {file.path.name}. "
                "The file is probably damaged: copy or scan it again."
            )
        return cast(T, value)


class _IsolatedSource:
    def __init__(self, readers: Readers, file: _File, check: Check) -> None:
        self._readers, self._file, self._check = readers, file, check
        self.levels, self.pixel_size, self.bounds, self.provenance = readers.run(
            file, _Describe(file), check
        )

    def read(self, level: int, window: Window) -> Rgb:
        return self._readers.run(self._file, _Read(self._file, level, window), self._check)

    def colour_profile(self) -> bytes | None:
        return self._readers.run(self._file, _Profile(self._file), self._check)

    def close(self) -> None:
        self._readers.release(self._file)
