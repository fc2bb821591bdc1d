"""All the queries on one slide. The same job runs here and on Ray, and writes no result itself."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pathrag.quality.counts import has_too_many_unknown, reportable
from plugin_server.api.features import Feature
from plugin_server.api.requests import SlideRequest
from plugin_server.api.results import Result, Summary
from plugin_server.api.scans import ScanRequest
from plugin_server.core.classes import UNKNOWN, cell_type_of
from plugin_server.core.jobs import Job
from plugin_server.core.notes import Code
from plugin_server.core.settings import Precision
from plugin_server.core.text import encodable
from plugin_server.errors import (
    CancelledError,
    ContradictedPixelSizeError,
    ReaderCrashError,
    RequestError,
    SlideQueryError,
    StorageError,
    UnknownPixelSizeError,
    UnreadableSlideError,
    UnsuitableSlideError,
    library_errors,
)
from plugin_server.models.cells import TaughtCells
from plugin_server.operations.find.grounders import PKNET
from plugin_server.operations.slide import describe
from plugin_server.runs.folder import result_name, view_name
from plugin_server.runs.methods.recording import method_of
from plugin_server.runs.records import Method, Outcome, QueryOutcome, ScanQuery, SlideEntry
from plugin_server.runs.report import pictures, views
from plugin_server.runs.shapes import count_hits, covered_px, is_box
from plugin_server.scans import kinds
from plugin_server.scans.inputs.own_files import OwnContent
from plugin_server.scans.markers import for_marker
from plugin_server.scans.recorded import PinnedModels
from plugin_server.slides.fingerprint import fingerprint
from plugin_server.study.quality import quality_of
from plugin_server.study.study import Study

if TYPE_CHECKING:
    from plugin_server.engine import Engine

_SAME_SCALE = 0.05
_KEPT = (
    *("model", "notes", "coded_notes", "grounder", "understood", "unused"),
    *("basis", "general_purpose", "value", "unit", "tumour_source", "query"),
    *("columns", "regions", "tissue_model", "tissue_model_version", "nuclei_model", "encoder"),
    *("units", "slide", "rules"),
)
"""The fields of summaries that the tables and the report use."""
_READ_ERRORS = UnreadableSlideError, ReaderCrashError


@dataclass
class SlideResult:
    outcome: Outcome
    files: dict[str, bytes] = field(default_factory=dict)
    """For the slide's folder, by name."""
    broken_off: bool = False
    """The slide opened, but reading it failed later. That may pass."""
    method: Method | None = None


