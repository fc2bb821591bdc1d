"""One piece of work for one caller: its events, its deadline and its cancellation."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plugin_server.core.geometry import BoxPx
from plugin_server.errors import CancelledError, DeadlineError


@dataclass(frozen=True)
class Progress:
    """How far a stage has come. `total` is 0 when it is not known."""

    stage: str
    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class Provisional:
    """GeoJSON features found so far. The final result replaces all of them."""

    features: Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Text:
    """The next piece of an answer as it is written. The final result holds the whole."""

    text: str


@dataclass(frozen=True)
class EncodedTile:
    """A piece of a slide that was asked for, and where it lies."""

    box: BoxPx
    png: bytes


@dataclass(frozen=True)
class EmbeddedTiles:
    """Some tiles' corners and vectors, packed as `protos/slidequery/v1/embed.proto` says."""

    corners: bytes
    vectors: bytes


@dataclass(frozen=True)
class FilePiece:
    """The next bytes of a file that was asked for."""

    data: bytes


Event = Progress | Provisional | Text | EncodedTile | EmbeddedTiles | FilePiece
OnEvent = Callable[[Event], None]


class Job:
    """Passed down through the work, which calls `check` or `emit` often enough to stop soon.

    A `trusted` job comes from this process, so it may name any file or endpoint. A `background`
    job waits for the workers behind all others.
    """

    def __init__(
        self,
        on_event: OnEvent | None = None,
        *,
        timeout_s: float | None = None,
        trusted: bool = False,
        background: bool = False,
    ) -> None:
        self.trusted = trusted
        self.background = background
        self._on_event = on_event
        self._deadline = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        self._cancelled = threading.Event()

    @property
    def stopped(self) -> bool:
        return self._cancelled.is_set() or time.monotonic() >= self._deadline

    @property
    def remaining_s(self) -> float | None:
        return None if self._deadline == float("inf") else self._deadline - time.monotonic()

    def cancel(self) -> None:
        """Ask the work to stop. Any thread may call this."""
        self._cancelled.set()

    def check(self) -> None:
        """Raise if the job was cancelled or ran out of time."""
        if time.monotonic() >= self._deadline:
            raise DeadlineError
        if self._cancelled.is_set():
            raise CancelledError("The work was cancelled. Finished tiles are kept.")

    def emit(self, event: Event) -> None:
        self.check()
        if self._on_event:
            self._on_event(event)
