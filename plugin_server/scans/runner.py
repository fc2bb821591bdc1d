"""One scan: taking each slide that still needs work, and recording what comes of it."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Literal, Protocol

from plugin_server.api.scans import Failure, ScanSummary
from plugin_server.core.jobs import Job, Progress
from plugin_server.errors import RequestError, SlideQueryError, StorageError
from plugin_server.runs.export.tables import write_summary
from plugin_server.runs.folder import REPORT, SUMMARY, RunFolder
from plugin_server.runs.records import Outcome, Query, SlideEntry, readable
from plugin_server.runs.report.page import write_report
from plugin_server.scans.joining import joined
from plugin_server.scans.plan import Plan
from plugin_server.scans.slide_job import SlideJob, SlideResult
from plugin_server.slides.fingerprint import fingerprint

State = Literal["running", "finished", "stopped"]
_LISTED = 100
_MOST_THREADS = 2048
_PUBLISH_EVERY_S = 120
_POLL_S = 0.1


class Backend(Protocol):
    """Where slide jobs run."""

    def capacity(self) -> int:
        """How many it should have at once, for now."""

    def run(self, slide_job: SlideJob, job: Job) -> SlideResult: ...


class Tally:
    """What has come of a scan's slides so far."""

    def __init__(self, slides: int, notes: Sequence[str] = ()) -> None:
        self.slides, self.notes = slides, list(notes)
        self.done = self.reused = self.failed = 0
        self._failures: list[Failure] = []

    def add(self, entry: SlideEntry, outcome: Outcome, queries: Sequence[Query]) -> None:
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
            run=readable(run),
            state=state,
            slides=self.slides,
            done=self.done,
            reused=self.reused,
            failed=self.failed,
            failures=sorted(self._failures, key=lambda failure: failure.slide),
            notes=[readable(note) for note in self.notes[:_LISTED]],
        )


class Scan:
    """Making one joins the run, or raises if the settings differ. `run` does the work.

    Scans on one folder share its slides: each takes those that no other is working on.
    """

    def __init__(self, plan: Plan, folder: RunFolder, job: Job) -> None:
        self._plan, self._folder, self._job = plan, folder, job
        notes = list(plan.notes)
        folder.require_free()
        with folder.editing(job.check):
            self._manifest = joined(folder, plan.wanted, notes)
            folder.save(self._manifest)
        named = {entry.key for entry in plan.wanted.slides}
        mine = [entry for entry in self._manifest.slides if entry.key in named]
        self._entries = mine[plan.shard.index :: plan.shard.count]
        self._pinning = threading.Lock()
        self.tally = Tally(len(self._entries), notes)

    def run(self, backend: Backend) -> None:
        """However it ends, the summary and the report show what is finished."""
        try:
            self._work(backend)
            self._job.emit(Progress("Writing the report"))
            self._publish(self._job)
        except SlideQueryError as error:
            with suppress(SlideQueryError):
                self._publish(Job(timeout_s=10))
            if isinstance(error, StorageError):
                raise StorageError(f"{error} The same command then resumes the scan.") from error
            raise

    def _work(self, backend: Backend) -> None:
        waiting = deque((entry, False) for entry in self._entries)
        running: dict[Future[tuple[Outcome, bool] | None], SlideEntry] = {}
        publish_at, tally = time.monotonic() + _PUBLISH_EVERY_S, self.tally
        with ThreadPoolExecutor(_MOST_THREADS, "scan") as threads:
            try:
                while waiting or running:
                    stage = f"Slides ({tally.failed} failed)" if tally.failed else "Slides"
                    self._job.emit(Progress(stage, tally.done + tally.failed, tally.slides))
                    for _ in range(min(backend.capacity() - len(running), len(waiting))):
                        entry, patient = waiting.popleft()
                        running[threads.submit(self._take, entry, backend, patient)] = entry
                    for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
                        entry = running.pop(future)
                        if taken := future.result():
                            tally.add(entry, taken[0], self._manifest.queries)
                            tally.reused += taken[1]
                        else:
                            waiting.append((entry, True))
                    if (began := time.monotonic()) > publish_at:
                        self._publish(self._job)
                        publish_at = began + max(_PUBLISH_EVERY_S, 50 * (time.monotonic() - began))
            except BaseException:
                self._job.cancel()
                raise

    def _take(
        self, entry: SlideEntry, backend: Backend, patient: bool
    ) -> tuple[Outcome, bool] | None:
        """The slide's outcome and whether it needed no work, or None if another scan has it."""
        folder, manifest = self._folder, self._manifest
        with folder.claiming(entry, self._job.check if patient else None) as mine:
            if not mine:
                return None
            self._forget_if_changed(entry)
            outcome = folder.outcome(entry, manifest)
            queries = [query for query in manifest.queries if not outcome.is_done(query)]
            if not queries:
                return outcome, True
            result = backend.run(SlideJob(entry, queries, self._plan.request), self._job)
            self._record(entry, queries, result)
            return folder.outcome(entry, manifest), False

    def _forget_if_changed(self, entry: SlideEntry) -> None:
        stored, change = self._folder.stored(entry), ""
        if not stored.fits(entry, self._manifest):
            change = "is now read with another pixel size or stain"
        elif stored.info:
            try:
                if fingerprint(self._plan.reach.locate(entry.path)) != stored.fingerprint:
                    change = "has changed"
            except (OSError, SlideQueryError):
                self.tally.notes.append(f"{entry.name} cannot be read now. Its results are kept.")
        if change:
            self._folder.forget(entry)
            if any(result.status == "done" for result in stored.queries.values()):
                self.tally.notes.append(f"{entry.name} {change}, so it was scanned again.")

    def _record(self, entry: SlideEntry, queries: Sequence[Query], result: SlideResult) -> None:
        stored, new = self._folder.stored(entry), result.outcome
        for query in queries:
            new.queries[query.id].basis = self._manifest.basis(query)
            if new.is_done(query) and (model := new.queries[query.id].summary.get("model")):
                self._pin(query, model)
        if stored.info and new.info and stored.fingerprint != new.fingerprint:
            cause = "The slide changed while it was scanned. Run the scan again."
            self._folder.forget(entry)
            result = SlideJob(entry, self._manifest.queries, self._plan.request).failed(cause)
            return self._record(entry, self._manifest.queries, result)
        if new.info and new.tissue_mm2 is None:
            new.unindexed_with = self._manifest.opening
        outcome = new if new.info else stored
        outcome.queries = stored.queries | new.queries
        return self._folder.record(entry, outcome, result.files)

    def _pin(self, query: Query, model: str) -> None:
        """A name such as "auto" may stand for another model on another day or machine."""
        with self._pinning:
            if query.id not in self._manifest.models:
                with self._folder.editing(self._job.check):
                    latest = self._folder.manifest()
                    self._manifest.models[query.id] = latest.models.setdefault(query.id, model)
                    self._folder.save(latest)
        if (first := self._manifest.models[query.id]) != model:
            raise RequestError(
                f'In this run "{query.text}" was answered by {first}, but now {model} answers. '
                "Name the first model, or scan into a new folder."
            )

    def _publish(self, job: Job) -> None:
        folder = self._folder
        with folder.editing(job.check):
            manifest = joined(folder, self._plan.wanted, [])
            manifest.models = self._manifest.models | manifest.models
            for entry in manifest.slides:
                entry.fingerprint = folder.stored(entry).fingerprint
            folder.save(manifest)
            write_summary(folder, manifest, folder.path / SUMMARY)
            write_report(folder, manifest, folder.path / REPORT)
