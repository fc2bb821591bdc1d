"""Answering a request for a tissue map."""

import numpy as np

from plugin_server.api.features import JsonFeatures, to_json
from plugin_server.api.results import Result
from plugin_server.api.tissue import TissueRequest, TissueSummary
from plugin_server.core.classes import UNKNOWN
from plugin_server.core.jobs import Progress
from plugin_server.errors import RequestError
from plugin_server.evaluate.notes import map_notes
from plugin_server.index.snapshots import Arrays
from plugin_server.operations.tissue.annotations import tissue_features
from plugin_server.operations.tissue.provisional import show_early
from plugin_server.operations.tissue.tiles import tile_features
from plugin_server.study import quality_checks
from plugin_server.study.quality import quality_outlines
from plugin_server.study.study import Study

_REVISION = 2
"""Raise this when the outlines or their annotations change, so that stored ones are not used."""


def map_tissue(study: Study, request: TissueRequest) -> Result[TissueSummary]:
    """The classes of tissue in the study's area, as annotations in QuPath's pixels."""
    model = study.tissue_model
    if request.tiles and request.quality:
        raise RequestError("Tiles come without outlines.", remedy="Give {tiles} or {quality}.")
    if request.tiles:
        tiles = tile_features(study)
        notes = [*study.notes, *map_notes(0, model.card)]
        return Result(
            TissueSummary(model=f"{model.name} ({model.version})", coded_notes=notes), tiles
        )
    if request.provisional:
        show_early(study)
    areas = study.tissue_map.areas_mm2(study.area)
    of_tissue = study.tissue_map.of_tissue(areas)
    unknown = of_tissue[UNKNOWN] / (sum(of_tissue.values()) or 1)
    summary = TissueSummary(
        model=f"{model.name} ({model.version})",
        areas_mm2=areas,
        tissue_mm2=sum(of_tissue.values()),
        not_tissue=[name for name in areas if name not in of_tissue],
        coded_notes=[*study.notes, *map_notes(unknown, model.card)],
    )
    return Result(summary, _features(study, summary, request.quality))


def _features(study: Study, summary: TissueSummary, quality: bool) -> JsonFeatures:
    """Tracing a whole slide takes seconds, so its annotations are kept with the index."""
    layers = [layer.name for layer in study.layers_of(study.tissue_model)]
    rules = _REVISION, quality and quality_checks.REVISION
    key = rules, summary.model, layers, summary.notes, study.area.outline_px.wkb_hex

    def traced() -> Arrays:
        study.job.emit(Progress("Tracing outlines"))
        features = list(tissue_features(study, study.tissue_map, summary.notes))
        if quality:
            identity = study.slide.fingerprint, "quality"
            features += [each.feature(*identity, each.name) for each in quality_outlines(study)]
        return {"lines": np.frombuffer("\n".join(map(to_json, features)).encode(), np.uint8)}

    lines = study.kept("outlines", key, traced)["lines"].tobytes().splitlines()
    return JsonFeatures([line.decode() for line in lines])