@dataclass(frozen=True)
class SlideJob:
    entry: SlideEntry
    queries: Sequence[ScanQuery]
    options: ScanRequest
    pinned: PinnedModels
    problem: str = ""
    """Why it fails without the slide being opened."""
    own: OwnContent = field(default_factory=OwnContent)

    def run(self, engine: "Engine", job: Job) -> SlideResult:
        """Raises only what should stop the whole scan: a cancellation or a full disk."""
        if self.problem:
            return self.failed(self.problem)
        study = None
        try:
            with library_errors(), ExitStack() as stack:
                for copy in self.pinned.copies.values():
                    copy.lend(engine.settings)
                study = open_study(
                    engine,
                    self.entry,
                    self.options,
                    self.own.roi_geojson,
                    job,
                    stack,
                    self.pinned.precision,
                )
                return self._study(engine, replace(study, own_nuclei=self.own.nuclei))
        except Exception as error:
            failure = self.failed(_cause(error, job))
            failure.broken_off = study is not None and isinstance(error, _READ_ERRORS)
            return failure

    def failed(self, cause: str) -> SlideResult:
        """The same failure for each of the queries."""
        failures = {query.id: QueryOutcome(status="failed", error=cause) for query in self.queries}
        return SlideResult(Outcome.of(self.entry, queries=failures))

    def _study(self, engine: "Engine", study: Study) -> SlideResult:
        is_unmapped = study.immunostain and not self.options.tissue_model
        if study.tissue_model.version != self.pinned.tissue_version and not is_unmapped:
            raise RequestError(
                f"The tissue model {study.tissue_model.name} is not the one that this run began "
                "with. Install the same slidequery everywhere, or scan into a new folder."
            )
        info = describe(study, SlideRequest(slide="-")).summary
        files = fingerprint(Path(self.entry.path))
        result = SlideResult(
            Outcome.of(self.entry, fingerprint=files, own_files=self.own.digest, info=info)
        )
        # A question can be asked of a slide that has no nuclei to count; a search will say why not.
        with suppress(UnsuitableSlideError, UnknownPixelSizeError):
            self._measure_slide(study, result.outcome)
        notes, answers = study.notes, {}
        for query in self.queries:
            self._require_whole(study)
            study.notes = notes.copy()  # or a result would depend on the queries before it
            try:
                with library_errors():
                    answers[query.id] = self._answer(engine, study, query, result)
            except _READ_ERRORS:
                raise
            except Exception as error:
                cause = _cause(error, study.job)
                result.outcome.queries[query.id] = QueryOutcome(status="failed", error=cause)
        self._require_whole(study)
        for query in self.queries:
            if answer := answers.get(query.id):
                has_outlines = result.outcome.queries[query.id].has_outlines
                view = views.of_result(study, answer, has_outlines, self.options.each)
                result.files[view_name(query)] = json.dumps(view).encode()
        with suppress(UnreadableSlideError):
            result.files |= pictures.overviews(study.slide)
        result.method = method_of(study, result.outcome)
        study.slide.check_unchanged()
        return result

    def _measure_slide(self, study: Study, outcome: Outcome) -> None:
        if any(query.kind != "embed" for query in self.queries):
            counts = study.nuclei.counts()
            outcome.counts = reportable(counts)
            if study.cell_model and not study.immunostain and not has_too_many_unknown(counts):
                own, outcome.counts = (
                    outcome.counts,
                    _by_shipped_type(outcome.counts, study.cell_model),
                )
                if study.vocabulary.has_own_cells:
                    outcome.own_counts = {
                        it.name: own[it.name] for it in study.cell_card.classes if not it.unlearned
                    }
        outcome.tissue_mm2 = study.tissue_mm2
        outcome.unreliable_share = quality_of(study).unreliable

    def _require_whole(self, study: Study) -> None:
        """A disk that is away for a moment looks just like a damaged tile."""
        if (damage := study.notes.get(Code.DAMAGE)) and not self.options.accept_damage:
            share = damage.facts["pixels"] / study.area.outline_px.area
            raise UnreadableSlideError(
                f"{100 * share:.2g}% of {study.slide.name} could not be read.",
                remedy="Run the scan again. If the file itself is damaged, {accept_damage} "
                "keeps the results of the rest.",
            )

    def _answer(
        self, engine: "Engine", study: Study, query: ScanQuery, result: SlideResult
    ) -> Result[Summary] | None:
        """Run a query, and put its outcome and its file into `result`."""
        answer, outcome = None, QueryOutcome(status="done")
        if query.kind == "embed":
            about, content, outcome.revision = kinds.embed(study, self.options)
        else:
            vlm = self.pinned.vlms.get(query.id, self.options.vlm)
            options = self.options.model_copy(update={"vlm": vlm})
            answer, outcome.revision = kinds.run(engine, study, query, options)
            answer = replace(answer, features=list(answer.features))
            text = json.dumps(answer.geojson(), ensure_ascii=False, allow_nan=False)
            about, content = answer.summary, encodable(text).encode()
        summary: dict[str, Any] = about.model_dump(mode="json")
        outcome.summary = {name: summary[name] for name in _KEPT if name in summary}
        outcome.size_bytes, outcome.sha256 = len(content), hashlib.sha256(content).hexdigest()
        if answer and query.kind == "find":
            self._count(engine, study, query, answer.features, outcome)
        elif query.kind == "ask":
            outcome.hits = len(summary["evidence"])
            outcome.summary["answer"] = summary["conclusion"] or summary["answer"]
            if summary["failures"]:  # so that a resumed scan asks the model again
                outcome.status, outcome.error = "failed", " ".join(summary["failures"])
        else:
            outcome.hits = summary["tiles"] if query.kind == "embed" else len(summary["regions"])
        result.outcome.queries[query.id], result.files[result_name(query)] = outcome, content
        return answer

    def _count(
        self,
        engine: "Engine",
        study: Study,
        query: ScanQuery,
        hits: Sequence[Feature],
        outcome: QueryOutcome,
    ) -> None:
        """Boxes hold much that was not sought, so a search for them is given an area by outline."""
        is_pknet = outcome.summary["grounder"] == PKNET.name
        # Some of PKNet's weights give boxes whatever is asked, so there only the hits can tell.
        as_asked = self.options.shape == "outline" and not (is_pknet and hits)
        outlined = as_asked or not all(map(is_box, hits))
        count_hits(outcome, hits, outlined)
        if not outlined and not is_pknet:  # its outlines would take a second pass of the network
            outlines = kinds.outlines_behind(engine, study, query, self.options)
            outcome.outline_area_px = None if outlines is None else covered_px(outlines)


