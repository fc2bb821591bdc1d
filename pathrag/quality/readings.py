"""Raw numbers about focus, stain and colour, for each square cell of an image at 0.5 µm/px."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.measure import haematoxylin
from pathrag.nuclei.table import Floats

CELL_PX = 128
"""The side of a cell: 64 µm."""
_EVERY = 8
"""Only every eighth row and column of pixels is read."""
_FINE_PX, _COARSE_PX = 1, 4
_DARKEST = 6
"""Of a cell's 2,048 pixels in those rows, as many as one small nucleus gives."""


class QualityReading(IntEnum):
    """The last axis of what `read_cells` returns."""

    FINE_X = 0
    """The mean square of the change in red from one pixel to the next."""
    COARSE_X = 1
    """The same over four pixels. Blur lowers this much less."""
    FINE_Y = 2
    COARSE_Y = 3
    HAEMATOXYLIN = 4
    """Its optical density (base 10) in the darkest nucleus."""
    RED = 5
    """With `GREEN` and `BLUE`, the mean colour, from 0 to 255."""
    GREEN = 6
    BLUE = 7


def read_cells(rgb: NDArray[np.uint8]) -> Floats:
    """Return (rows, columns, `QualityReading`) for an (H, W, 3) image, from its top left.

    A cell that the image fills only in part is completed with a mirror image of that part.
    """
    more = [(0, -side % CELL_PX) for side in rgb.shape[:2]]
    if np.any(more):
        rgb = np.pad(rgb, [*more, (0, 0)], mode="symmetric")
    rows, columns = rgb.shape[0] // CELL_PX, rgb.shape[1] // CELL_PX
    across = _lines(rgb[_EVERY // 2 :: _EVERY], rows, columns)
    down = _lines(rgb[:, _EVERY // 2 :: _EVERY, 0].T, columns, rows).swapaxes(0, 1)
    density = haematoxylin(across).reshape(rows, columns, -1)
    darkest = np.partition(density, -_DARKEST)[..., -_DARKEST]
    colours = [across[..., ::_EVERY, channel].mean(axis=(2, 3)) for channel in range(3)]
    readings = [*_changes(across[..., 0]), *_changes(down), darkest, *colours]
    return np.stack(readings, axis=2, dtype=np.float32)


def _lines(sampled: NDArray[np.uint8], rows: int, columns: int) -> NDArray[np.uint8]:
    """Sampled rows of pixels, regrouped as (rows, columns, lines of a cell, `CELL_PX`, ...)."""
    return sampled.reshape(rows, -1, columns, CELL_PX, *sampled.shape[2:]).swapaxes(1, 2)


def _changes(lines: NDArray[np.uint8]) -> list[Floats]:
    values = lines.astype(np.float32, order="C")
    steps = (values[..., lag:] - values[..., :-lag] for lag in (_FINE_PX, _COARSE_PX))
    return [np.einsum("rcij,rcij->rc", step, step) / step[0, 0].size for step in steps]
