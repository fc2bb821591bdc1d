"""Letting requests on one slide share its work: each tile is computed by the first to want it."""

import threading
import time
from collections.abc import Hashable, Iterable
from typing import Self

from plugin_server.core.jobs import Job

PATIENCE_S = 20.0
"""After this long without progress, another request's work is done again: its client may stall."""
_POLL_S = 0.05
_held: set[Hashable] = set()
_changed = threading.Condition()


class Claims:
    """The pieces of work that one request has taken on. Leaving the block gives them all back."""

    def __init__(self) -> None:
        self._own: set[Hashable] = set()

    def take(self, piece: Hashable) -> bool:
        """Claim `piece`, unless another request of this process has it."""
        with _changed:
            if piece in _held:
                return False
            _held.add(piece)
            self._own.add(piece)
            return True

    def release(self, pieces: Iterable[Hashable]) -> None:
        with _changed:
            ours = self._own.intersection(pieces)
            self._own -= ours
            _held.difference_update(ours)
            _changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release(self._own)


def wait_for(pieces: Iterable[Hashable], job: Job) -> bool:
    """Wait until nobody holds any of `pieces`. False means that their holders have stalled."""
    waiting, deadline = set(pieces), time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        job.check()
        with _changed:
            if not (held := waiting & _held):
                return True
            _changed.wait(_POLL_S)
        if held != waiting:
            waiting, deadline = held, time.monotonic() + PATIENCE_S
    return False
