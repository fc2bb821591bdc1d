"""Measuring on the maps of glass, tissue and ink."""

from collections.abc import Mapping

import numpy as np
import shapely
from numpy.typing import NDArray

from plugin_server.core.area import Area
from plugin_server.slides.ground import Ground
from plugin_server.slides.tiles import Tile, TileGrid


def area_px(
    kind: Ground, grounds: Mapping[Tile, NDArray[np.uint8]], grid: TileGrid, area: Area
) -> float:
    """How many full-resolution pixels of `area` are of that kind, in the given tiles."""
    outline, total = area.outline_px, 0.0
    for tile, ground in sorted(grounds.items()):
        core = grid.core(tile)
        width, height = core.width / len(ground), core.height / len(ground)
        rows, columns = np.nonzero(ground == kind)
        if outline.covers(shapely.box(*core.corners)):
            total += len(rows) * width * height
            continue
        left, top = core.x + columns * width, core.y + rows * height
        cells = shapely.box(left, top, left + width, top + height)
        whole = shapely.covers(outline, cells)
        cut = cells[~whole & shapely.intersects(outline, cells)]
        total += (
            whole.sum() * width * height + shapely.area(shapely.intersection(cut, outline)).sum()
        )
    return float(min(total, outline.area))
