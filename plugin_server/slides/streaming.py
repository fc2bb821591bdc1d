"""Bounded read-ahead, so that memory does not grow with the slide."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def read_ahead(
    function: Callable[[A], B], items: Iterable[A], threads: int = 1, ahead: int = 0
) -> Generator[B, None, None]:
    """Map `function` over `items` in order, and stay ahead of the caller.

    The lead is two results a thread, or `ahead` if that is more. Close the generator
    (`contextlib.closing`) before the slide that `function` reads.
    """
    pending: deque[Future[B]] = deque()
    executor = ThreadPoolExecutor(threads, "tile-reader")
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= max(2 * threads, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
