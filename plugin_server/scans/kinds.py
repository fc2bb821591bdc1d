"""What differs between a scan's kinds of query: checking one, and running it on a slide."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plugin_server.api import operations
from plugin_server.api.ask import AskRequest, OwnNuclei
from plugin_server.api.embed import require_h5py
from plugin_server.api.features import Feature
from plugin_server.api.find import FindRequest
from plugin_server.api.measure import MeasureRequest
from plugin_server.api.requests import IMMUNOSTAIN_FIELDS, Scope
from plugin_server.api.results import Result, Summary
from plugin_server.api.scans import ScanRequest
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Settings
from plugin_server.operations.find import grounders
from plugin_server.operations.reading import cards_for
from plugin_server.query import Vocabulary
from plugin_server.runs.records import ScanQuery
from plugin_server.study.study import Study

if TYPE_CHECKING:
    from plugin_server.engine import Engine

MEASURE = ScanQuery(kind="measure", text="Measurements")
EMBED = ScanQuery(kind="embed", text="Embeddings")
_REVISIONS = {"ask": 10, "measure": 7, "embed": 1}
"""Raise one when a correction changes that operation's results. A grounder states its own."""


def scope_of(options: ScanRequest, **of_the_slide: Any) -> Scope:
    """How a scan opens a slide."""
    models = {"nuclei_model", "tissue_model", "cell_model"}
    shared = options.model_dump(
        include={"assume_he", "assume_tumour", *models, *IMMUNOSTAIN_FIELDS}
    )
    shared["roi_class"] = options.roi_class if of_the_slide.get("roi_geojson") else ""
    return Scope(**shared, **of_the_slide)


def check(engine: "Engine", query: ScanQuery, options: ScanRequest, job: Job) -> None:
    """Raise now if the query would be refused on every slide that has no regions of tumour."""
    target: dict[str, Any] = {"slide": "-", "scope": scope_of(options)}
    if query.kind == "ask":
        from plugin_server.models.language.catalogue import Models
        from plugin_server.operations.ask.operation import check_tumour, plan

        request = AskRequest(**target, question=query.text, vlm=options.vlm)
        plan(request, models := Models(engine.settings, engine.pool), job)
        if not options.nuclei:
            cards = cards_for(engine.settings, request.scope, None, job.trusted)
            check_tumour(request, Vocabulary.of(*cards, options.assume_tumour), models, job)
    elif query.kind == "measure" and options.columns and not options.nuclei:
        from plugin_server.operations.measure.columns import read_columns

        cards = cards_for(engine.settings, target["scope"], None, job.trusted)
        read_columns(options.columns, Vocabulary.of(*cards, options.assume_tumour), options.each)
    elif query.kind == "embed":
        require_h5py()
    elif query.kind == "find" and not options.nuclei:  # own nuclei bring words of their own
        grounders.choose(engine.settings, _search(query, target, options), job.trusted)


def run(
    engine: "Engine", study: Study, query: ScanQuery, options: ScanRequest
) -> tuple[Result[Summary], int]:
    """The result of a search, a question or a measurement, and the revision of its method."""
    target: dict[str, Any] = {"slide": study.slide.name, "scope": study.scope}
    if query.kind == "find":
        search = _search(query, target, options, study.own_nuclei)
        found = engine.on_slide(operations.FIND, study, search)
        return found, _revision_of(search, engine.settings, study.job)
    target["nuclei"] = study.own_nuclei
    result: Result[Summary]
    if query.kind == "ask":
        question = AskRequest(**target, question=query.text, vlm=options.vlm)
        result = engine.on_slide(operations.ASK, study, question)
    else:
        shared = options.model_dump(include={"each", "hotspot_mm2", "columns", "with_slide"})
        measuring = MeasureRequest(**target, **shared, amounts=True, draw=True)
        result = engine.on_slide(operations.MEASURE, study, measuring)
    return result, _REVISIONS[query.kind]


def outlines_behind(
    engine: "Engine", study: Study, query: ScanQuery, options: ScanRequest
) -> Sequence[Feature] | None:
    """The outlines of what a search has boxed, for its area. None if they would show other things.

    `top` and `min_score` choose among boxes.
    """
    if options.top or options.min_score:
        return None
    return run(engine, study, query, options.model_copy(update={"shape": "outline"}))[0].features


def embed(study: Study, options: ScanRequest) -> tuple[Summary, bytes, int]:
    """The summary of a slide's embeddings, their HDF5 file, and the revision of the method."""
    from plugin_server.operations.teach.embed import embeddings_of

    embeddings = embeddings_of(study, options.encoder)
    with tempfile.TemporaryDirectory() as folder:
        embeddings.save(file := Path(folder, "embeddings.h5"))
        return embeddings.summary, file.read_bytes(), _REVISIONS["embed"]


def _search(
    query: ScanQuery, target: dict[str, Any], options: ScanRequest, nuclei: OwnNuclei | None = None
) -> FindRequest:
    flags = options.model_dump(include={"top", "shape", "min_score"})
    if query.examples:
        return FindRequest(**target, like_geojson=query.examples, **flags)
    flags |= options.model_dump(include={"grounder", "weights", "all_tiles"})
    return FindRequest(**target, expression=query.text, nuclei=nuclei, **flags)


def _revision_of(search: FindRequest, settings: Settings, job: Job) -> int:
    return grounders.choose(settings, search, job.trusted)[1].revision
