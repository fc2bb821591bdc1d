"""One supervised worker a device, fed from one queue."""

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from plugin_server.core.jobs import Job
from plugin_server.errors import UnavailableError, WorkerError
from plugin_server.workers.messages import (
    Cancel,
    DeviceLost,
    Died,
    Emitted,
    Raised,
    Ready,
    Returned,
)
from plugin_server.workers.process import WorkerProcess
from plugin_server.workers.task import Task

T = TypeVar("T")
_POLL_S = 0.05
_CANCEL_GRACE_S = 1.5


@dataclass(order=True)
class _Call:
    rank: tuple[bool, int]
    task: Task[Any] = field(compare=False)
    job: Job = field(compare=False)
    replies: "queue.SimpleQueue[Emitted | Returned | Raised]" = field(
        compare=False, default_factory=queue.SimpleQueue
    )
    abandoned: bool = field(compare=False, default=False)
    spoke: bool = field(compare=False, default=False)
    device_error: str = field(compare=False, default="")

    @property
    def unwanted(self) -> bool:
        return self.abandoned or self.job.stopped


class WorkerPool:
    """Starts no process until the first task, so a query on an index needs none.

    `device` is "auto" or a comma-separated list of torch devices. A worker that dies, loses its
    GPU, or says nothing for `timeout_s`, is replaced and its task tried once more.
    """

    def __init__(self, device: str = "auto", timeout_s: float = 1800) -> None:
        self.devices: list[str] = []
        """The devices of the workers that have started."""
        self._wanted = [name.strip() for name in device.split(",")]
        self.is_cpu_only = set(self._wanted) == {"cpu"}
        self._timeout_s = timeout_s
        self._calls: queue.PriorityQueue[_Call] = queue.PriorityQueue()
        self._order = itertools.count()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()

    @property
    def batch_size(self) -> int:
        """Inputs for one pass of a large model. On a CPU, more than one only costs memory."""
        return 8 if any(device != "cpu" for device in self.devices) else 1

    def start(self) -> None:
        """Start the workers now, so that they load while the caller does something else."""
        with self._lock:
            wanted, self._wanted = self._wanted, []
        self._supervise(wanted)

    def run(self, task: Task[T], job: Job, on_item: Callable[[Any], None] | None = None) -> T:
        """Run one task. What it emits goes to `on_item`, on the calling thread."""
        return cast(T, self._wait(self._submit(task, job), on_item))

    def map(self, tasks: Iterable[Task[T]], job: Job) -> Generator[T, None, None]:
        """Run tasks on all workers and yield results in order, drawing on `tasks` as needed."""
        pending: deque[_Call] = deque()
        try:
            for task in tasks:
                pending.append(self._submit(task, job))
                if len(pending) > max(len(self.devices), 1):
                    yield self._wait(pending.popleft())
            while pending:
                yield self._wait(pending.popleft())
        finally:
            for call in pending:
                call.abandoned = True

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        for thread in self._threads:
            thread.join()

    def _submit(self, task: Task[Any], job: Job) -> _Call:
        job.check()
        self.start()
        call = _Call((job.background, next(self._order)), task, job)
        self._calls.put(call)
        return call

    def _wait(self, call: _Call, on_item: Callable[[Any], None] | None = None) -> Any:
        try:
            while not self._closed.is_set():
                call.job.check()
                try:
                    reply = call.replies.get(timeout=_POLL_S)
                except queue.Empty:
                    continue
                if isinstance(reply, Returned):
                    return reply.value
                if isinstance(reply, Raised):
                    call.job.check()
                    raise reply.error
                if on_item:
                    on_item(reply.item)
            raise UnavailableError("slidequery is shutting down. Start it again, and ask again.")
        finally:
            call.abandoned = True

    def _supervise(self, devices: list[str]) -> None:
        with self._lock:
            for device in [] if self._closed.is_set() else devices:
                thread = threading.Thread(target=self._feed, args=(device,), daemon=True)
                self._threads.append(thread)
                thread.start()

    def _feed(self, device: str) -> None:
        process: WorkerProcess | None = None
        try:
            while not self._closed.is_set():
                try:
                    call = self._calls.get(timeout=_POLL_S)
                except queue.Empty:
                    with suppress(OSError):  # the next task will try again, and report it
                        process = process or WorkerProcess(device)
                    continue
                try:
                    process = self._serve(process, device, call)
                except OSError as error:
                    process = None
                    cause = f"Cannot start a model process: {error.strerror}. Free some memory."
                    call.replies.put(Raised(WorkerError(cause)))
                del call  # its tiles should not outlive it
        finally:
            if process:
                process.kill()

    def _serve(
        self, process: WorkerProcess | None, device: str, call: _Call
    ) -> WorkerProcess | None:
        """See a call through, and return the process if it survived."""
        for last_try in (False, True):
            if call.unwanted or self._closed.is_set():
                break
            process = process or WorkerProcess(device)
            if self._attempt(process, call):
                break
            process.kill()
            process = None
            # What was streamed cannot be taken back, so such a task is not repeated.
            if (last_try or call.spoke) and not self._closed.is_set():
                call.replies.put(Raised(_lost(device, call.device_error)))
                break
        return process

    def _attempt(self, process: WorkerProcess, call: _Call) -> bool:
        """Relay one task and its replies. False means that the process must be replaced."""
        try:
            process.send(call.task)
        except Exception as error:  # a task that cannot be pickled must not end this thread
            call.replies.put(Raised(error))
            return True
        deadline, cancelling = time.monotonic() + self._timeout_s, False
        while time.monotonic() < deadline and not self._closed.is_set():
            if call.unwanted and not cancelling:
                process.send(Cancel())
                deadline, cancelling = time.monotonic() + _CANCEL_GRACE_S, True
            reply = process.receive(_POLL_S)
            if isinstance(reply, DeviceLost):
                call.device_error = reply.cause
                break
            if isinstance(reply, Died):
                break
            if isinstance(reply, Ready):
                self._welcome(reply.device, reply.other_devices)
            elif reply is not None:
                call.replies.put(reply)
                if not isinstance(reply, Emitted):
                    return True
                call.spoke = True
                deadline = deadline if cancelling else time.monotonic() + self._timeout_s
        return False

    def _welcome(self, device: str, others: list[str]) -> None:
        if device not in self.devices:
            self.devices.append(device)
            self._supervise(others)


def _lost(device: str, device_error: str) -> WorkerError:
    if device_error:
        return WorkerError(
            f"The GPU failed (device: {device}; {device_error}), and its process was replaced. "
            "If this recurs, check its driver, or set SLIDEQUERY_DEVICE=cpu."
        )
    return WorkerError(
        f"The model process (device: {device}) died or hung, most often for lack of memory. "
        "Close other programs, or choose a smaller model."
    )
