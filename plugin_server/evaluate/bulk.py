"""The bulk of a tumour: its nests with all that lies between them, and its invasive border.

The gap that joins nests was chosen, and not fitted to pathologists' outlines.
"""

import math

import numpy as np
import scipy
from numpy.typing import NDArray

from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.evaluate.distances import Edge, Mask, edge_points
from plugin_server.evaluate.masks import Grid, TissueZone

CONTEXT_UM = 900.0
"""How much of the map around an area decides where the bulk and the margin lie within it."""
WIDEST_GAP_UM = 400.0
"""Nests that are closer than this belong to one bulk."""
SMALLEST_BULK_MM2 = 0.01
"""A group of nests with less tumour than this is no bulk."""
_BLOCK = 4
"""The bulk is first found on blocks of this many cells a side."""
_LEAST_FILL = 0.25
_SURROUNDINGS_UM = 200.0
_LEAST_OUTSIDE = 0.2
"""The share of a border point's surroundings that must be tissue outside the bulk."""


class TumourBulk:
    """The bulk on one map, and the bands along its border."""

    def __init__(self, grid: Grid, tumour: Mask, necrosis: Mask, tissue: TissueZone) -> None:
        self._grid, self._tissue = grid, tissue
        self.enclosed = TissueZone.of_mask(grid, bulk_of(tumour, necrosis, grid().cell_um))
        """All within the tumour's outline, lumina and artefacts included."""
        self.zone = self.enclosed & tissue
        """The tissue within the tumour's border: its nests, and what lies between them."""

    def margin(self, inside_um: float, outside_um: float) -> TissueZone:
        """The tissue in a band along the border, except where that border faces glass."""
        if inside_um == outside_um:
            return self._tissue & self.along_border(inside_um)
        sides = [
            side & self.along_border(width)
            for side, width in ((self.enclosed, inside_um), (~self.enclosed, outside_um))
            if width
        ]
        return self._tissue & (sides[0] | sides[1] if sides[1:] else sides[0])

    def border_distances(self, xy_um: Points, reach_um: float = math.inf) -> NDArray[np.float64]:
        """From each point to the border, in µm. Infinite beyond `reach_um`."""
        return self._border.distances(xy_um - self._grid().origin_um, reach_um)

    @property
    def border_um(self) -> Points:
        """Points along the border."""
        return np.asarray(self._border.points + self._grid().origin_um)

    def along_border(self, distance_um: float) -> TissueZone:
        """All that is at most so far from the border, on either side."""
        return TissueZone(
            self._grid,
            lambda: self._border.near(distance_um),
            lambda xy_um: self._border.reaches(xy_um - self._grid().origin_um, distance_um),
        )

    @cached_property
    def _border(self) -> Edge:
        cells = self._grid()
        points = invasive_border(self.enclosed.mask, self._tissue.mask, cells.cell_um)
        return Edge(points, cells.labels.shape, cells.cell_um)


def bulk_of(tumour: Mask, necrosis: Mask, cell_um: tuple[float, float]) -> Mask:
    """Join the nests of `tumour` and the necrosis that touches them, and fill what they enclose."""
    block_um = np.multiply(cell_um[::-1], _BLOCK)
    radius = WIDEST_GAP_UM / 2
    pad = math.ceil(radius / block_um.min()) + 2
    mass = tumour | necrosis
    tumour_shares = _block_shares(tumour)
    # Necrosis counts only where it touches tumour, or an ulcer nearby would widen the bulk.
    pieces, count = scipy.ndimage.label(_block_shares(mass) >= _LEAST_FILL, np.ones((3, 3)))
    has_tumour = np.bincount(pieces[tumour_shares > 0], minlength=count + 1) > 0
    nests = np.pad(has_tumour[pieces] & (pieces > 0), pad)
    if not nests.any():
        return np.zeros_like(tumour)
    grown = scipy.ndimage.distance_transform_edt(~nests, block_um) <= radius
    gaps, _ = scipy.ndimage.label(
        (scipy.ndimage.distance_transform_edt(grown, block_um) <= radius) & ~nests
    )
    closed = (gaps != gaps[0, 0])[pad:-pad, pad:-pad]

    groups, _ = scipy.ndimage.label(closed, np.ones((3, 3)))
    tumour_mm2 = np.bincount(groups.ravel(), tumour_shares.ravel()) * block_um.prod() / 1e6
    closed &= (tumour_mm2 >= SMALLEST_BULK_MM2)[groups]
    # Blocks give the inside, and the cells of the nests themselves give the rim.
    between = closed & ~nests[pad:-pad, pad:-pad]
    inside = _to_cells(scipy.ndimage.minimum_filter(closed, 3) | between, tumour.shape)
    return inside | (mass & _to_cells(scipy.ndimage.maximum_filter(closed, 3), tumour.shape))


def invasive_border(bulk: Mask, tissue: Mask, cell_um: tuple[float, float]) -> Points:
    """Points, in µm from the raster's corner, where the bulk meets other tissue and not glass."""
    points = edge_points(bulk, cell_um)
    block_um = np.multiply(cell_um, _BLOCK)
    window = 2 * round(_SURROUNDINGS_UM / block_um.mean() / 2) + 1
    outside = scipy.ndimage.uniform_filter(_block_shares(tissue & ~bulk), window, mode="constant")
    columns, rows = (points // block_um).astype(np.intp).T
    return np.asarray(points[outside[rows, columns] >= _LEAST_OUTSIDE])


def _block_shares(mask: Mask) -> NDArray[np.float32]:
    cells = np.pad(mask, [(0, -side % _BLOCK) for side in mask.shape]).view(np.uint8)
    rows = np.add.reduce([cells[start::_BLOCK] for start in range(_BLOCK)], dtype=np.uint8)
    blocks = np.add.reduce([rows[:, start::_BLOCK] for start in range(_BLOCK)], dtype=np.uint8)
    return np.asarray(blocks / np.float32(_BLOCK**2))


def _to_cells(blocks: Mask, shape: tuple[int, ...]) -> Mask:
    return blocks.repeat(_BLOCK, 1).repeat(_BLOCK, 0)[: shape[0], : shape[1]]
