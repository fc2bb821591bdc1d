"""What commands print. Messages and progress go to standard error."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugin_server.core.jobs import Event, OnEvent

_LOG_EVERY_S = 10


def printable(text: str) -> str:
    """Without control characters, by which a file name or a model could steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


def write(text: str) -> None:
    """To standard output, at once, in whatever encoding that has."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), end="", flush=True)


@contextmanager
def progress(on_text: Callable[[str], None] | None = None) -> Iterator["OnEvent"]:
    """Show progress as a bar on a terminal, or as a few lines in a log.

    Streamed text goes to `on_text`, and ends the bar.
    """
    from rich import progress as bars
    from rich.console import Console

    from plugin_server.core.jobs import Progress, Text

    on_terminal = sys.stderr.isatty()
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    stage, logged_at = "", 0.0

    def show(event: "Event") -> None:
        nonlocal stage, logged_at
        if isinstance(event, Text) and on_text:
            if on_terminal:
                bar.stop()
            on_text(event.text)
        if not isinstance(event, Progress):
            return
        if on_terminal:
            if event.stage != stage:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(event.stage, total=event.total or None)
            bar.update(bar.task_ids[0], completed=event.done)
        elif event.stage != stage or time.monotonic() - logged_at > _LOG_EVERY_S:
            say(f"{event.stage}: {event.done} of {event.total}" if event.total else event.stage)
            logged_at = time.monotonic()
        stage = event.stage

    if on_terminal:
        with bar:
            yield show
    else:
        yield show
