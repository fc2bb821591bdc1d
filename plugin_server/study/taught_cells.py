"""Reading from the index what a cell model needs of each nucleus, and applying the model."""

from dataclasses import replace

import numpy as np

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag, Floats
from pathrag.nuclei.teaching.classifier import Mask
from pathrag.nuclei.teaching.description import describe
from pathrag.tissue import FeatureSet
from plugin_server.index.layer import CELLS
from plugin_server.models.cells import TaughtCells
from plugin_server.study.layers import AreaLayers

_NUCLEI_AT_ONCE = 100_000


def described(nuclei: Nuclei, area: AreaLayers, features: FeatureSet) -> Floats:
    """The rows that a cell model reads, for nuclei with their looks in the area's tiles."""
    xy_px = area.slide.pixel_size.points_px(nuclei.xy_um)
    rows_of, under = area.grid.rows_by_tile(xy_px), np.tile(features.glass, (len(nuclei), 1))
    for tile, cells in area.use.stream(area.use.index.tissue(features), list(rows_of)):
        core, rows = area.grid.core(tile), rows_of[tile]
        places = (xy_px[rows] - (core.x, core.y)) * CELLS // (core.width, core.height)
        x, y = places.clip(0, CELLS - 1).astype(int).T
        under[rows] = cells[y, x]
    return describe(nuclei, under)


def retyped(nuclei: Nuclei, area: AreaLayers, model: TaughtCells) -> tuple[Nuclei, Mask]:
    """The nuclei under the model's classes, flagged where it cannot tell.

    The mask is of those that are like their class's examples.
    """
    parts = []
    for start in range(0, len(nuclei) or 1, _NUCLEI_AT_ONCE):
        area.use.job.check()
        rows = described(nuclei[start : start + _NUCLEI_AT_ONCE], area, model.features)
        parts.append(model.classifier.types(rows))
    probabilities, familiar, strange = map(np.concatenate, zip(*parts, strict=True))
    flags = (Flag.UNCERTAIN * strange).astype(np.uint8)
    typed = replace(nuclei, probabilities=probabilities, class_names=model.card.names, looks=None)
    return replace(typed, flags=flags), familiar
