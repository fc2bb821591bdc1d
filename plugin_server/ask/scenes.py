"""The asked part of a slide as Path-RAG's scene. Its pixels are QuPath's."""

import math
from functools import partial

import numpy as np
import shapely

from pathrag.method import Normalisation
from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.scene import Box, Labels, Scene
from pathrag.stain import Stain, check_stain
from plugin_server.api.ask import OwnNuclei
from plugin_server.ask.gauge import MapGauge
from plugin_server.ask.normalised import normalised_nuclei
from plugin_server.core.geometry import BoxPx, PixelSize, Rgb
from plugin_server.study.own_nuclei import own_nuclei_in
from plugin_server.study.study import Study
from plugin_server.study.suitability import COARSEST_MPP

VIEW_PX = 896
"""The longest side of a picture for a model, which is what MedGemma takes."""
_GLASS = 243


def scene_of(
    study: Study,
    normalisation: Normalisation,
    own: OwnNuclei | None,
    *,
    measure_tissue: bool = True,
) -> Scene:
    """Check the stain, and if it is H&E find the nuclei and map the tissue.

    Other images need no pixel size.
    """
    known = study.slide.known_pixel_size
    size = known or PixelSize(DETECTOR_MPP, DETECTOR_MPP)
    left, top, right, bottom = study.area.box.corners
    box = Box(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
    stain = study.stain if known else check_stain(study.slide.read_within(study.slide.box, 1024))
    is_he = stain is Stain.HE or (study.scope.assume_he and stain is not Stain.BLANK)
    labels: Labels | None = None
    nuclei, mapped = Nuclei.concatenate([]), False
    if own:
        nuclei, labels = own_nuclei_in(study, own, size)
        mapped = bool(known and is_he and max(size.x_um, size.y_um) <= COARSEST_MPP)
    elif is_he or (known and stain is Stain.BLANK):
        study.slide.pixel_size  # noqa: B018 (raises if it is unknown)
        nuclei, mapped = normalised_nuclei(study, normalisation), True
        stain = Stain.HE if len(nuclei) or study.tissue_mm2 else Stain.BLANK
    gauge = MapGauge(study) if mapped and measure_tissue else None
    return Scene(
        box=box,
        read=partial(_view, study),
        stain=stain,
        nuclei=nuclei,
        um_per_px=(size.x_um, size.y_um),
        calibrated=known is not None,
        whole=study.area.outline_px.covers(shapely.box(*study.slide.box.corners)),
        tissue_mm2=sum(gauge.composition().values()) if gauge else None,
        gauge=gauge,
        own_labels=labels,
        notes=tuple(study.notes.texts()),
    )


def _view(study: Study, box: Box) -> Rgb:
    """The pixels of `box`, with glass over all that the user did not ask about."""
    study.job.check()
    size = study.slide.known_pixel_size or PixelSize(1, 1)
    finest = min(size.x_um, size.y_um)
    sides = np.array([box.width * size.x_um, box.height * size.y_um]) / finest
    width, height = (
        np.maximum(np.rint(sides * min(VIEW_PX / sides.max(), 1)), 8).astype(int).tolist()
    )
    rgb = study.slide.read(BoxPx.from_corners(*box), width, height)
    outline = study.area.outline_px
    if outline.covers(shapely.box(*box)):
        return rgb
    x = box.left + (np.arange(width) + 0.5) * box.width / width
    y = box.top + (np.arange(height) + 0.5) * box.height / height
    inside = shapely.intersects_xy(outline, x[None], y[:, None])
    return np.where(inside[..., None], rgb, np.uint8(_GLASS))
