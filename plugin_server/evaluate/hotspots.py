"""The round field of a given area that holds the most points."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from plugin_server.core.geometry import PixelSize, Points

_FEWEST_BINS, _MOST_BINS = 6, 16
"""In a field's radius. Where the points span few fields, finer bins cost less than rivals do."""
_CHEAP_SIDE, _LONGEST_SIDE = 64, 2048
"""Of the lattice, in bins."""
_MOVES = np.stack(np.meshgrid(*[np.arange(-3, 4)] * 2), axis=-1).reshape(-1, 2)


@dataclass(frozen=True)
class RoundField:
    """A round field, in µm from QuPath's origin, and the number of points in it."""

    x_um: float
    y_um: float
    area_mm2: float
    count: int

    @property
    def radius_um(self) -> float:
        """Half the field's width."""
        return 1000 * math.sqrt(self.area_mm2 / math.pi)

    @property
    def per_mm2(self) -> float:
        """The count over the whole field's area, whether or not all of that is tissue."""
        return self.count / self.area_mm2

    def holds(self, xy_um: Points) -> NDArray[np.bool_]:
        """Which of the points lie in the field."""
        return np.asarray(np.hypot(*(xy_um - (self.x_um, self.y_um)).T) <= self.radius_um)

    def outline_px(self, size: PixelSize) -> shapely.Geometry:
        """The field in QuPath's pixels."""
        circle = shapely.Point(self.x_um, self.y_um).buffer(self.radius_um, quad_segs=24)
        return shapely.transform(circle, lambda xy: xy / (size.x_um, size.y_um))


def hottest_fields(xy_um: Points, area_mm2: float, count: int = 1) -> list[RoundField]:
    """Up to `count` fields, the fullest first. None holds a point that an earlier one overlaps."""
    fields: list[RoundField] = []
    while len(xy_um) and len(fields) < count:
        if fields:
            last = fields[-1]
            xy_um = xy_um[np.hypot(*(xy_um - (last.x_um, last.y_um)).T) > 2 * last.radius_um]
        if len(xy_um):
            fields.append(_hottest(np.asarray(xy_um, np.float64), area_mm2))
    return fields


def _hottest(xy_um: Points, area_mm2: float) -> RoundField:
    """Count roughly on a lattice of bins, then exactly around the best few places."""
    radius = 1000 * math.sqrt(area_mm2 / math.pi)
    x, y = np.ascontiguousarray(xy_um.T)
    left, top = x.min(), y.min()
    span = max(x.max() - left, y.max() - top)
    side = min(max(span / _CHEAP_SIDE, radius / _MOST_BINS), radius / _FEWEST_BINS)
    side = max(side, span / _LONGEST_SIDE)
    columns, rows = ((x - left) / side).astype(np.intp), ((y - top) / side).astype(np.intp)
    height, width = rows.max() + 1, columns.max() + 1
    bins = np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)
    reach = math.ceil(radius / side)
    offsets = np.arange(-reach, reach + 1)
    disc = np.clip(radius / side + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1)
    shape = [scipy.fft.next_fast_len(int(length) + 2 * reach, real=True) for length in bins.shape]
    rough = scipy.fft.irfft2(scipy.fft.rfft2(bins, shape) * scipy.fft.rfft2(disc, shape), shape)
    rough = rough[reach : reach + height, reach : reach + width].copy()

    # The coarser the bins, the more places may beat the best when they are counted exactly.
    doubt = side / radius
    enough, found = (1 - doubt) * rough.max(), []
    for _ in range(min(max(round(250 * doubt**2), 1), 8)):
        row, column = divmod(int(rough.argmax()), width)
        if rough[row, column] < enough:
            break
        near = (abs(rows - row) <= reach + 3) & (abs(columns - column) <= reach + 3)
        start = np.array([left + (column + 0.5) * side, top + (row + 0.5) * side])
        found.append(_climb(x[near], y[near], start, radius, side / 2))
        rough[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4] = 0
    most, centre = max(found, key=lambda place: place[0])
    return RoundField(float(centre[0]), float(centre[1]), area_mm2, most)


def _climb(x: Points, y: Points, centre: Points, radius: float, step: float) -> tuple[int, Points]:
    """The best centre near `centre` with its exact count, trying ever smaller moves."""
    for move in (step, step / 4):
        lines = np.arange(-3, 4)[:, None] * move
        across, down = (x - centre[0] - lines) ** 2, (y - centre[1] - lines) ** 2
        counts = (across[None] <= radius**2 - down[:, None]).sum(axis=2).ravel()
        # Of equal counts, the move nearest their middle centres the field on its points.
        equals = _MOVES[counts == counts.max()]
        middle = np.abs(equals - equals.mean(axis=0)).sum(axis=1).argmin()
        centre = centre + equals[middle] * move
    return int(counts.max()), centre
