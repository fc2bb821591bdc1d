"""Sharing work among the cores. NumPy lets go of the interpreter's lock while it works."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

P = TypeVar("P")
T = TypeVar("T")

PIECE = 1 << 16
"""Nuclei in one piece of work. It is the same on every machine, and so results are too."""
_THREADS = min(os.cpu_count() or 1, 4)


def spread(work: Callable[[P], T], pieces: Sequence[P]) -> list[T]:
    """The result of `work` for each piece, in order."""
    if len(pieces) < 2:
        return [work(piece) for piece in pieces]
    with ThreadPoolExecutor(_THREADS, "shared-work") as pool:
        return list(pool.map(work, pieces))


def meanwhile(work: Callable[[], T]) -> Future[T]:
    """Start `work` on a thread of its own."""
    pool = ThreadPoolExecutor(1, "shared-work")
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def slices(count: int) -> list[slice]:
    """`range(count)` in pieces. There is always one at least."""
    return [slice(start, start + PIECE) for start in range(0, max(count, 1), PIECE)]
