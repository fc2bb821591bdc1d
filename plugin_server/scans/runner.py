"""One scan: taking each slide that still needs work, and recording what comes of it."""

import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from plugin_server.core.jobs import Job, Progress
from plugin_server.errors import RequestError, SlideQueryError, StorageError
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.overview import write_overviews
from plugin_server.runs.records import (
    Manifest,
    Method,
    Outcome,
    QueryOutcome,
    ScanQuery,
    SlideEntry,
    digest,
)
from plugin_server.scans.joining import drop_returned, joined, set_aside
from plugin_server.scans.plan import ScanPlan
from plugin_server.scans.slide_job import SlideJob, SlideResult
from plugin_server.scans.tally import ScanTally
from plugin_server.slides.fingerprint import fingerprint

RETRY_AFTER_S = 3.0
"""How long a network disk gets to come back, before a slide that it broke off is tried again."""
_MOST_THREADS = 2048
_PUBLISH_EVERY_S = 120
_POLL_S = 0.1


class Backend(Protocol):
    """Where slide jobs run."""

    def capacity(self) -> int:
        """How many it should have at once, for now."""

    def run(self, slide_job: SlideJob, job: Job) -> SlideResult: ...


class Scan:
    """Making one joins the run, or raises if the settings differ. `run` does the work.

    Scans on one folder share its slides: each takes those that no other is working on.
    """

    def __init__(self, plan: ScanPlan, folder: RunFolder, job: Job) -> None:
        self._plan, self._folder, self._job = plan, folder, job
        notes = list(plan.notes)
        with folder.editing(job.check):
            self._manifest = joined(folder, plan.wanted, plan.reach, notes)
            for setting, copy in plan.pinned.copies.items():
                folder.keep_model(self._manifest, copy.content, setting)
            folder.save(self._manifest)
        named = {entry.key for entry in plan.wanted.slides}
        mine = [entry for entry in self._manifest.slides if entry.key in named]
        self._entries = mine[plan.shard.index :: plan.shard.count]
        self._pinning = threading.Lock()
        self.tally = ScanTally(len(self._entries), notes)

    def run(self, backend: Backend) -> None:
        """However it ends, the summary and the report show what is finished."""
        try:
            self._work(backend)
            self._job.emit(Progress("Writing the report"))
            self.tally.notes += self._publish(self._job)
        except SlideQueryError as error:
            with suppress(SlideQueryError):
                self.tally.notes += self._publish(Job(timeout_s=10))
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
        folder, manifest, plan = self._folder, self._manifest, self._plan
        with folder.claiming(entry, self._job.check if patient else None) as mine:
            if not mine:
                return None
            work = SlideJob(entry, manifest.queries, plan.request, plan.pinned, entry.problem)
            try:
                work = replace(work, own=plan.own_files.read(entry))
            except SlideQueryError as error:
                work = replace(work, problem=entry.problem or error.worded())
            change = self._change_in(work)
            outcome = folder.outcome(entry, manifest, verify=True)
            outcome = Outcome.of(entry) if change else outcome
            queries = [query for query in manifest.queries if not outcome.is_done(query)]
            if not queries:
                return outcome, True
            work = replace(work, queries=queries)
            result = backend.run(work, self._job)
            if result.broken_off:
                self._pause(RETRY_AFTER_S)
                result = backend.run(work, self._job)
            if change and not self._supersedes(entry, result.outcome, change):
                return result.outcome, False
            self._record(work, result, outcome)
            return folder.outcome(entry, manifest), False

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self._job.check()
            time.sleep(_POLL_S)

    def _change_in(self, work: SlideJob) -> str:
        """Why the slide's stored results no longer apply, if they are of the same file."""
        entry = work.entry
        stored, change = self._folder.stored(entry), ""
        if not stored.fits(entry, self._manifest):
            change = "is now read with another pixel size or stain"
        elif stored.info and not work.problem and stored.own_files != work.own.digest:
            change = "has other regions or nuclei now"
        try:
            is_same = not stored.info or stored.fingerprint == fingerprint(
                self._plan.reach.locate(entry.path)
            )
        except (OSError, SlideQueryError):
            is_same = None
        if stored.has_results and (is_same is None or work.problem):
            self.tally.notes.append(f"{entry.name} cannot be read now. Its results are kept.")
        elif is_same is False:
            self._make_way(entry, stored)
            return ""
        return change

    def _supersedes(self, entry: SlideEntry, new: Outcome, change: str) -> bool:
        """Remove the old results, but only once each finished one has a finished successor."""
        stored = self._folder.stored(entry)
        if any(
            stored.is_done(query) and not new.is_done(query) for query in self._manifest.queries
        ):
            self.tally.notes.append(f"{entry.name} {change}, but failed. Its old results are kept.")
            return False
        self._folder.forget(entry)
        if stored.has_results:
            self.tally.notes.append(f"{entry.name} {change}, so it was scanned again.")
        return True

    def _make_way(self, entry: SlideEntry, stored: Outcome) -> None:
        """Another file is at the slide's path. It may well be another patient's."""
        if not stored.has_results:
            self._folder.forget(entry)
            return
        with self._folder.editing(self._job.check):
            earlier = set_aside(self._folder, entry, stored)
        self.tally.notes.append(
            f'{entry.name} has changed, so it was scanned again. The old results stay as "'
            f'{earlier.name}". To drop them, delete the folder results/{earlier.id}.'
        )

    def _record(self, work: SlideJob, result: SlideResult, before: Outcome) -> None:
        """Join new results to those that counted `before`. A failure displaces no finished one."""
        entry, new = work.entry, result.outcome
        if before.info and new.info and before.fingerprint != new.fingerprint:
            self._make_way(entry, before)
            work, before = (
                replace(work, queries=self._manifest.queries),
                Outcome.of(entry),
            )
            result = work.failed("The slide changed while it was scanned. Run the scan again.")
            new = result.outcome
        files = dict(result.files)
        for query in work.queries:
            new.queries[query.id].basis = self._manifest.digest_of(query.kind)
            if new.is_done(query):
                self._pin(query, new.queries[query.id])
                new.queries[query.id].method = self._keep(result.method) if result.method else ""
            elif before.is_done(query):
                del new.queries[query.id]
                files = {name: it for name, it in files.items() if not name.startswith(query.id)}
        stored = self._folder.stored(entry).queries  # another scan may have other queries
        ours = {query.id for query in self._manifest.queries}
        kept = {id: it for id, it in stored.items() if id not in ours} | before.queries
        if new.info and new.tissue_mm2 is None:
            new.unindexed_with = self._manifest.digest_of("slides")
        if new.info and before.info and new.figures != before.figures:
            for old in kept.values():
                old.figures = old.figures or before.figures
        outcome = new if new.info else before
        outcome.queries = kept | new.queries
        self._folder.record(entry, outcome, files)

    def _keep(self, method: Method) -> str:
        """Put it in the manifest before any result names it, and return its key there."""
        key = digest(method.model_dump())
        with self._pinning:
            if key not in self._manifest.methods:
                with self._folder.editing(self._job.check):
                    latest = self._folder.manifest()
                    latest.methods[key] = method
                    self._folder.save(latest)
                self._manifest.methods[key] = method
        return key

    def _pin(self, query: ScanQuery, result: QueryOutcome) -> None:
        """A name such as "auto" may stand for another model on another day or machine."""
        if not (model := result.summary.get("model")):
            return

        def is_open(manifest: Manifest) -> bool:
            # A revised search may read further layers, which its model's name then includes.
            is_revised = manifest.revisions.get(query.id, 1) != result.revision
            return query.id not in manifest.models or (is_revised and query.kind == "find")

        with self._pinning:
            if is_open(self._manifest):
                with self._folder.editing(self._job.check):
                    latest = self._folder.manifest()
                    if is_open(latest):
                        latest.models[query.id], latest.revisions[query.id] = model, result.revision
                        self._folder.save(latest)
                self._manifest.models[query.id] = latest.models[query.id]
                self._manifest.revisions[query.id] = latest.revisions.get(query.id, 1)
        if (first := self._manifest.models[query.id]) != model:
            raise RequestError(
                f'In this run "{query.text}" was answered by {first}, but now {model} answers. '
                "Name the first model, or scan into a new folder."
            )

    def _publish(self, job: Job) -> list[str]:
        """Write the manifest, the tables and the report, and return notes on them."""
        folder = self._folder
        with folder.editing(job.check):
            manifest = joined(folder, self._plan.wanted, self._plan.reach, [])
            manifest.models = self._manifest.models | manifest.models
            manifest.revisions = self._manifest.revisions | manifest.revisions
            for entry in manifest.slides:
                entry.fingerprint = folder.stored(entry).fingerprint
            drop_returned(folder, manifest)
            folder.save(manifest)
            return write_overviews(folder, manifest)
