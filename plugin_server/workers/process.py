"""The parent's handle on one worker process."""

import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from plugin_server.workers import wire
from plugin_server.workers.messages import Cancel, Died, WorkerMessage
from plugin_server.workers.task import Task

NO_DEVICE = "none"
"""For a process that reads slides, and runs no model."""


def _widen_pipes(process: subprocess.Popen[bytes]) -> None:
    """A tile would otherwise cross in sixty pieces. Linux refuses a user who has many wide ones."""
    if sys.platform == "linux":
        import fcntl

        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


class WorkerProcess:
    """A fresh interpreter, not a `multiprocessing` child.

    That would import the caller's main module again, and so break any script that lacks a
    `__main__` guard.
    """

    def __init__(self, device: str) -> None:
        environment = {
            "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads would starve the tile readers
            # glibc would hand each tile's buffers back to the system, and fault them in again.
            "MALLOC_MMAP_THRESHOLD_": str(128 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
            # On a GPU, transformers would fetch code from the hub and run it, and fail offline.
            "USE_HUB_KERNELS": "NO",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        command = [sys.executable, "-P", "-m", "plugin_server.workers.child", device]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        _widen_pipes(self._process)
        self._inbox: queue.SimpleQueue[WorkerMessage] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[wire.Packed] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def was_stopped(self) -> bool:
        """Whether it ended by SIGKILL or SIGTERM, and so not by a fault of its own."""
        return self._process.poll() in (-9, -15)

    def send(self, task: Task[Any] | Cancel) -> None:
        """Start a task, or cancel the running one. This never blocks."""
        self._outbox.put(wire.pack(task))

    def receive(self, timeout_s: float) -> WorkerMessage | None:
        """The next message, or None if there is none within `timeout_s` seconds."""
        try:
            return self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._outbox.put([])

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outbox.get():
                wire.write(pipe, message)

    def _read(self) -> None:
        assert self._process.stdout
        with suppress(Exception), self._process.stdout as pipe:
            while True:
                self._inbox.put(wire.read(pipe))
        self._inbox.put(Died())
