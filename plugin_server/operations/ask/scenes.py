"""The asked part of a slide as Path-RAG's scene. Its pixels are QuPath's."""

import math
from functools import cache, partial

import numpy as np
import shapely

from pathrag.method import Normalisation
from pathrag.nuclei import Nuclei
from pathrag.scene import Box, Scene
from pathrag.stain import Stain, check_stain
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import BoxPx, PixelSize, Rgb
from plugin_server.evaluate.census import in_area
from plugin_server.operations.ask.normalised import normalised_nuclei
from plugin_server.study.own_nuclei import assumed_pixel_size
from plugin_server.study.study import Study
from plugin_server.study.suitability import COARSEST_MPP

VIEW_PX = 896
"""The longest side of a picture for a model, which is what MedGemma takes."""
_GLASS = 243


def scene_of(study: Study, normalisation: Normalisation, *, measure_tissue: bool = True) -> Scene:
    """Check the stain, and if it is H&E find the nuclei and map the tissue.

    Other images need no pixel size.
    """
    known, size = study.slide.known_pixel_size, assumed_pixel_size(study.slide)
    left, top, right, bottom = study.area.box.corners
    box = Box(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
    stain = study.stain if known else check_stain(study.slide.read_within(study.slide.box, 1024))
    if study.immunostain and (known or not study.own_nuclei):
        study.require_stain()
        stain = Stain.IMMUNOSTAIN
    is_he = stain is Stain.HE or (study.scope.assume_he and stain is not Stain.BLANK)
    nuclei, mapped = Nuclei.concatenate([]), False
    if study.own_nuclei:
        nuclei = study.given_nuclei[in_area(study.area, size, study.given_nuclei.xy_um)]
        mapped = bool(
            known and (is_he or study.immunostain) and max(size.x_um, size.y_um) <= COARSEST_MPP
        )
    elif study.immunostain:
        if normalisation is not Normalisation.NONE:
            study.require_he()
        nuclei, mapped = study.nuclei, True
    elif is_he or (known and stain is Stain.BLANK):
        study.slide.pixel_size  # noqa: B018 (raises if it is unknown)
        nuclei, mapped = normalised_nuclei(study, normalisation), True
        stain = Stain.HE if len(nuclei) or study.tissue_mm2 else Stain.BLANK
    areas = cache(partial(_class_areas, study)) if mapped and measure_tissue else None
    return Scene(
        box=box,
        read=partial(_view, study),
        stain=stain,
        nuclei=nuclei,
        um_per_px=(size.x_um, size.y_um),
        calibrated=known is not None,
        whole=study.area.outline_px.covers(shapely.box(*study.slide.box.corners)),
        tissue_mm2=sum(areas(None).values()) if areas else None,
        class_areas=areas,
        given=bool(study.own_nuclei),
        unlearned=study.cell_card.unlearned,
        graded=bool(study.immunostain),
        cell_roles={card.name: card.role or "" for card in study.cell_card.classes},
        tissue_roles={card.name: card.role or "" for card in study.tissue_card.classes},
    )


def _class_areas(study: Study, box: Box | None) -> dict[str, float]:
    outline = study.area.outline_px
    outline = outline if box is None else polygons_of(outline.intersection(shapely.box(*box)))
    return {} if outline.is_empty else study.tissue_map.tissue_areas_mm2(Area(outline))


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
