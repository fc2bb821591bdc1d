"""Answering a find request with the grounder that it calls for."""

from dataclasses import replace

from plugin_server.api.find import FindRequest, FindSummary
from plugin_server.api.results import Result
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import Provisional
from plugin_server.find.boxes import boxes_of_outline
from plugin_server.find.grounders import choose
from plugin_server.find.hits import Found, Hit, HitFeatures
from plugin_server.study.study import Study


def find(study: Study, request: FindRequest) -> Result[FindSummary]:
    """The regions of the study's area that match an expression or examples, best first.

    The features are annotations in QuPath's pixels. Finding none is a result, not an error.
    """
    name, grounder = choose(study.settings, request, study.job.trusted)

    def result(found: Found) -> Result[FindSummary]:
        hits, notes = _selected(found.hits, request)
        summary = FindSummary(
            expression=request.expression,
            grounder=name,
            model=grounder.model,
            hits=len(hits),
            understood=list(found.understood),
            unused=list(found.unused),
            notes=list(dict.fromkeys([*found.notes, *notes, *study.notes.texts()])),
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


def _selected(hits: list[Hit], request: FindRequest) -> tuple[list[Hit], list[str]]:
    """The best hits in the shape that was asked for, and notes on what that left out."""
    notes = []
    if request.shape == "box":
        hits = [box for hit in hits for box in _as_boxes(hit)]
    elif any(isinstance(hit.outline_px, BoxPx) for hit in hits):
        notes.append("These regions are boxes, since this search draws no outlines.")
    good = [hit for hit in hits if round(hit.score, 4) >= (request.min_score or 0)]
    if len(good) < len(hits):
        notes.append(
            f"{len(hits) - len(good):,} of {len(hits):,} regions scored under "
            f"{request.min_score:g} and were left out."
        )
    good.sort(key=lambda hit: (-hit.score, (box := hit.box).y, box.x))
    return good[: request.top], notes


def _as_boxes(hit: Hit) -> list[Hit]:
    if isinstance(hit.outline_px, BoxPx) or hit.keeps_shape:
        return [hit]
    boxes = boxes_of_outline(hit.outline_px)
    # The figures of a whole outline would be counted once for each of its boxes.
    figures = hit.measurements if len(boxes) == 1 else {}
    return [replace(hit, outline_px=box, measurements=figures) for box in boxes]
