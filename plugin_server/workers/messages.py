"""What passes between a worker and its parent, besides the tasks themselves."""

from dataclasses import dataclass
from typing import Any


class Cancel:
    """To the worker: stop the running task."""


@dataclass(frozen=True)
class Ready:
    """The worker has started, on `device`."""

    device: str
    other_devices: list[str]
    """Those that deserve a process of their own."""


@dataclass(frozen=True)
class Emitted:
    """Something that a task sent while it was still running."""

    item: Any


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    error: BaseException


@dataclass(frozen=True)
class DeviceLost:
    """A task has left the device unusable for this process, which is ending."""

    cause: str


class Died:
    """The worker's end of the pipe has closed."""


WorkerMessage = Ready | Emitted | Returned | Raised | DeviceLost | Died
