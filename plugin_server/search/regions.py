"""From nuclei that fit to tight boxes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from plugin_server.geometry import BoxUm, Points
from plugin_server.search.graph import CellGraph

Rows = NDArray[np.intp]
MARGIN_UM = 4.0
"""From a nucleus's centre to the edge of its box."""
_MAX_FOREIGN = 0.14
_MIN_FILL = 0.7
_FILL_CELL_UM = 35.0
_SMALL_UM = 60.0


@dataclass(frozen=True)
class Region:
    box: BoxUm
    members: Rows
    """The nuclei that it was drawn for."""
    inside: Rows
    """All nuclei in the box."""


def groups(graph: CellGraph, members: NDArray[np.bool_]) -> Iterator[Rows]:
    """The members, parted into those that the graph joins."""
    rows = np.flatnonzero(members)
    if not len(rows):
        return
    neighbours, distances = graph.edges[0][rows], graph.edges[1][rows]
    joined = members[neighbours] & np.isfinite(distances)
    numbers = np.cumsum(members) - 1
    ends = np.nonzero(joined)[0], numbers[neighbours[joined]]
    links = coo_array((np.ones(len(ends[0]), bool), ends), (len(rows), len(rows)))
    _, labels = connected_components(links, directed=False)
    order = np.argsort(labels, kind="stable")
    yield from np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)


def tight_regions(
    graph: CellGraph, group: Rows, foreign: NDArray[np.bool_], fewest: int
) -> Iterator[Region]:
    """Box a group, cutting it until no box is mostly empty or holds many `foreign` nuclei."""
    xy = graph.nuclei.xy_um
    low, high = xy[group].min(axis=0) - MARGIN_UM, xy[group].max(axis=0) + MARGIN_UM
    around = graph.tree.query_ball_point((low + high) / 2, (high - low).max() / 2 + 1, p=np.inf)
    pending = [(group, np.array(around, np.intp))]
    while pending:
        members, candidates = pending.pop()
        if len(members) < fewest:
            continue
        points = xy[members]
        low, high = points.min(axis=0) - MARGIN_UM, points.max(axis=0) + MARGIN_UM
        box = BoxUm.from_corners(*low, *high)
        inside = candidates[box.holds(xy[candidates])]
        small = max(box.width, box.height) <= _SMALL_UM
        if small or (foreign[inside].mean() <= _MAX_FOREIGN and _fill(points) >= _MIN_FILL):
            yield Region(box, members, inside)
        else:
            pending += [(members[part], inside) for part in cut(points, fewest)]


def _fill(points: Points) -> float:
    """The share of the bounding box that has a point nearby."""
    span = np.maximum(np.ptp(points, axis=0), 1)
    columns, rows = cells = np.maximum(span // _FILL_CELL_UM, 1).astype(int)
    x, y = np.minimum((points - points.min(axis=0)) / span * cells, cells - 1).astype(int).T
    return float(len(np.unique(y * columns + x)) / (columns * rows))


def cut(points: Points, fewest: int) -> tuple[Rows, Rows]:
    """Part the points at the level or upright line that leaves the least area to box."""
    count = len(points)
    before = np.arange(1, count)
    smaller = np.minimum(before, count - before)
    # Prefer even cuts a little, or a ring would be peeled one nucleus at a time.
    reluctance = (1 + 0.2 * (1 - 2 * smaller / count) ** 2) * np.where(smaller < fewest, 1.1, 1)
    options = []
    for axis in (0, 1):
        order = np.argsort(points[:, axis], kind="stable")
        ordered = points[order]
        cost = (_growing_area(ordered)[:-1] + _growing_area(ordered[::-1])[-2::-1]) * reluctance
        at = int(cost.argmin())
        options.append((float(cost[at]), order[: at + 1], order[at + 1 :]))
    return min(options, key=lambda option: option[0])[1:]


def _growing_area(points: Points) -> Points:
    spans = np.maximum.accumulate(points) - np.minimum.accumulate(points) + 2 * MARGIN_UM
    return np.asarray(spans[:, 0] * spans[:, 1])
