"""What distances are measured to, beside zones: the user's lines, and ink.

Ink is a taught class of that name, or else a long, thin coat of colour on the tissue's surface. Any
other mark there may be ink, a fold or a pen's, and so can only put a distance in doubt.
"""

from collections.abc import Sequence

import numpy as np
import scipy
import shapely

from pknet.knowledge.spelling import keys_of
from plugin_server.core.area import DrawnRegion
from plugin_server.core.geometry import PixelSize, Points
from plugin_server.core.raster import CellMap
from plugin_server.errors import RequestError
from plugin_server.evaluate.distances import Edge, Mask
from plugin_server.evaluate.masks import Grid, TissueZone
from plugin_server.evaluate.parts import Parts
from plugin_server.query.vocabulary import ARTICLES

_STEP_UM, _MOST_POINTS = 1.0, 200_000
_OPEN_GLASS_UM2 = 100_000
_AT_SURFACE_UM = 24.0
_THICKEST_COAT_UM, _SHORTEST_COAT_UM = 150.0, 500.0
"""A pen's stroke is wider than the first, and dust shorter than the second. Both were chosen."""


def points_along(lines: Sequence[DrawnRegion], name: str, size: PixelSize) -> Points:
    """Close points, in µm, on the lines with this name or class. With no name, on all."""

    def keys(text: str) -> list[str]:
        return [key for key in keys_of(text) if key not in ARTICLES]

    chosen = [it for it in lines if not name or keys(name) in (keys(it.name), keys(it.class_name))]
    if not lines:
        raise RequestError(
            "There is no drawn line to measure to.",
            remedy="Draw one, and give it with the regions as {roi}.",
        )
    if not chosen:
        names = sorted({text for it in lines for text in (it.name, it.class_name) if text})
        raise RequestError(
            f'No line has the name or class "{name}". They have: {", ".join(names[:12]) or "none"}.'
        )
    in_um = shapely.transform(
        [it.outline_px for it in chosen], lambda xy: xy * (size.x_um, size.y_um)
    )
    step = max(_STEP_UM, shapely.length(in_um).sum() / _MOST_POINTS)
    return np.asarray(shapely.get_coordinates(shapely.segmentize(in_um, step)))


def near_points(grid: Grid, points_um: Points, um: float) -> TissueZone:
    """All that is at most so far from some points, which may lie off the map."""

    def shares() -> np.ndarray:
        cells = grid()
        shape, points = cells.labels.shape, points_um - cells.origin_um
        on_map = ((points >= 0) & (points < np.multiply(shape[::-1], cells.cell_um))).all(axis=1)
        return Edge(points[on_map], shape, cells.cell_um).near(um)

    edge = Edge(points_um, (0, 0), (1, 1))
    return TissueZone(grid, shares, lambda xy_um: edge.distances(xy_um, um) <= um)


def at_surface(grid: CellMap, marked: Mask, tissue: Mask, deepest_um: float) -> Mask:
    """The marked cells so near open glass, in pieces that reach from that glass to the tissue."""
    glass = Parts.of(grid, ~(tissue | marked))
    is_open = (
        glass.cells_in(
            np.pad(np.zeros(np.subtract(tissue.shape, 2), bool), 1, constant_values=True)
        )
        > 0
    )
    outside = glass.keeping(is_open | (glass.areas_um2 >= _OPEN_GLASS_UM2)).mask
    pieces = Parts.of(grid, marked & _widened(grid, outside, deepest_um))
    for beside in outside, tissue & ~marked:
        pieces = pieces.keeping(pieces.cells_in(_widened(grid, beside, _AT_SURFACE_UM)) > 0)
    return pieces.mask


def coats(grid: CellMap, coloured: Mask, marked: Mask, tissue: Mask) -> Mask:
    """The long pieces of `coloured` that lie wholly along the surface. `marked` has all marks."""
    thin = at_surface(grid, marked, tissue, _THICKEST_COAT_UM)
    thin = thin & _widened(grid, tissue, _THICKEST_COAT_UM)
    pieces = Parts.of(grid, coloured)
    pieces = pieces.keeping(pieces.cells_in(~thin) == 0)
    return pieces.keeping(pieces.widths_um() >= _SHORTEST_COAT_UM).mask


def _widened(grid: CellMap, mask: Mask, um: float) -> Mask:
    return np.asarray(scipy.ndimage.maximum_filter(mask, 2 * round(um / min(grid.cell_um)) + 1))
