"""From a mask on the map's grid to hits: a polygon for each structure, or its few boxes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from pknet.knowledge import Target
from plugin_server.core.area import polygons_of
from plugin_server.core.geometry import BoxPx, Points
from plugin_server.find.boxes import boxes_of_parts
from plugin_server.find.figures import AREA, figures, totals
from plugin_server.find.regions import BoxFinder, Rows
from plugin_server.find.space import SearchSpace
from plugin_server.index.cell_graph import Mask

_NEAREST_FIRST = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)])
Floats = NDArray[np.float64]
Shapes = list[tuple[int, BoxPx | shapely.Geometry, dict[str, float]]]
"""For each hit: its structure's number, its outline in QuPath's pixels, and its measurements."""


@dataclass(frozen=True)
class Structures:
    """The connected parts of a mask. Arrays by structure have a first entry for "none"."""

    space: SearchSpace
    numbers: NDArray[np.int32]
    """Each cell's structure, counted from 1."""
    cells: NDArray[np.intp]
    """How many cells each structure has."""

    @classmethod
    def of(cls, space: SearchSpace, mask: Mask) -> Self:
        """Cells that share a side belong together."""
        numbers, count = ndimage.label(mask)
        return cls(space, numbers, np.bincount(numbers[mask], minlength=count + 1))

    @property
    def areas_um2(self) -> Floats:
        """Of each structure."""
        return self.cells * self.space.cells.cell_mm2 * 1e6

    def at(self, xy_um: Points) -> NDArray[np.intp]:
        """The structure under each point, or 0."""
        return self.numbers[self.space.cells.cells_of(xy_um)].astype(np.intp)

    def sum_at(self, xy_um: Points, values: NDArray[np.floating] | None = None) -> np.ndarray:
        """How many of the points lie in each structure, or the total of their `values`."""
        return np.bincount(self.at(xy_um), values, len(self.cells))

    def of_size(self, target: Target, nuclei: np.ndarray | None) -> Mask:
        """Which structures, with so many `nuclei` each, are within the target's stated bounds."""
        good = self.cells > 0
        if target.cells:
            good &= target.cells.holds(nuclei) & (np.asarray(nuclei) > 0)
        if target.area_um2:
            good &= target.area_um2.holds(self.areas_um2)
        if target.width_um:
            good &= target.width_um.holds(self._widths_um())
        return good

    def shapes(self, kept: Mask, outlines: bool, with_nuclei: bool) -> Shapes:
        """The `kept` structures within the searched area, as outlines or as boxes."""
        mask = kept[self.numbers] & self.space.area_mask
        if not mask.any():
            return []
        return self._outlines(kept, with_nuclei) if outlines else self._boxes(mask, with_nuclei)

    def _traced(self, mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
        """Each part's structure, and its polygon in cell units."""
        from pathrag.tissue.outlines import trace_mask

        polygons = np.array(trace_mask(mask), object)
        if not len(polygons):
            return np.empty(0, np.intp), polygons
        inner = shapely.get_coordinates(shapely.point_on_surface(polygons))
        # Smoothing can move an outline by part of a cell, so the nearest cell with a number counts.
        near = (inner.astype(np.intp)[:, None] + _NEAREST_FIRST).clip(
            0, np.array(mask.shape[::-1]) - 1
        )
        around = self.numbers[near[..., 1], near[..., 0]] * mask[near[..., 1], near[..., 0]]
        return around[np.arange(len(around)), (around > 0).argmax(axis=1)].astype(np.intp), polygons

    def _widths_um(self) -> Floats:
        """The greatest distance across each structure."""
        widths = np.zeros(len(self.cells))
        numbers, polygons = self._traced(self.numbers > 0)
        for number, hull in zip(numbers, shapely.convex_hull(polygons), strict=True):
            corners = shapely.get_coordinates(hull) * self.space.cells.cell_um @ [1, 1j]
            widths[number] = np.abs(corners[:, None] - corners).max()
        return widths

    def _outlines(self, kept: Mask, with_nuclei: bool) -> Shapes:
        space, grid = self.space, self.space.cells
        touching = np.zeros_like(kept)
        touching[self.numbers[space.area_mask]] = True
        numbers, polygons = self._traced((kept & touching)[self.numbers])
        outlines, limit = grid.to_px(polygons), space.area.outline_px
        for at in np.flatnonzero(~shapely.covers(limit, outlines)):
            outlines[at] = polygons_of(shapely.make_valid(outlines[at]).intersection(limit))
        areas = shapely.area(outlines) * grid.pixel_size.x_um * grid.pixel_size.y_um
        seen = (areas > 0) & (numbers > 0)
        numbers, outlines, areas = numbers[seen], outlines[seen], areas[seen]
        measured: list[dict[str, float]] = [{AREA: round(area, 1)} for area in areas.tolist()]

        def held(xy_um: Points) -> tuple[Rows, Rows]:
            hit_of_structure = np.full(len(self.cells), -1)
            hit_of_structure[numbers] = np.arange(len(numbers))
            hits = hit_of_structure[self.at(xy_um)]
            rows = np.flatnonzero((hits >= 0) & space.in_area(xy_um))
            return rows, hits[rows]

        if with_nuclei:
            self._add_nuclei(measured, areas, held)
        return list(zip(numbers.tolist(), outlines, measured, strict=True))

    def _boxes(self, mask: Mask, with_nuclei: bool) -> Shapes:
        space, grid = self.space, self.space.cells
        numbers, corners, filled = boxes_of_parts(self.numbers * mask)
        frame = np.reshape(grid.pixel_size.box_um(space.area.box).corners, (2, 2))
        corners_um = (corners.reshape(-1, 2, 2) * grid.cell_um + grid.origin_um).clip(*frame)
        areas = (corners_um[:, 1] - corners_um[:, 0]).prod(axis=1)
        seen = areas > 0
        corners_um, areas = corners_um[seen].reshape(-1, 4), areas[seen]
        shares = filled[seen] / (corners[seen, 2:] - corners[seen, :2]).prod(axis=1)
        measured: list[dict[str, float]] = [{"Filled share": share} for share in shares.tolist()]

        def held(xy_um: Points) -> tuple[Rows, Rows]:
            inside = BoxFinder(xy_um).inside(corners_um.T)
            return inside.rows, inside.each(np.arange(len(areas)))

        if with_nuclei and len(areas):
            self._add_nuclei(measured, areas, held)
        boxes_px = grid.pixel_size.boxes_px(corners_um)
        return list(zip(numbers[seen].tolist(), boxes_px, measured, strict=True))

    def _add_nuclei(
        self,
        measured: list[dict[str, float]],
        areas_um2: Floats,
        held: Callable[[Points], tuple[Rows, Rows]],
    ) -> None:
        """Add the figures of each hit's nuclei. `held` gives the points in hits, and those hits."""
        sums = []
        for graph, (top, bottom) in self.space.graphs():
            rows, hits = held(graph.nuclei.xy_um)
            y, names = graph.nuclei.xy_um[rows, 1], graph.nuclei.class_names
            ours = (y >= top) & (y < bottom)
            sums.append(totals(graph.nuclei, rows[ours], hits[ours], len(measured)))
        for shown, more in zip(measured, figures(np.sum(sums, 0), names, areas_um2), strict=True):
            shown |= more
