"""How far an area's results can be trusted, as shares and as outlines."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from plugin_server.annotations.features import Annotation
from plugin_server.core.area import Area
from plugin_server.core.notes import Code
from plugin_server.slides.ground import Ground
from plugin_server.study.quality_checks import BLURRED, FADED, faulty_shares
from plugin_server.study.study import Study

_SMALLEST_OUTLINE_CELLS = 16
_OUTLINED = {
    "blur": ("Out of focus", (255, 140, 0)),
    "fading": ("Weak stain", (0, 170, 170)),
    "ink": ("Ink", (40, 40, 40)),
}


@dataclass(frozen=True)
class ImageQuality:
    """Shares of an area, from 0 to 1."""

    blurred: float
    """Of its tissue, that which is out of focus."""
    faded: float
    """Of its tissue, that whose haematoxylin is weak."""
    unreliable: float
    """Of its tissue, that which is either; or all of it, if the pixel size looks wrong."""
    inked: float
    """Of all that is not bare glass, that which is ink. It is left out, so it is not tissue."""


def quality_of(study: Study, area: Area | None = None) -> ImageQuality:
    """Judge the study's area, or an `area` within it.

    The scale counts once the study's nuclei have been asked for.
    """
    area = area or study.area
    blurred, weak, either = faulty_shares(study.layers, study.quality_verdicts, area)
    _, tissue, ink = study.ground_map.label_areas_mm2(area, len(Ground)).tolist()
    unreliable = 1.0 if study.notes.get(Code.IMPLAUSIBLE_SCALE) else either
    return ImageQuality(blurred, weak, unreliable, ink / (tissue + ink) if ink else 0.0)


def fault_masks(study: Study) -> dict[str, NDArray[np.bool_]]:
    """The cells of the study's maps that have each fault."""
    study.prepare()
    ground, labels = study.ground_map.labels, study.quality_verdicts["labels"]
    factor = len(ground) // len(labels)
    labels = labels.repeat(factor, axis=0).repeat(factor, axis=1) * (ground == Ground.TISSUE)
    return {
        "blur": labels & BLURRED > 0,
        "fading": labels & FADED > 0,
        "ink": ground == Ground.ARTEFACT,
    }


def quality_outlines(study: Study) -> list[Annotation]:
    """Outlines, in QuPath's pixels, of what is out of focus, weakly stained or under ink."""
    from pathrag.tissue.outlines import trace_mask

    masks, ground = fault_masks(study), study.ground_map
    size, annotations = study.slide.pixel_size, []
    for fault, (name, colour) in _OUTLINED.items():
        traced = ground.to_px(np.array(trace_mask(masks[fault], _SMALLEST_OUTLINE_CELLS), object))
        for part in shapely.get_parts(shapely.intersection(traced, study.area.outline_px)):
            if part.area:
                area = {"Area µm^2": part.area * size.x_um * size.y_um}
                kind = {"kind": "quality"}
                annotations.append(Annotation(part, name, name, "", area, kind, colour))
    return annotations
