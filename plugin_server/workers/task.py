"""What a worker runs, and what it offers to it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar, cast

from plugin_server.errors import CancelledError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Worker:
    """A task's view of the process that runs it."""

    def __init__(self, device: str, emit: Callable[[Any], None]) -> None:
        self.device = device
        """A torch device, such as "cpu" or "cuda:1"."""
        self.emit = emit
        """Sends a picklable item to the caller while the task is still running."""
        self.cancelled = threading.Event()
        self._models: dict[str, tuple[Hashable, object]] = {}

    def model(self, role: str, identity: Hashable, load: Callable[[], T]) -> T:
        """The model in `role`, kept warm until one of another `identity` takes its place."""
        if role not in self._models or self._models[role][0] != identity:
            self._models.pop(role, None)
            self._models[role] = identity, load()
        return cast(T, self._models[role][1])

    def check(self) -> None:
        """Raise if the caller has gone. This runs by itself before every torch module."""
        if self.cancelled.is_set():
            raise CancelledError("The work was cancelled.")


class Task(Protocol[T_co]):
    """A picklable piece of model work. Its module should import torch only inside `run`."""

    def run(self, worker: Worker) -> T_co: ...
