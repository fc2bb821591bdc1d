"""Counting what has come of a scan's slides."""

from collections.abc import Sequence
from typing import Literal

from plugin_server.api.scans import Failure, ScanSummary
from plugin_server.core.text import encodable
from plugin_server.runs.records import Outcome, ScanQuery, SlideEntry

State = Literal["running", "finished", "stopped"]
_LISTED = 100


class ScanTally:
    """What has come of a scan's slides so far."""

    def __init__(self, slides: int, notes: Sequence[str] = ()) -> None:
        self.slides, self.notes = slides, list(notes)
        self.done = self.reused = self.failed = 0
        self._failures: list[Failure] = []

    def add(self, entry: SlideEntry, outcome: Outcome, queries: Sequence[ScanQuery]) -> None:
        """Count a slide, unless some of its queries have neither succeeded nor failed."""
        causes = [result.error for result in outcome.queries.values() if result.status == "failed"]
        if causes:
            self.failed += 1
            if len(self._failures) < _LISTED:
                self._failures.append(Failure(slide=entry.name, cause=causes[0][:2000]))
        elif all(map(outcome.is_done, queries)):
            self.done += 1

    def summary(self, run: str, state: State) -> ScanSummary:
        return ScanSummary(
            run=encodable(run),
            state=state,
            slides=self.slides,
            done=self.done,
            reused=self.reused,
            failed=self.failed,
            failures=sorted(self._failures, key=lambda failure: failure.slide),
            notes=[encodable(note) for note in self.notes[:_LISTED]],
        )
