"""Maps of small cells over a slide, and exact areas on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product, starmap
from typing import Any, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

from plugin_server.core.area import Area
from plugin_server.core.geometry import PixelSize, Points
from plugin_server.core.threads import slices

CellWindow = tuple[slice, slice]
"""Rows and columns of a map."""
_BAND_CELLS = 1 << 20
_Value = TypeVar("_Value", bound=np.generic)


@dataclass(frozen=True)
class CellMap:
    """A label for each cell of a grid. In cell units, the first cell spans (0, 0) to (1, 1)."""

    labels: NDArray[np.uint8]
    origin_um: tuple[float, float]
    """The x and y of the first cell's top left corner, from QuPath's origin."""
    cell_um: tuple[float, float]
    """The width and height of a cell."""
    pixel_size: PixelSize

    @property
    def cell_mm2(self) -> float:
        return self.cell_um[0] * self.cell_um[1] / 1e6

    def cells_of(self, xy_um: Points) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows and columns of the cells that hold the points, or of the nearest cells."""
        columns, rows = (
            ((xy_um[:, n] - self.origin_um[n]) / self.cell_um[n]).clip(0, size - 1).astype(np.intp)
            for n, size in enumerate(self.labels.shape[::-1])
        )
        return rows, columns

    def at(self, xy_um: Points) -> NDArray[np.uint8]:
        """The label under each point."""
        return self.values_at(self.labels, xy_um)

    def values_at(self, values: NDArray[_Value], xy_um: Points) -> NDArray[_Value]:
        """The same for any array of the shape of `labels`."""
        flat, cells = values.ravel(), (self.cells_of(xy_um[it]) for it in slices(len(xy_um)))
        return np.concatenate([flat.take(row * values.shape[1] + column) for row, column in cells])

    def to_px(self, geometry: Any) -> Any:
        """A geometry, or an array of them, from cell units to QuPath's pixels."""
        points_px = self.pixel_size.points_px
        return shapely.transform(geometry, lambda xy: points_px(xy * self.cell_um + self.origin_um))

    def to_cells(self, geometry_px: Any) -> Any:
        """The reverse of `to_px`."""
        size = self.pixel_size.x_um, self.pixel_size.y_um
        return shapely.transform(
            geometry_px, lambda xy: (xy * size - self.origin_um) / self.cell_um
        )

    def cover(self, area: Area) -> tuple[CellWindow, NDArray[np.float32]]:
        """The window around `area`, and for each of its cells the exact share that is inside."""
        outline = self.to_cells(area.outline_px)
        window = self.window(outline)
        return window, coverage(outline, window)

    def label_areas_mm2(self, area: Area, count: int) -> NDArray[np.float64]:
        """How much of `area` has each of the labels from 0 to `count` - 1."""
        outline, total = self.to_cells(area.outline_px), np.zeros(count)
        shapely.prepare(outline)
        for rows, columns in _blocks(self.window(outline)):
            labels = self.labels[rows, columns]
            block = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
            if outline.covers(block):
                total += [np.count_nonzero(labels == label) for label in range(count)]
            elif outline.intersects(block):
                shares = coverage(outline, (rows, columns))
                total += np.bincount(labels.ravel(), shares.ravel(), count)
        return total * self.cell_mm2

    def window(self, outline: shapely.Geometry) -> CellWindow:
        """The cells under the bounds of an outline that is in cell units."""
        left, top, right, bottom = np.clip(outline.bounds, 0, self.labels.shape[::-1] * 2)
        return np.s_[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]


def coverage(outline: shapely.Geometry, window: CellWindow) -> NDArray[np.float32]:
    """The share of each cell of `window` that valid polygons in cell units cover.

    Each piece of an edge within one cell covers the part of that cell to its right, and all the
    cells further right, with the sign of its direction. The cost follows the outline's length.
    """
    rows, columns = window
    size = np.array([columns.stop - columns.start, rows.stop - rows.start])
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(outline)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points -= columns.start, rows.start
    joined = ring[:-1] == ring[1:]
    start, end = points[:-1][joined], points[1:][joined]
    near = (np.maximum(start, end)[:, 1] > 0) & (np.minimum(start, end)[:, 1] < size[1])
    start, end = (each.clip(0, size) for each in _cut_at_cells(start[near], end[near], size))
    middle = (start + end) / 2
    column, row = np.minimum(middle.astype(np.intp), np.maximum(size - (0, 1), 0)).T
    rise, beyond = start[:, 1] - end[:, 1], middle[:, 0] - column
    steps = np.zeros((max(size[1], 1), size[0] + 2), np.float32)
    np.add.at(steps, (row, column), rise * (1 - beyond))
    np.add.at(steps, (row, column + 1), rise * beyond)
    shares = steps.cumsum(axis=1, out=steps)[: size[1], : size[0]]
    shares[shares < 1e-4] = 0  # what rounding leaves outside the outline
    return np.minimum(shares, np.float32(1))


def _cut_at_cells(start: Points, end: Points, size: NDArray[np.intp]) -> tuple[Points, Points]:
    """The starts and ends of the pieces into which the grid's lines cut the edges."""
    every = np.arange(len(start))
    edges, places = [every, every], [np.zeros(len(start)), np.ones(len(start))]
    for axis in (0, 1):
        a, b = start[:, axis], end[:, axis]
        first = np.maximum(np.floor(np.minimum(a, b)) + 1, 0)
        stop = np.minimum(np.ceil(np.maximum(a, b)), size[axis] + 1)
        counts = np.maximum(stop - first, 0).astype(np.intp)
        edge = every.repeat(counts)
        lines = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
        edges.append(edge)
        places.append((lines - a[edge]) / (b - a)[edge])
    edge, place = np.concatenate(edges), np.concatenate(places)
    order = np.lexsort((place, edge))
    edge, place = edge[order], place[order]
    points = start[edge] + place[:, None] * (end - start)[edge]
    same = edge[:-1] == edge[1:]
    return points[:-1][same], points[1:][same]


def _blocks(window: CellWindow) -> Iterator[CellWindow]:
    """`window` in level bands. Its rim comes apart, so that a rectangle covers the rest whole."""
    rows, columns = window
    width = columns.stop - columns.start
    if (rows.stop - rows.start) * width <= _BAND_CELLS:
        yield window
        return
    inner = range(rows.start + 1, rows.stop - 1, max(_BAND_CELLS // width, 1))
    tops = sorted({rows.start, *inner, rows.stop - 1, rows.stop})
    lefts = sorted({columns.start, columns.start + 1, columns.stop - 1, columns.stop})
    yield from product(starmap(slice, pairwise(tops)), starmap(slice, pairwise(lefts)))
