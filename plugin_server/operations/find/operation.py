"""Answering a find request with the grounder that it calls for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from plugin_server.api.find import FindRequest, FindSummary
from plugin_server.api.results import Result
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import Provisional
from plugin_server.core.notes import Code, Note
from plugin_server.operations.find.boxes import boxes_of_outline
from plugin_server.operations.find.figures import without
from plugin_server.operations.find.grounders import (
    MEASURED,
    Grounder,
    choose,
    entry_for,
    tumour_source,
)
from plugin_server.operations.find.hits import Found, Hit, HitFeatures
from plugin_server.operations.reading import read_with_help
from plugin_server.query import WordingError, read_expression, to_json
from plugin_server.query.tumour import source_notes
from plugin_server.study.study import Study


def find(study: Study, request: FindRequest) -> Result[FindSummary]:
    """The regions of the study's area that match an expression or examples, best first.

    The features are annotations in QuPath's pixels. Finding none is a result, not an error.
    """
    name, grounder, reworded = _grounder(study, request)
    stated = tumour_source(name, grounder, request)

    def result(found: Found) -> Result[FindSummary]:
        hits, notes = _selected(found.hits, request)
        if study.cell_model and (unlearned := study.cell_card.unlearned):
            hits = [replace(it, measurements=without(it.measurements, unlearned)) for it in hits]
        summary = FindSummary(
            expression=request.expression,
            grounder=name,
            model=grounder.model,
            hits=len(hits),
            understood=list(found.understood),
            unused=list(found.unused),
            coded_notes=[*reworded, *source_notes(stated), *found.notes, *notes, *study.notes],
            query=found.query,
            count=found.count,
            tumour_source=stated or found.tumour_source,
            knowledge=list(found.knowledge),
        )
        identity = found.identity or " ".join(request.expression.casefold().split())
        return Result(summary, HitFeatures(hits, summary, study.slide.fingerprint, identity))

    def show_early(found: Found) -> None:
        if features := result(found).features:
            study.job.emit(Provisional(features))

    if request.provisional and (search_early := getattr(grounder, "search_early", None)):
        search_early(study, show_early)
    return result(grounder.search(study))


def _grounder(study: Study, request: FindRequest) -> tuple[str, Grounder, Sequence[Note]]:
    """The grounder and its name, with a note if a language model had to read the expression."""
    settings, job = study.settings, study.job
    try:
        return *choose(settings, request, job.trusted), ()
    except WordingError:
        if entry_for(settings, request) is not MEASURED:
            raise
    read = partial(read_expression, vocabulary=study.vocabulary)
    reading = read_with_help(read, request.expression, study.vocabulary, settings, study.pool, job)
    as_json = request.model_copy(update={"expression": to_json(reading.query)})
    return *choose(settings, as_json, job.trusted), reading.notes[:1]


def _selected(hits: list[Hit], request: FindRequest) -> tuple[list[Hit], list[Note]]:
    """The best hits in the shape that was asked for, and notes on what that left out."""
    notes = []
    if request.shape == "box":
        hits = [box for hit in hits for box in _as_boxes(hit)]
    elif any(isinstance(hit.outline_px, BoxPx) for hit in hits):
        text = "These regions are boxes, since this search draws no outlines."
        notes.append(Note(text, Code.SHAPE))
    good = [hit for hit in hits if round(hit.score, 4) >= (request.min_score or 0)]
    if lost := len(hits) - len(good):
        text = (
            f"{lost:,} of {len(hits):,} regions scored under {request.min_score:g} "
            "and were left out."
        )
        notes.append(Note(text, Code.BELOW_MIN_SCORE, {"left_out": lost, "count": len(hits)}))
    good.sort(key=lambda hit: (-hit.score, (box := hit.box).y, box.x))
    return good[: request.top], notes


def _as_boxes(hit: Hit) -> list[Hit]:
    if isinstance(hit.outline_px, BoxPx) or hit.keeps_shape:
        return [hit]
    boxes = boxes_of_outline(hit.outline_px)
    # The figures of a whole outline would be counted once for each of its boxes.
    figures = hit.measurements if len(boxes) == 1 else {}
    return [replace(hit, outline_px=box, measurements=figures) for box in boxes]
