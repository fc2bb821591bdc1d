"""From nuclei that fit to tight boxes.

A slide has thousands of regions, so each step works on all of them at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.core.threads import PIECE, slices, spread
from plugin_server.index.cell_graph import Mask, NeighbourGraph

Rows = NDArray[np.intp]
Numbers = NDArray[np.int32]
MARGIN_UM = 4.0
"""From a nucleus's centre to the edge of its box."""
_MAX_FOREIGN = 0.14
_MIN_FILL = 0.7
"""A box is cut until it is this full, and no more than `_MAX_FOREIGN` of its nuclei are others."""
_FILL_CELL_UM = 35.0
_SMALL_UM = 60.0
_STRIP_UM = 32.0
_FIRST_RANKS = 3
_APART = 1e7
"""More than any coordinate in µm, so that a multiple of it keeps runs apart when sorting."""


@dataclass(frozen=True)
class Runs:
    """Sets of nuclei, laid end to end. `sum` and `bounds` need every set to have one."""

    rows: Rows
    sizes: Rows

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Rows:
        return np.cumsum(self.sizes) - self.sizes

    def each(self, values: NDArray[np.generic]) -> NDArray[Any]:
        """One value a set, repeated for each of its rows."""
        return np.repeat(values, self.sizes, axis=0)

    def sum(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        """The total in each set of `values`, which has one entry for each of `rows`."""
        return np.add.reduceat(values, self.starts, dtype=np.float64)

    def chosen(self, sets: Mask) -> "Runs":
        return Runs(self.rows[self.each(sets)], self.sizes[sets])

    def pieces(self) -> list["Runs"]:
        """The sets, shared out in order so that each piece has about `PIECE` rows."""
        firsts = np.flatnonzero(np.diff(self.starts // PIECE)) + 1
        return list(
            map(Runs, np.split(self.rows, self.starts[firsts]), np.split(self.sizes, firsts))
        )

    def bounds(self, x: Points, y: Points) -> Points:
        """Left, top, right and bottom of each set, as four rows."""
        taken = x[self.rows], y[self.rows]
        ends = (np.minimum, np.maximum)
        return np.array([end.reduceat(values, self.starts) for end in ends for values in taken])


@dataclass(frozen=True)
class Regions:
    corners_um: Points
    """(4, regions): left, top, right and bottom."""
    members: Runs
    """The nuclei that each box was drawn for."""
    inside: Runs
    """All nuclei in each box."""


def groups(graph: NeighbourGraph, members: Mask) -> Runs:
    """The members, parted into those that the graph joins."""
    rows = np.flatnonzero(members)
    own = np.arange(len(rows), dtype=np.int32)
    labels, numbers = own, np.full(len(members) + 1, -1, np.int32)

    def new_links(ranks: Numbers, part: slice) -> Numbers:
        starts, ends = labels[part], numbers.take(ranks.take(rows[part], axis=1))
        new = (ends >= 0) & (ends != starts)
        return np.array([np.broadcast_to(starts, ends.shape)[new], ends[new]])

    # The nearest few join almost all that will be joined, and leave the rest little to do.
    for ranks in np.split(graph.neighbours, [_FIRST_RANKS]):
        numbers[rows] = labels
        starts, ends = np.hstack(spread(partial(new_links, ranks), slices(len(rows))))
        labels = _components(labels.max(initial=-1) + 1, starts, ends).take(labels)
    return Runs(rows[np.argsort(labels * np.int64(len(rows)) + own)], np.bincount(labels))


def tight_regions(
    finder: "BoxFinder",
    members: Runs,
    foreign: Mask,
    fewest: int,
    check: Callable[[], None],
    strict: bool = False,
    least_fill: float = _MIN_FILL,
) -> Iterator[Regions]:
    """Box each set, cutting it until no box is mostly empty or holds many `foreign` nuclei.

    Small boxes are left as they are, unless `strict`: then none holds a foreign nucleus.
    """
    x, y = finder.x, finder.y
    while len(members := members.chosen(members.sizes >= fewest)):
        check()
        bounds = members.bounds(x, y)
        corners = bounds + MARGIN_UM * np.array([[-1], [-1], [1], [1]])
        inside = finder.inside(corners)
        pure = inside.sum(foreign[inside.rows]) <= _MAX_FOREIGN * inside.sizes
        small = (corners[2:] - corners[:2]).max(axis=0) <= _SMALL_UM
        good = small | (pure & (_fill(x, y, members, bounds) >= least_fill))
        if strict:
            good &= (inside.sum(foreign[inside.rows]) == 0) | (members.sizes == 1)
        if good.any():
            yield Regions(corners[:, good], members.chosen(good), inside.chosen(good))
        if good.all():
            return
        members = _halves(x, y, members.chosen(~good), fewest)


def cut(points: Points, fewest: int) -> list[Rows]:
    """Part one set of points in two, as `tight_regions` does."""
    x, y = points.T.astype(np.float64)
    halves = _halves(x, y, Runs(np.arange(len(points)), np.array([len(points)])), fewest)
    return np.split(halves.rows, halves.sizes[:1])


class BoxFinder:
    """Points in level strips, each in order of x, so that a box is a few ranges of them."""

    def __init__(self, xy_um: Points) -> None:
        self.x, self.y = x, y = np.ascontiguousarray(xy_um.T, np.float64)
        keys = np.floor(y / _STRIP_UM) * _APART + x
        self._order = np.argsort(keys)
        self._keys, self._y = keys[self._order], y[self._order]

    def inside(self, corners: Points) -> Runs:
        """The points in each box of (4, boxes) corners. An empty box gives an empty set."""
        left, top, right, bottom = corners
        first = (top // _STRIP_UM).astype(np.intp)
        strips = _ranges(first, (bottom // _STRIP_UM).astype(np.intp) + 1)
        low, high = (
            np.searchsorted(self._keys, strips.rows * _APART + strips.each(edge))
            for edge in (left, right)
        )
        near = Runs(_ranges(low, high).rows, strips.sum(high - low).astype(np.intp))
        y = self._y[near.rows]
        held = (y >= near.each(top)) & (y < near.each(bottom))
        so_far = np.append(0, np.cumsum(held, dtype=np.int32))
        sizes = so_far[near.starts + near.sizes] - so_far[near.starts]
        return Runs(self._order[near.rows[held]], sizes.astype(np.intp))


def _components(count: int, starts: Numbers, ends: Numbers) -> Numbers:
    """For each of `count` nodes, the number of its connected part, in order of first nodes.

    scipy has this too, but importing that takes longer than a whole search.
    """
    roots = nodes = np.arange(count, dtype=np.int32)
    while len(starts):
        roots = roots.copy()
        roots[np.maximum(starts, ends)] = np.minimum(starts, ends)
        while not np.array_equal(higher := roots.take(roots), roots):
            roots = higher
        starts, ends = roots.take(starts), roots.take(ends)
        apart = np.flatnonzero(starts != ends)
        starts, ends = starts.take(apart), ends.take(apart)
    return np.cumsum(roots == nodes, dtype=np.int32).take(roots) - np.int32(1)


def _ranges(low: Rows, high: Rows) -> Runs:
    sizes = high - low
    return Runs(np.arange(sizes.sum()) + np.repeat(high - np.cumsum(sizes), sizes), sizes)


def _fill(x: Points, y: Points, members: Runs, bounds: Points) -> Points:
    """The share of each bounding box that has a member nearby."""
    span = np.maximum(bounds[2:] - bounds[:2], 1) + 1e-6
    cells = np.maximum(span // _FILL_CELL_UM, 1).astype(np.intp)
    column, row = (
        ((values[members.rows] - members.each(low)) * members.each(scale)).astype(np.intp)
        for values, low, scale in zip((x, y), bounds[:2], cells / span, strict=True)
    )
    grids = Runs(np.empty(0, np.intp), cells[0] * cells[1])
    filled = np.zeros(grids.sizes.sum(), bool)
    filled[members.each(grids.starts) + row * members.each(cells[0]) + column] = True
    return grids.sum(filled) / grids.sizes


def _halves(x: Points, y: Points, sets: Runs, fewest: int) -> Runs:
    """Part each set at the level or upright line that leaves the least area to box."""
    apart = sets.each(np.arange(len(sets)) * _APART)
    sizes = sets.each(sets.sizes)
    before = np.arange(1, len(sets.rows) + 1) - sets.each(sets.starts)
    smaller = np.minimum(before, sizes - before)
    # Prefer even cuts a little, or a ring would be peeled one nucleus at a time.
    reluctance = 1 + 0.2 * (1 - 2 * smaller / sizes) ** 2
    reluctance[smaller < fewest] *= 1.1
    reluctance[smaller == 0] = np.inf
    options = []
    for along, across in ((x, y), (y, x)):
        rows = sets.rows[np.argsort(along[sets.rows] + apart)]
        up, down = along[rows], across[rows]
        first, last = sets.each(up[sets.starts]), sets.each(up[sets.starts + sets.sizes - 1])
        cost = (up - first + 2 * MARGIN_UM) * _growing_span(down, apart)
        rest = (last - up + 2 * MARGIN_UM) * _growing_span(down[::-1], -apart[::-1])[::-1]
        cost[:-1] += rest[1:]
        cost *= reluctance
        least = np.minimum.reduceat(cost, sets.starts)
        at = np.maximum.reduceat(before * (cost == sets.each(least)), sets.starts)
        options.append((least, rows, at))
    (x_cost, x_rows, x_at), (y_cost, y_rows, y_at) = options
    upright = x_cost <= y_cost
    at = np.where(upright, x_at, y_at)
    rows = np.where(sets.each(upright), x_rows, y_rows)
    return Runs(rows, np.column_stack([at, sets.sizes - at]).ravel())


def _growing_span(values: Points, apart: Points) -> Points:
    """The side of the box of each set's values so far. `apart` rises from set to set."""
    highest, lowest = np.maximum.accumulate(values + apart), np.minimum.accumulate(values - apart)
    return np.asarray(highest - lowest - 2 * apart + 2 * MARGIN_UM)
