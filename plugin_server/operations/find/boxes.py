"""Rectangles for a structure: one if it fills half of it, and otherwise as few as do."""

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from plugin_server.core.geometry import BoxPx

LEAST_FILL = 0.5
_SMALL_CELLS = 6
"""A box with no side longer than this is not cut further."""
_SAMPLES = 96


def boxes_of_mask(mask: NDArray[np.bool_]) -> list[tuple[int, int, int, int]]:
    """Left, top, right and bottom, in cells, of boxes that cover `mask` without overlapping."""
    boxes, waiting = [], [(0, 0, mask)]
    while waiting:
        left, top, part = waiting.pop()
        rows, columns = np.flatnonzero(part.any(axis=1)), np.flatnonzero(part.any(axis=0))
        if not len(rows):
            continue
        left, top = left + int(columns[0]), top + int(rows[0])
        part = part[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if max(part.shape) <= _SMALL_CELLS or np.count_nonzero(part) >= LEAST_FILL * part.size:
            boxes.append((left, top, left + part.shape[1], top + part.shape[0]))
            continue
        (level_cost, row), (upright_cost, column) = _best_cut(part), _best_cut(part.T)
        if level_cost <= upright_cost:
            waiting += [(left, top, part[:row]), (left, top + row, part[row:])]
        else:
            waiting += [(left, top, part[:, :column]), (left + column, top, part[:, column:])]
    return boxes


def boxes_of_parts(
    numbers: NDArray[np.int32],
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """Boxes for each numbered part of a grid: their parts, their corners and their filled cells."""
    rows = []
    for number, window in enumerate(scipy.ndimage.find_objects(numbers), 1):
        if window:
            x, y, part = window[1].start, window[0].start, numbers[window] == number
            for left, top, right, bottom in boxes_of_mask(part):
                filled = np.count_nonzero(part[top:bottom, left:right])
                rows.append((number, x + left, y + top, x + right, y + bottom, filled))
    table = np.array(rows, np.intp).reshape(-1, 6)
    return table[:, 0], table[:, 1:5], table[:, 5]


def boxes_of_outline(outline_px: shapely.Geometry) -> list[BoxPx]:
    """The same for a polygon in QuPath's pixels."""
    whole = BoxPx.from_corners(*outline_px.bounds)
    if outline_px.area >= LEAST_FILL * whole.width * whole.height:
        return [whole]
    step = np.array([whole.width, whole.height]) / _SAMPLES
    x, y = ((np.arange(_SAMPLES)[:, None] + 0.5) * step + [whole.x, whole.y]).T
    corners = boxes_of_mask(shapely.intersects_xy(outline_px, *np.meshgrid(x, y)))
    placed = np.reshape(corners, (-1, 2, 2)) * step + [whole.x, whole.y]
    return [BoxPx.from_corners(*box) for box in placed.reshape(-1, 4)] or [whole]


def _best_cut(mask: NDArray[np.bool_]) -> tuple[float, int]:
    """The row above which a cut leaves the least area to box, after a figure for that area."""
    height, width = mask.shape
    if height < 2:
        return np.inf, 0
    filled = mask.any(axis=1)
    firsts = np.where(filled, mask.argmax(axis=1), width)
    lasts = np.where(filled, width - mask[:, ::-1].argmax(axis=1), 0)
    above = (np.maximum.accumulate(lasts) - np.minimum.accumulate(firsts))[:-1]
    below = (np.maximum.accumulate(lasts[::-1]) - np.minimum.accumulate(firsts[::-1]))[-2::-1]
    rows = np.arange(1, height)
    # Even cuts are preferred, or a ring would be peeled one row at a time.
    cost = (above * rows + below * (height - rows)) * (1 + 0.3 * (1 - 2 * rows / height) ** 2)
    best = int(cost.argmin())
    return float(cost[best]), best + 1
