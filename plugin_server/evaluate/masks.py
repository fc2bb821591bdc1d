"""Zones as masks on the tissue map, and their areas. Positions are µm from QuPath's origin."""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import shapely
from numpy.typing import NDArray

from plugin_server.core.area import Area
from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.core.raster import CellMap
from plugin_server.evaluate.distances import WHOLE, Edge, Mask, Shares, edge_points
from plugin_server.evaluate.tracing import polygons_around

Grid = Callable[[], CellMap]
"""Gives the map. A zone that is only asked about points may never need it."""
_ROWS_IN_16_BITS = 256


class TissueZone:
    """A part of a tissue map. Combine zones with `&`, `|` and `-`. Work is done when needed."""

    def __init__(
        self,
        grid: Grid,
        shares: Callable[[], Shares],
        holds: Callable[[Points], Mask] | None = None,
    ) -> None:
        self._grid, self._shares, self._holds = grid, shares, holds

    @classmethod
    def of_mask(cls, grid: Grid, mask: Mask) -> "TissueZone":
        """The cells that `mask`, of the shape of the map's labels, marks."""
        return cls(grid, lambda: mask.view(np.uint8) * np.uint8(WHOLE))

    @cached_property
    def shares(self) -> Shares:
        """How much of each cell of the map lies in the zone, from 0 to 255."""
        return self._shares()

    @cached_property
    def mask(self) -> Mask:
        """The cells that lie mostly in the zone."""
        return self.shares > WHOLE // 2

    def holds(self, xy_um: Points) -> Mask:
        """Which of the points lie in the zone."""
        if self._holds:
            return self._holds(xy_um)
        return self._grid().values_at(self.mask, xy_um)

    def distances(self, xy_um: Points, reach_um: float = math.inf) -> NDArray[np.float64]:
        """From each point to the zone, in µm: 0 inside it, and infinite beyond `reach_um`."""
        outside, distances = ~self.holds(xy_um), np.zeros(len(xy_um))
        beyond = xy_um[outside] - self._grid().origin_um
        distances[outside] = self._edge.distances(beyond, reach_um)
        return distances

    def within(self, distance_um: float) -> "TissueZone":
        """The zone itself and all that lies within `distance_um` of it, glass included."""

        def holds(xy_um: Points) -> Mask:
            near = self.holds(xy_um)
            rows = np.flatnonzero(~near)
            beyond = xy_um.take(rows, axis=0) - self._grid().origin_um
            near[rows] = self._edge.reaches(beyond, distance_um)
            return near

        return TissueZone(
            self._grid, lambda: np.maximum(self.shares, self._edge.near(distance_um)), holds
        )

    def __and__(self, other: "TissueZone") -> "TissueZone":
        def holds(xy_um: Points) -> Mask:
            inside = self.holds(xy_um)
            rows = np.flatnonzero(inside)
            inside[rows] = other.holds(xy_um.take(rows, axis=0))
            return inside

        return TissueZone(self._grid, lambda: np.minimum(self.shares, other.shares), holds)

    def __or__(self, other: "TissueZone") -> "TissueZone":
        return TissueZone(
            self._grid,
            lambda: self.shares + np.minimum(other.shares, ~self.shares),
            lambda xy_um: self.holds(xy_um) | other.holds(xy_um),
        )

    def __invert__(self) -> "TissueZone":
        return TissueZone(self._grid, lambda: ~self.shares, lambda xy_um: ~self.holds(xy_um))

    def __sub__(self, other: "TissueZone") -> "TissueZone":
        return TissueZone(
            self._grid,
            lambda: self.shares - np.minimum(self.shares, other.shares),
            (self & ~other).holds,
        )

    @cached_property
    def _edge(self) -> Edge:
        cell_um = self._grid().cell_um
        return Edge(edge_points(self.mask, cell_um), self.mask.shape, cell_um)


class Plot:
    """One area of the slide on a tissue map. The figures of areas side by side add up."""

    def __init__(self, tissue_map: CellMap, area: Area) -> None:
        self.map, self.area = tissue_map, area
        self.window, cover = tissue_map.cover(area)
        whole = cover > 1 - 1e-4  # rounding leaves the cells inside a little short
        self._whole = whole.view(np.uint8) * np.uint8(WHOLE)
        self._cut = np.unravel_index(np.flatnonzero((cover > 0) & ~whole), cover.shape)
        self._cut_shares = cover[self._cut].astype(np.float64)
        self._mm2: WeakKeyDictionary[TissueZone, float] = WeakKeyDictionary()

    def mm2(self, zone: TissueZone) -> float:
        """How much of `zone` lies in the area."""
        if zone not in self._mm2:
            shares, total = zone.shares[self.window], 0.0
            for top in range(0, len(shares), _ROWS_IN_16_BITS):
                rows = slice(top, top + _ROWS_IN_16_BITS)
                total += float((shares[rows] & self._whole[rows]).sum(0, np.uint16).sum(dtype=int))
            total += float(shares[self._cut] @ self._cut_shares)
            self._mm2[zone] = total / WHOLE * math.prod(self.map.cell_um) / 1e6
        return self._mm2[zone]

    def shares(self, zone: TissueZone | None = None) -> Shares:
        """For each cell of the window, how much of it lies in the area and in `zone`."""
        shares = self._whole.copy() if zone is None else zone.shares[self.window] & self._whole
        cut = WHOLE if zone is None else zone.shares[self.window][self._cut]
        shares[self._cut] = np.rint(cut * self._cut_shares)
        return shares

    def mask(self, zone: TissueZone) -> Mask:
        """The cells of the map that lie mostly in `zone` and mostly in the area."""
        inside = np.zeros_like(zone.mask)
        inside[self.window] = self._whole > 0
        inside[self.window][self._cut] = self._cut_shares >= 0.5
        return inside & zone.mask

    def outline_px(self, zone: TissueZone) -> shapely.Geometry:
        """The part of `zone` that lies in the area, as polygons in QuPath's pixels."""
        rows, columns = self.window
        top, left = max(rows.start - 2, 0), max(columns.start - 2, 0)
        cells = zone.mask[top : rows.stop + 2, left : columns.stop + 2]
        corner = np.array([left, top])
        pieces = self.map.to_px(shapely.transform(polygons_around(cells), lambda xy: xy + corner))
        cut = ~shapely.covers(self.area.outline_px, pieces)
        pieces[cut] = shapely.intersection(pieces[cut], self.area.outline_px)
        pieces = shapely.get_parts(shapely.get_parts(pieces))
        pieces = pieces[shapely.area(pieces) > 0]
        return shapely.multipolygons(pieces) if len(pieces) else shapely.MultiPolygon()


def disc_sums(counts: np.ndarray, radius_um: float, cell_um: tuple[float, float]) -> np.ndarray:
    """For each cell, the total of `counts` over the cells whose centres are within `radius_um`."""
    height, width = counts.shape
    across, down = (int(radius_um / side) for side in cell_um)
    # The running totals may wrap around, but the differences between them stay right.
    running = np.pad(counts, ((down, down), (across + 1, across))).cumsum(axis=1, dtype=np.int16)
    total = np.zeros(counts.shape, np.int16)
    for row in range(2 * down + 1):
        half = int(math.sqrt(radius_um**2 - ((row - down) * cell_um[1]) ** 2) / cell_um[0])
        rows = running[row : row + height]
        total += rows[:, across + half + 1 :][:, :width]
        total -= rows[:, across - half :][:, :width]
    return total
