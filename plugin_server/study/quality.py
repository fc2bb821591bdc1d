"""How far an area's results can be trusted: its focus, its stain, its glass and its scale."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.quality.marks import is_tinted
from pathrag.quality.verdicts import faded, glass_colour, out_of_focus, scale_doubt, sharpness
from plugin_server.annotations.features import Annotation
from plugin_server.core.area import Area
from plugin_server.core.raster import CellMap
from plugin_server.index.layer import CELLS
from plugin_server.index.quality import GLASS_SHARE, QUALITY_CELLS, TISSUE_SHARE
from plugin_server.index.snapshots import Arrays
from plugin_server.slides.ground import Ground

if TYPE_CHECKING:
    from plugin_server.study.study import Study

REVISION = 1
"""Raise this when the limits of `pathrag.quality` change, so that kept verdicts are not used."""
NOTABLE_SHARE = 0.05
"""A fault gets a note from this share of the tissue on."""
_BLURRED, _FADED = 1, 2
"""The bits of a cell's label."""
_SCALE_TILES = 12
_SMALLEST_OUTLINE_CELLS = 16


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


def quality_of(study: "Study", area: Area | None = None) -> ImageQuality:
    """Judge the study's area, or an `area` within it.

    The scale counts once the study's nuclei have been asked for.
    """
    area = area or study.area
    blurred, weak, either = _shares(study, area)
    _, tissue, ink = study.ground_map.label_areas_mm2(area, len(Ground)).tolist()
    unreliable = 1.0 if study.notes.facts("implausible scale") else either
    return ImageQuality(blurred, weak, unreliable, ink / (tissue + ink) if ink else 0.0)


def note_quality(study: "Study", with_nuclei: bool) -> None:
    """Add a note for each fault of the area. `with_nuclei` has its scale judged too."""
    verdicts = study.quality_verdicts
    blurred, weak, _ = _shares(study, study.area)
    if blurred >= NOTABLE_SHARE:
        text = f"{blurred:.0%} of the tissue is out of focus, so results there are unreliable."
        study.notes.add(text, "focus", share=blurred)
    if weak >= NOTABLE_SHARE:
        text = (
            f"{weak:.0%} of the tissue has a weak or faded haematoxylin stain, so results there "
            "are unreliable; lymphocytes in particular are missed."
        )
        study.notes.add(text, "weak stain", share=weak)
    if len(verdicts["glass"]) and is_tinted(verdicts["glass"]):
        red, green, blue = colour = verdicts["glass"].round().astype(int).tolist()
        text = (
            f"The glass is tinted (red {red}, green {green}, blue {blue}). It was not counted as "
            "tissue, but the tint makes nuclei read darker than they are."
        )
        study.notes.add(text, "tinted glass", colour=colour)
    if with_nuclei:
        _note_scale(study, verdicts)


def quality_outlines(study: "Study") -> list[Annotation]:
    """Outlines, in QuPath's pixels, of what is out of focus, weakly stained or under ink."""
    from pathrag.tissue.outlines import trace_mask

    study.prepare()
    ground, labels = study.ground_map, study.quality_verdicts["labels"]
    factor = len(ground.labels) // len(labels)
    labels = labels.repeat(factor, axis=0).repeat(factor, axis=1) * (ground.labels == Ground.TISSUE)
    faults = (
        ("Out of focus", labels & _BLURRED > 0, (255, 140, 0)),
        ("Weak stain", labels & _FADED > 0, (0, 170, 170)),
        ("Ink", ground.labels == Ground.ARTEFACT, (40, 40, 40)),
    )
    size, annotations = study.slide.pixel_size, []
    for name, mask, colour in faults:
        traced = ground.to_px(np.array(trace_mask(mask, _SMALLEST_OUTLINE_CELLS), object))
        for part in shapely.get_parts(shapely.intersection(traced, study.area.outline_px)):
            if part.area:
                area = {"Area µm^2": part.area * size.x_um * size.y_um}
                kind = {"kind": "quality"}
                annotations.append(Annotation(part, name, name, "", area, kind, colour))
    return annotations


def judge_cells(study: "Study") -> Arrays:
    """Each 64 µm cell's `labels` and share of `tissue`, and the usual `sharpness` and `glass`."""
    key = REVISION, study.quality_layer.array.folder.name
    return study.kept("quality", key, lambda: _judged(study))


def _judged(study: "Study") -> Arrays:
    study.layers.fill(study.ground_layer, study.quality_layer)
    cells = _stitched(study)
    tissue = cells[..., TISSUE_SHARE]
    labels = _BLURRED * out_of_focus(cells, tissue) + _FADED * faded(cells, tissue)
    sharp = sharpness(cells, tissue)
    judged = sharp[np.isfinite(sharp)]
    return {
        "labels": labels.astype(np.uint8),
        "tissue": tissue.astype(np.float16),
        "sharpness": np.array(np.median(judged) if len(judged) else np.nan),
        "glass": glass_colour(cells, cells[..., GLASS_SHARE]),
    }


def _stitched(study: "Study") -> NDArray[np.float32]:
    rows, columns = study.layers.span
    side, _, depth = study.quality_layer.array.item_shape
    whole = np.zeros((len(rows), side, len(columns), side, depth), np.float32)
    for tile, cells in study.layers.read(study.quality_layer).items():
        whole[tile.row - rows[0], :, tile.column - columns[0]] = cells
    return whole.reshape(len(rows) * side, len(columns) * side, depth)


def _shares(study: "Study", area: Area) -> tuple[float, float, float]:
    """The shares of the area's tissue that are blurred, faded, and either."""
    labels, tissue = study.quality_verdicts["labels"], study.quality_verdicts["tissue"]
    if not labels.any():
        return 0.0, 0.0, 0.0
    origin_um, (width, height) = study.layers.map_frame()
    factor = CELLS // QUALITY_CELLS
    cells = CellMap(labels, origin_um, (width * factor, height * factor), study.slide.pixel_size)
    window, inside = cells.cover(area)
    amounts = np.bincount(labels[window].ravel(), (inside * tissue[window]).ravel(), 4)
    _, blurred, weak, both = (amounts / max(amounts.sum(), 1e-9)).tolist()
    return blurred + both, weak + both, min(blurred + weak + both, 1.0)


def _note_scale(study: "Study", verdicts: Arrays) -> None:
    """The scale is one for the whole slide, so a few tiles from all over the tissue will do."""
    layers, (rows, columns) = study.layers, study.layers.span
    amounts = verdicts["tissue"].reshape(len(rows), QUALITY_CELLS, len(columns), -1).sum((1, 3))
    enough = amounts >= amounts.max() / 2
    tiles = [tile for tile in layers.tiles if enough[tile.row - rows[0], tile.column - columns[0]]]
    sample = layers.read(study.nuclei_layer, tiles[:: len(tiles) // _SCALE_TILES + 1])
    areas = Nuclei.concatenate(list(sample.values())).area_um2
    if doubt := scale_doubt(areas, float(verdicts["sharpness"])):
        mpp, area = study.slide.pixel_size.x_um, float(np.median(areas))
        text = (
            f"The nuclei look too {doubt} for a pixel size of {mpp:.3g} µm (their median area is "
            f"{area:.0f} µm²). Check the scale: if the true pixel size is "
            f"{'smaller' if doubt == 'large' else 'larger'}, the areas and counts are wrong."
        )
        study.notes.add(text, "implausible scale", mpp=mpp, median_area_um2=area)
