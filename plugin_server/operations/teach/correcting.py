"""Teaching as a correction of a shipped map: which map, and what became of it."""

import numpy as np

from pathrag.tissue import GLASS_LABEL, SHIPPED_MODELS, UNKNOWN
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.teaching.correction import Correction, correction_of, mapped_by
from pathrag.tissue.teaching.model import TaughtModel
from plugin_server.api.teach import TeachRequest
from plugin_server.errors import RequestError
from plugin_server.models.registry import shipped_tissue_model
from plugin_server.operations.teach.lesson import Lesson
from plugin_server.operations.teach.report import counted
from plugin_server.query.refusals import quoted


def map_to_correct(request: TeachRequest) -> EnsembleModel | None:
    """The model that the request names. Raises if it cannot be corrected."""
    if not request.corrects:
        return None
    if request.cells or any(slide.scope.marker for slide in request.slides):
        raise RequestError(
            "Only the tissue map of an H&E slide can be corrected.", remedy="Leave out {corrects}."
        )
    if request.corrects not in SHIPPED_MODELS:
        raise RequestError(
            f"{quoted(request.corrects)} is not a built-in map, so it cannot be corrected.",
            remedy=f"Give {' or '.join(SHIPPED_MODELS)} as {{corrects}}.",
        )
    model = shipped_tissue_model(request.corrects).model
    assert isinstance(model, EnsembleModel)
    return model


def correction_from(lesson: Lesson, base: EnsembleModel) -> Correction:
    """Which of the map's labels each class was drawn over."""
    drawn = [
        (example.label, mapped)
        for example, mapped in zip(lesson.examples, lesson.mapped, strict=True)
        if not example.rejected and example.label < len(lesson.classes)
    ]
    return correction_of(base, drawn, [each.on_glass for each in lesson.classes])


def correction_lines(lesson: Lesson, model: TaughtModel, correction: Correction) -> list[str]:
    """What each class takes the place of, and how much of the sampled tissue changes."""
    labels = "glass", UNKNOWN, *correction.base.classes
    examples = counted(len(lesson.examples), "annotation")
    lines = [f"Corrected the {correction.base.name} map with {examples}."]
    for name, replaces in zip(model.taught_classes, correction.replaces, strict=True):
        if others := [labels[n] for n in np.flatnonzero(replaces) if labels[n] != name]:
            lines.append(f"{name} replaces {' and '.join(others)} where it looks like yours.")
        else:
            lines.append(f"{name} replaces nothing, and keeps the tissue that looks like yours.")
    tissue = changed = 0
    for tile in lesson.sample:
        rows = slice(0, len(tile.counted))
        before = mapped_by(correction.base, tile.planes.features, rows)[0][tile.counted]
        after = model.classify(tile.planes, rows)[0][tile.counted]
        tissue += int(np.count_nonzero(after != GLASS_LABEL))
        changed += int(np.count_nonzero(after != before))
    if tissue:
        share = f"About {changed / tissue:.0%}" if changed >= tissue / 100 else "Under 1%"
        lines.append(f"{share} of the tissue changes class. If too much does, draw it back.")
    return lines
