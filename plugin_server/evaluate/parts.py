"""The connected parts of a mask on the map's grid."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from plugin_server.core.geometry import Points
from plugin_server.core.raster import CellMap
from plugin_server.evaluate.distances import Mask
from plugin_server.evaluate.tracing import polygons_around

_NEAREST_FIRST = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)])
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Parts:
    """Arrays by part have a first entry for "none"."""

    grid: CellMap
    numbers: NDArray[np.int32]
    """Each cell's part, counted from 1."""
    cells: NDArray[np.intp]
    """How many cells each part has."""
    kept: Mask
    """The parts that fit what was asked."""
    scores: Floats
    """From 0 to 1. They rise with the fit and the size of a part."""

    @classmethod
    def of(cls, grid: CellMap, mask: Mask) -> Self:
        """Cells that share a side belong together."""
        numbers, count = scipy.ndimage.label(mask)
        cells = np.bincount(numbers[mask], minlength=count + 1)
        return cls(grid, numbers, cells, cells > 0, np.zeros(count + 1))

    @property
    def mask(self) -> Mask:
        """The cells of the kept parts."""
        return self.kept.take(self.numbers)

    @property
    def areas_um2(self) -> Floats:
        """Of each part."""
        return self.cells * self.grid.cell_mm2 * 1e6

    def keeping(self, wanted: Mask) -> Self:
        """With only those kept that are `wanted` too."""
        return replace(self, kept=self.kept & wanted)

    def cells_in(self, mask: Mask) -> NDArray[np.intp]:
        """How many of each part's cells `mask` marks."""
        return np.bincount(self.numbers[mask], minlength=len(self.cells)) * (self.cells > 0)

    def at(self, xy_um: Points) -> NDArray[np.intp]:
        """The part under each point, or 0."""
        return self.grid.values_at(self.numbers, xy_um).astype(np.intp)

    def sum_at(self, xy_um: Points, values: NDArray[np.floating] | None = None) -> np.ndarray:
        """How many of the points lie in each part, or the total of their `values`."""
        return np.bincount(self.at(xy_um), values, len(self.cells))

    def traced(self) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
        """The number of each kept part, and its polygon in cell units."""
        mask = self.mask
        polygons = polygons_around(mask)
        if not len(polygons):
            return np.empty(0, np.intp), polygons
        inner = shapely.get_coordinates(shapely.point_on_surface(polygons)).astype(np.intp)
        # Smoothing can move an outline by part of a cell, so the nearest cell with a number counts.
        near = (inner[:, None] + _NEAREST_FIRST).clip(0, np.array(mask.shape[::-1]) - 1)
        around = self.numbers[near[..., 1], near[..., 0]] * mask[near[..., 1], near[..., 0]]
        return around[np.arange(len(around)), (around > 0).argmax(axis=1)].astype(np.intp), polygons

    def widths_um(self) -> Floats:
        """The greatest distance across each kept part."""
        spans = self.widest_spans()
        return np.asarray(np.hypot(*(spans[:, 1] - spans[:, 0]).T))

    def widest_spans(self) -> Floats:
        """(parts, 2, 2): the two ends of that distance, in µm from the map's corner."""
        spans = np.zeros((len(self.cells), 2, 2))
        numbers, polygons = self.traced()
        for number, hull in zip(numbers, shapely.convex_hull(polygons), strict=True):
            corners = shapely.get_coordinates(hull) * self.grid.cell_um
            apart = np.abs((corners[:, None] - corners) @ [1, 1j])
            spans[number] = corners[list(divmod(int(apart.argmax()), len(corners)))]
        return spans

    def bordering_on(self, host: Mask, tissue: Mask) -> Mask:
        """The parts that mostly border on `host`, of all the tissue that they border on."""
        hosts, all_sides = np.zeros((2, len(self.cells)))
        for here, there in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
            for inner, outer in ((here, there), (there, here)):
                rim = (self.numbers[inner] > 0) & (self.numbers[outer] == 0) & tissue[outer]
                all_sides += np.bincount(self.numbers[inner][rim], minlength=len(hosts))
                hosts += np.bincount(self.numbers[inner][rim], host[outer][rim], len(hosts))
        return np.asarray(hosts > 0.5 * all_sides)