def open_study(
    engine: "Engine",
    entry: SlideEntry,
    options: ScanRequest,
    roi_geojson: str,
    job: Job,
    stack: ExitStack,
    precision: Precision | None,
) -> Study:
    """Open a slide until `stack` closes.

    The scan's `mpp` is for a slide that states none, and confirms that of one that states the same.
    """

    def open_with(mpp: float | None) -> Study:
        view = {"no_crop": entry.no_crop, "series": entry.series}
        scope = kinds.scope_of(
            for_marker(options, entry.marker), mpp=mpp, roi_geojson=roi_geojson, **view
        )
        scope = scope.model_copy(update={"stain_vectors": entry.stain_vectors})
        # Not validated, since a name from a folder need not be valid Unicode.
        request = SlideRequest.model_construct(slide=entry.path, scope=scope)
        return stack.enter_context(engine.study(request, job, precision))

    study = open_with(entry.mpp)
    if options.mpp and not study.slide.known_pixel_size:
        study = open_with(options.mpp)
        text = f"It states no pixel size, so {options.mpp:g} µm/px was taken, as asked."
        study.notes.add(text, Code.GIVEN_SCALE, mpp=options.mpp)
    elif stated := study.slide.stated_pixel_size:
        used = study.slide.pixel_size.x_um
        is_the_files = entry.from_project and math.isclose(used, stated.x_um, rel_tol=1e-3)
        confirmed = bool(entry.mpp) and not is_the_files
        confirmed |= math.isclose(options.mpp or 0, used, rel_tol=_SAME_SCALE)
        study.scope = study.scope.model_copy(update={"mpp_confirmed": confirmed})
    return study


def _by_shipped_type(counts: dict[str, int], model: TaughtCells) -> dict[str, int]:
    """A cell model's counts, summed by role under the shipped names. The rest are "Other"."""
    names = {each.role: each.name for each in model.nuclei.card.classes}
    totals = {**dict.fromkeys(names.values(), 0), UNKNOWN: counts[UNKNOWN]}
    for each in model.card.classes:
        name = names.get(cell_type_of(each.role), "Other")
        totals[name] = totals.get(name, 0) + counts[each.name]
    return totals


def _cause(error: Exception, job: Job) -> str:
    job.check()
    if isinstance(error, CancelledError | StorageError):
        raise error
    if isinstance(error, UnsuitableSlideError | ContradictedPixelSizeError):
        # A scan's --mpp does not overrule a file.
        return encodable(error.worded({"mpp": "the mpp column of a slide list"}))
    if isinstance(error, SlideQueryError):
        return encodable(error.worded())
    if not job.trusted:
        logging.getLogger("slidequery").error("A slide of a scan failed", exc_info=error)
        return "The server failed unexpectedly on this slide. See its log."
    return encodable(f"Unexpected {type(error).__name__}: {error}. Please report it.")
