"""Judging an area's focus, stain and glass, from the layer of quality readings."""

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.measure import haematoxylin
from pathrag.quality.marks import CLEAR_GLASS, is_tinted
from pathrag.quality.verdicts import SHARPEST_IMMUNOSTAIN_BLUR, faded, glass_colour, out_of_focus
from plugin_server.core.area import Area
from plugin_server.core.notes import Code
from plugin_server.core.raster import CellMap
from plugin_server.index.layer import CELLS
from plugin_server.index.quality import GLASS_SHARE, QUALITY_CELLS, TISSUE_SHARE
from plugin_server.index.snapshots import Arrays
from plugin_server.study.layers import AreaLayers
from plugin_server.study.notes import Notes

REVISION = 3
"""Raise this when the limits of `pathrag.quality` change, so that kept verdicts are not used."""
NOTABLE_SHARE = 0.05
"""A fault gets a note from this share of the tissue on."""
BLURRED, FADED = 1, 2
"""The bits of a cell's label."""


def judge_cells(layers: AreaLayers) -> Arrays:
    """Each 64 µm cell's `labels` and share of `tissue`, and the usual colour of the `glass`."""
    layers.fill(layers.use.index.ground, layers.use.index.quality)
    cells = _stitched(layers)
    tissue = cells[..., TISSUE_SHARE]
    if layers.use.immunostain:  # A counterstain is meant to be weak.
        labels = BLURRED * out_of_focus(cells, tissue, SHARPEST_IMMUNOSTAIN_BLUR)
    else:
        labels = BLURRED * out_of_focus(cells, tissue) + FADED * faded(cells, tissue)
    return {
        "labels": labels.astype(np.uint8),
        "tissue": tissue.astype(np.float16),
        "glass": glass_colour(cells, cells[..., GLASS_SHARE]),
    }


def note_quality(layers: AreaLayers, verdicts: Arrays, notes: Notes) -> None:
    """Add a note for each fault of the area."""
    blurred, weak, _ = faulty_shares(layers, verdicts, layers.area)
    if blurred >= NOTABLE_SHARE:
        text = (
            f"{blurred:.0%} of the tissue is out of focus, so results there are unreliable "
            "and its nuclei get no type."
        )
        notes.add(text, Code.FOCUS, share=blurred)
    if weak >= NOTABLE_SHARE:
        text = (
            f"{weak:.0%} of the tissue has a weak or faded haematoxylin stain, so results there "
            "are unreliable and its nuclei get no type."
        )
        notes.add(text, Code.WEAK_STAIN, share=weak)
    if _has_tint(verdicts):
        red, green, blue = colour = verdicts["glass"].round().astype(int).tolist()
        text = (
            f"The glass is tinted (red {red}, green {green}, blue {blue}). It was not counted as "
            "tissue, and the darkness of nuclei allows for it."
        )
        notes.add(text, Code.TINTED_GLASS, colour=colour)


def darkness_of_tint(verdicts: Arrays) -> float:
    """The optical density of haematoxylin that tinted glass adds to all that lies on it."""
    if not _has_tint(verdicts):
        return 0
    colours = np.array([verdicts["glass"].round(), [CLEAR_GLASS] * 3], np.uint8)
    tinted, clear = haematoxylin(colours)
    return float(tinted - clear)


def fault_map(layers: AreaLayers, verdicts: Arrays) -> CellMap:
    """The labels of `judge_cells`, in their place on the slide."""
    origin_um, (width, height) = layers.map_frame()
    factor = CELLS // QUALITY_CELLS
    cell_um = width * factor, height * factor
    return CellMap(verdicts["labels"], origin_um, cell_um, layers.slide.pixel_size)


def faulty_shares(layers: AreaLayers, verdicts: Arrays, area: Area) -> tuple[float, float, float]:
    """The shares of the area's tissue that are blurred, faded, and either."""
    labels, tissue = verdicts["labels"], verdicts["tissue"]
    if not labels.any():
        return 0.0, 0.0, 0.0
    window, inside = fault_map(layers, verdicts).cover(area)
    amounts = np.bincount(labels[window].ravel(), (inside * tissue[window]).ravel(), 4)
    _, blurred, weak, both = (amounts / max(amounts.sum(), 1e-9)).tolist()
    return blurred + both, weak + both, min(blurred + weak + both, 1.0)


def _has_tint(verdicts: Arrays) -> bool:
    return bool(len(verdicts["glass"]) and is_tinted(verdicts["glass"]))


def _stitched(layers: AreaLayers) -> NDArray[np.float32]:
    rows, columns = layers.span
    side, _, depth = layers.use.index.quality.array.item_shape
    whole = np.zeros((len(rows), side, len(columns), side, depth), np.float32)
    for tile, cells in layers.read(layers.use.index.quality).items():
        whole[tile.row - rows[0], :, tile.column - columns[0]] = cells
    return whole.reshape(len(rows) * side, len(columns) * side, depth)
