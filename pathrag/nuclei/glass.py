"""Glass around an image: added to fit the network, and taken out to spare it work."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.model_file import SIDE_MULTIPLE
from pathrag.nuclei.table import Floats

_GLASS = 243
_BAND_PX = SIDE_MULTIPLE
"""The network's coarsest step, so that what is kept meets its grid as it did before."""
_BLANK = 222
"""No channel of glass is darker than this. The palest nucleus has pixels that are."""
_MARGIN = 3
"""Blank bands that stay on each side of anything else. With fewer, nuclei at an edge change."""


class Squeezed(NamedTuple):
    """An image without its bands of glass, and where its pixels came from."""

    rgb: NDArray[np.uint8]
    columns: NDArray[np.intp]
    """For each of its columns, that of the whole image."""
    rows: NDArray[np.intp]

    def restored(self, xy_px: Floats) -> Floats:
        """Positions in the whole image."""
        moves = []
        for along, kept in zip(xy_px.T, (self.columns, self.rows), strict=True):
            at = along.astype(np.intp).clip(0, len(kept) - 1)
            moves.append(kept[at] - at)
        return xy_px + np.array(moves, np.float32).T


def padded(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """With glass on the right and below, up to sides that the network takes."""
    more = [(0, -side % SIDE_MULTIPLE) for side in rgb.shape[:2]]
    return np.pad(rgb, [*more, (0, 0)], constant_values=_GLASS) if np.any(more) else rgb


def squeezed(rgb: NDArray[np.uint8]) -> Squeezed:
    """A `padded` image without the bands that are glass from end to end."""
    height, width, _ = rgb.shape
    rows = _kept(rgb.reshape(height // _BAND_PX, -1).min(axis=1))
    columns = _kept(rgb.min(axis=0).reshape(width // _BAND_PX, -1).min(axis=1))
    if len(rows) < height:
        rgb = rgb[rows]
    if len(columns) < width and len(rows):
        bands = rgb.reshape(len(rows), -1, 3 * _BAND_PX)
        rgb = bands.take(columns[::_BAND_PX] // _BAND_PX, axis=1).reshape(len(rows), -1, 3)
    return Squeezed(rgb, columns, rows)


def _kept(darkest: NDArray[np.uint8]) -> NDArray[np.intp]:
    near = np.convolve(darkest < _BLANK, np.ones(2 * _MARGIN + 1))[_MARGIN:-_MARGIN] > 0
    return np.flatnonzero(near.repeat(_BAND_PX))
