"""From a network's map of a slide to one scored region for each structure. This needs no torch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

LEAST_MATCH = 0.2
_OF_THE_PEAK = 0.5
"""A region reaches as far as its match is this share of the best. Unfamiliar tissue peaks lower."""
_LEAST_CELLS, _USUAL_CELLS, _AMPLE_CELLS = 8, 30, 1000
_WEIGHTS, _BIAS = (0.6, 0.2, 0.3), -1.0
"""Of the log odds of match and of presence, and of the log of the size, in a confidence."""
_SIZE_POWER = 0.15
"""This and the weights were chosen on a third of the training cases, left out."""


class Region(NamedTuple):
    """Connected cells that match."""

    window: tuple[slice, slice]
    cells: NDArray[np.bool_]
    """Within the window."""
    match: float
    presence: float

    @property
    def confidence(self) -> float:
        """From 0 to 1. It decides whether the region is a hit."""
        odds = special.logit(np.clip([self.match, self.presence], 1e-4, 1 - 1e-4))
        size = np.log(self._size / _USUAL_CELLS)
        return float(special.expit(np.dot(_WEIGHTS, [*odds, size]) + _BIAS))

    @property
    def score(self) -> float:
        """It orders the hits. A large region is a better example, so a speck gets half as much."""
        return float(self.confidence * (self._size / _AMPLE_CELLS) ** _SIZE_POWER)

    @property
    def _size(self) -> int:
        return min(int(self.cells.sum()), _AMPLE_CELLS)


def regions_of_map(match: NDArray[np.float32], presence: NDArray[np.float32]) -> Iterator[Region]:
    """For maps from 0 to 1 over cells of 8 µm."""
    labels, _ = ndimage.label(match >= LEAST_MATCH)
    kept = np.zeros(match.shape, bool)
    for number, window in enumerate(ndimage.find_objects(labels), 1):
        own = match[window] * (labels[window] == number)
        kept[window] |= own >= _OF_THE_PEAK * own.max()
    labels, _ = ndimage.label(kept)
    for number, window in enumerate(ndimage.find_objects(labels), 1):
        cells = labels[window] == number
        if cells.sum() >= _LEAST_CELLS:
            best = np.quantile(match[window][cells], 0.75)
            yield Region(window, cells, float(best), float(presence[window][cells].mean()))
