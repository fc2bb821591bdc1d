"""Turns a map of labels into smooth polygons that meet without gaps or overlaps.

Coordinates are in cells: the cell in row r and column c spans x from c to c + 1, y from r to r + 1.
"""

import numpy as np
import scipy
import shapely
from contourpy import FillType, contour_generator
from numpy.typing import NDArray
from shapely import Polygon

from pathrag.tissue.borders import Borders, crossing_vertices, rounded

SPECK_CELLS = 6
"""A part with fewer cells than this is a speck."""

_NEIGHBOURS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_MOST_REPAIRS = 8
_BAND_CELLS = 1 << 21

LabelMap = NDArray[np.uint8]


def trace(
    labels: LabelMap, min_cells: int = SPECK_CELLS, tolerance: float = 0.3
) -> dict[int, list[Polygon]]:
    """For each label but 0, one valid polygon for each part whose cells join by their sides.

    Parts and holes under `min_cells` first join what surrounds them, as in `without_specks`. The
    polygons keep the area of their cells. Vertices that matter less than `tolerance` cells go.
    """
    labels = np.pad(without_specks(labels, min_cells), 2)
    traced = [
        (label, *_rings(labels, label, window))
        for label, window in enumerate(scipy.ndimage.find_objects(labels), 1)
        if window
    ]
    if not traced:
        return {}
    values, points, ring_sizes, ring_counts = zip(*traced, strict=True)
    own = np.repeat(values, [len(part) for part in points])
    borders = Borders.of(labels, np.concatenate(points), np.concatenate(ring_sizes), own)
    polygons = _valid_polygons(borders, np.concatenate(ring_counts), tolerance)
    groups = np.split(polygons, np.cumsum([len(counts) for counts in ring_counts])[:-1])
    return {label: group.tolist() for label, group in zip(values, groups, strict=True)}


def trace_mask(
    mask: NDArray[np.bool_], min_cells: int = 1, tolerance: float = 0.3
) -> list[Polygon]:
    """One polygon for each structure of a mask, as `ndimage.label` counts them. See `trace`."""
    return trace(np.asarray(mask, np.uint8), min_cells, tolerance).get(1, [])


def without_specks(labels: LabelMap, min_cells: int = SPECK_CELLS) -> LabelMap:
    """The map with each part under `min_cells` given to its neighbours, from its rim inwards."""
    if min_cells <= 1 or not labels.size:
        return labels
    waiting, height = np.empty(labels.shape, bool), _BAND_CELLS // labels.shape[1] + 1
    for top in range(0, len(labels), height):  # A part that leaves the band's margin is no speck.
        start = max(top - min_cells, 0)
        specks = _specks(labels[start : top + height + min_cells], min_cells)
        waiting[top : top + height] = specks[top - start :][:height]
    cleaned, cells = labels.copy(), np.argwhere(waiting)
    while len(cells):
        around = np.clip(cells[:, None] + _NEIGHBOURS, 0, np.array(labels.shape) - 1)
        places = around[..., 0], around[..., 1]
        theirs, settled = cleaned[places], ~waiting[places]
        votes = ((theirs[:, :, None] == theirs[:, None]) & settled[:, None]).sum(axis=2) * settled
        ready = settled.any(axis=1)
        if not ready.any():
            break  # The map holds nothing but specks.
        place = tuple(cells[ready].T)
        cleaned[place], waiting[place] = theirs[ready, votes[ready].argmax(axis=1)], False
        cells = cells[~ready]
    return cleaned


def _specks(labels: LabelMap, min_cells: int) -> NDArray[np.bool_]:
    specks = np.zeros(labels.shape, bool)
    for label, window in enumerate([np.s_[:, :], *scipy.ndimage.find_objects(labels)]):
        if window:
            own = labels[window] == label
            parts = scipy.ndimage.label(own)[0][own]
            specks[window][own] = (np.bincount(parts) < min_cells)[parts]
    return specks


def _rings(
    labels: LabelMap, label: int, window: tuple[slice, slice]
) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp]]:
    """The middles of the cell sides around a label, each ring's size, and each polygon's rings."""
    top, left = window[0].start - 1, window[1].start - 1
    mask = labels[top : window[0].stop + 1, left : window[1].stop + 1] == label
    # Slightly above a half, so that cells which touch only at a corner stay apart.
    generator = contour_generator(z=mask, fill_type=FillType.ChunkCombinedOffsetOffset)
    points, rings, polygons = (np.asarray(part[0]) for part in generator.filled(0.51, 2))
    rings, polygons = rings.astype(np.intp), polygons.astype(np.intp)
    middles = np.rint(np.delete(points, rings[1:] - 1, axis=0) * 2) / 2 + (left + 0.5, top + 0.5)
    return middles, np.diff(rings) - 1, np.diff(polygons)


def _valid_polygons(
    borders: Borders, ring_counts: NDArray[np.intp], tolerance: float
) -> NDArray[np.object_]:
    """Rounds the borders. Lines that then cross are left as traced, and it tries again."""
    polygon_of_ring = np.repeat(np.arange(len(ring_counts)), ring_counts)
    frozen = np.zeros(len(borders.points), bool)
    for attempt in range(_MOST_REPAIRS + 1):
        frozen |= attempt == _MOST_REPAIRS
        kept, points = rounded(borders, frozen, tolerance)
        faulty = crossing_vertices(borders, kept, points)
        if not faulty.any():
            rings = shapely.linearrings(points - 2, indices=borders.ring[kept])
            polygons = np.asarray(shapely.polygons(rings, indices=polygon_of_ring))
            faulty = ~shapely.is_valid(polygons)[polygon_of_ring][borders.ring]
            if not faulty.any():
                break
        frozen |= np.isin(borders.keys, borders.keys[faulty])
    return polygons
