"""What a worker runs, and what it offers to it."""

import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar, cast

from plugin_server.errors import CancelledError

A = TypeVar("A")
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
        self._batch_limits: dict[str, int] = {}
        self._torch_hook: object = None

    def model(self, role: str, identity: Hashable, load: Callable[[], T]) -> T:
        """The model in `role`, kept warm until one of another `identity` takes its place."""
        if role not in self._models or self._models[role][0] != identity:
            _, old = self._models.pop(role, (None, None))
            if close := getattr(old, "close", None):
                close()
            del old, close
            self._models[role] = identity, load()
            self.watch_torch()
        return cast(T, self._models[role][1])

    def in_batches(
        self, role: str, function: Callable[[Sequence[A]], Sequence[T]], items: Sequence[A]
    ) -> list[T]:
        """Apply `function` to `items`. When the device runs out of memory, the batch is halved."""
        results: list[T] = []
        while rest := items[len(results) :]:
            batch = rest[: self._batch_limits.get(role)]
            try:
                results += function(batch)
            except RuntimeError as error:  # MPS has no class of its own for this
                if len(batch) == 1 or "out of memory" not in str(error):
                    raise
                self._batch_limits[role] = len(batch) // 2
                if torch := sys.modules.get("torch"):
                    torch.cuda.empty_cache()
        return results

    def watch_torch(self) -> None:
        """If a task has imported torch, have each of its modules call `check` before it runs."""
        if not self._torch_hook and (torch := sys.modules.get("torch")):
            register = torch.nn.modules.module.register_module_forward_pre_hook
            self._torch_hook = register(lambda *_: self.check())

    def check(self) -> None:
        """Raise if the caller has gone. Tasks that run no torch module call it themselves."""
        if self.cancelled.is_set():
            raise CancelledError("The work was cancelled.")


class Task(Protocol[T_co]):
    """A picklable piece of model work. Its module should import torch only inside `run`."""

    def run(self, worker: Worker) -> T_co: ...
