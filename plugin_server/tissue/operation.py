"""Answering a request for a tissue map."""

import numpy as np

from pathrag.tissue import UNKNOWN
from plugin_server.api.features import JsonFeatures, to_json
from plugin_server.api.results import Result
from plugin_server.api.tissue import TissueRequest, TissueSummary
from plugin_server.core.jobs import Progress
from plugin_server.index.snapshots import Arrays
from plugin_server.study.quality import quality_outlines
from plugin_server.study.study import Study
from plugin_server.study.tissue_models import model_caveats
from plugin_server.tissue.annotations import tissue_features
from plugin_server.tissue.provisional import show_early

_REVISION = 1
"""Raise this when the outlines or their annotations change, so that stored ones are not used."""
_NOTABLE_UNKNOWN = 0.01


def map_tissue(study: Study, request: TissueRequest) -> Result[TissueSummary]:
    """The classes of tissue in the study's area, as annotations in QuPath's pixels."""
    model = study.tissue_model
    if request.provisional:
        show_early(study)
    areas = study.tissue_map.areas_mm2(study.area)
    total = sum(areas.values())
    if areas[UNKNOWN] > _NOTABLE_UNKNOWN * total:
        study.notes.add(
            f"{areas[UNKNOWN] / total:.0%} of the tissue is unlike anything that the model "
            "learned, and is marked Unknown.",
            "unknown",
        )
    if model.name == "default":
        study.notes.add("Epithelium is tumour and benign alike: this model cannot tell them apart.")
    for caveat in model_caveats(model.name, model.classes if total else ()):
        study.notes.add(caveat)
    summary = TissueSummary(
        model=f"{model.name} ({model.version})",
        areas_mm2=areas,
        tissue_mm2=total,
        notes=study.notes.texts(),
    )
    return Result(summary, _features(study, summary, request.quality))


def _features(study: Study, summary: TissueSummary, quality: bool) -> JsonFeatures:
    """Tracing a whole slide takes seconds, so its annotations are kept with the index."""
    key = _REVISION, summary.model, summary.notes, study.area.outline_px.wkb_hex, quality

    def traced() -> Arrays:
        study.job.emit(Progress("Tracing outlines"))
        features = list(tissue_features(study, study.tissue_map))
        if quality:
            identity = study.slide.fingerprint, "quality"
            features += [each.feature(*identity, each.name) for each in quality_outlines(study)]
        return {"lines": np.frombuffer("\n".join(map(to_json, features)).encode(), np.uint8)}

    lines = study.kept("outlines", key, traced)["lines"].tobytes().splitlines()
    return JsonFeatures([line.decode() for line in lines])
