"""All the queries on one slide. The same job runs here and on Ray, and writes no result itself."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from plugin_server.annotations.features import box_of
from plugin_server.api.requests import Scope, SlideRequest
from plugin_server.api.results import Result, Summary
from plugin_server.api.scans import ScanRequest
from plugin_server.core.jobs import Job
from plugin_server.errors import (
    CancelledError,
    SlideQueryError,
    StorageError,
    UnknownPixelSizeError,
    UnreadableSlideError,
    UnsuitableSlideError,
    library_errors,
)
from plugin_server.runs.export.tables import boxed_px
from plugin_server.runs.folder import THUMBNAIL, result_name, view_name
from plugin_server.runs.records import Outcome, Query, QueryOutcome, SlideEntry, readable
from plugin_server.runs.report import views
from plugin_server.scans import kinds
from plugin_server.slides.fingerprint import fingerprint
from plugin_server.study.operations import describe
from plugin_server.study.study import Study

if TYPE_CHECKING:
    from plugin_server.engine import Engine

_KEPT = ("model", "notes", "grounder", "understood", "unused", "basis", "general_purpose")


@dataclass
class SlideResult:
    outcome: Outcome
    files: dict[str, bytes] = field(default_factory=dict)
    """For the slide's folder, by name."""


@dataclass(frozen=True)
class SlideJob:
    entry: SlideEntry
    queries: Sequence[Query]
    options: ScanRequest

    def run(self, engine: "Engine", job: Job) -> SlideResult:
        """Raises only what should stop the whole scan: a cancellation or a full disk."""
        if self.entry.problem:
            return self.failed(self.entry.problem)
        try:
            with library_errors(), ExitStack() as stack:
                return self._study(engine, self._open(engine, job, stack))
        except Exception as error:
            return self.failed(_cause(error, job))

    def failed(self, cause: str) -> SlideResult:
        failures = {query.id: QueryOutcome(status="failed", error=cause) for query in self.queries}
        return SlideResult(Outcome(mpp=self.entry.mpp, queries=failures))

    def _open(self, engine: "Engine", job: Job, stack: ExitStack) -> Study:
        def open_with(mpp: float | None) -> Study:
            scope = Scope(mpp=mpp, no_crop=self.entry.no_crop, assume_he=self.options.assume_he)
            # Not validated, since a name from a folder need not be valid Unicode.
            request = SlideRequest.model_construct(slide=self.entry.path, scope=scope)
            return stack.enter_context(engine.study(request, job))

        study, fallback = open_with(self.entry.mpp), self.options.mpp
        if fallback and not study.slide.known_pixel_size:
            study = open_with(fallback)
            study.notes.add(f"It states no pixel size, so {fallback:g} µm/px was taken, as asked.")
        return study

    def _study(self, engine: "Engine", study: Study) -> SlideResult:
        target = SlideRequest(slide=study.slide.name, scope=study.scope)
        info, files = describe(study, target).summary, fingerprint(Path(self.entry.path))
        result = SlideResult(Outcome(mpp=self.entry.mpp, fingerprint=files, info=info))
        # A question can be asked of a slide that has no nuclei to count; a search will say why not.
        with suppress(UnsuitableSlideError, UnknownPixelSizeError):
            result.outcome.counts = study.nuclei.counts()
            result.outcome.tissue_mm2 = study.tissue_mm2
        notes = study.notes
        for query in self.queries:
            study.notes = notes.copy()  # or a result would depend on the queries before it
            try:
                with library_errors():
                    answer = kinds.run(engine, study, query, target, self.options)
                result.outcome.queries[query.id] = _keep(study, query, answer, result.files)
            except Exception as error:
                cause = _cause(error, study.job)
                result.outcome.queries[query.id] = QueryOutcome(status="failed", error=cause)
        with suppress(UnreadableSlideError):
            result.files[THUMBNAIL] = views.thumbnail(study.slide)
        return result


def _keep(
    study: Study, query: Query, result: Result[Summary], files: dict[str, bytes]
) -> QueryOutcome:
    collection = result.geojson()
    features = collection["features"]
    text = readable(json.dumps(collection, ensure_ascii=False, allow_nan=False)).encode()
    summary = result.summary.model_dump(mode="json")
    failure = kinds.failure_of(result.summary)
    outcome = QueryOutcome(
        status="failed" if failure else "done",
        error=failure,
        size_bytes=len(text),
        summary={name: summary[name] for name in _KEPT if name in summary},
    )
    if query.kind == "find":
        outcome.hits = len(features)
        scores = (feature["properties"]["measurements"]["Score"] for feature in features)
        outcome.best_score = max(scores, default=None)
        outcome.box_area_px = boxed_px([box_of(feature) for feature in features])
        view = views.of_hits(study.slide, features)
    else:
        outcome.hits = len(summary["evidence"])
        outcome.summary["answer"] = summary["conclusion"] or summary["answer"]
        view = views.of_answer(study.slide, summary)
    files[result_name(query)] = text
    files[view_name(query)] = json.dumps(view).encode()
    return outcome


def _cause(error: Exception, job: Job) -> str:
    job.check()
    if isinstance(error, CancelledError | StorageError):
        raise error
    if isinstance(error, UnsuitableSlideError):  # a scan's --mpp does not overrule a file
        return readable(str(error).replace("with --mpp", "in the mpp column of a slide list"))
    if isinstance(error, SlideQueryError):
        return readable(str(error))
    if not job.trusted:
        logging.getLogger("slidequery").error("A slide of a scan failed", exc_info=error)
        return "The server failed unexpectedly on this slide. See its log."
    return readable(f"Unexpected {type(error).__name__}: {error}. Please report it.")
