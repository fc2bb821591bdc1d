"""What each nucleus looks like, as a row of bytes from which cell types can be taught."""

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.contours import directions
from pathrag.nuclei.model_file import STRIDE
from pathrag.nuclei.table import Floats, Looks

_DEPTHS = np.array([0.3, 0.7, 1, 1], np.float32)[:, None, None]
_BEYOND_PX = np.array([0, 0, 2.5, 6], np.float32)[:, None, None]
"""Each ray is read at four places: the nucleus's core and rim, and near and far cytoplasm."""
_SPREAD_GAIN = 3


def cells_around(maps: NDArray[np.uint8], xy_px: Floats) -> NDArray[np.uint8]:
    """The nine cells (N, 9, depth) of the network's `maps` (H/4, W/4, depth) at each centre."""
    height, width, depth = maps.shape
    steps = np.arange(-1, 2)
    x, y = np.floor(xy_px / STRIDE).astype(np.intp).T[..., None, None]
    places = (y + steps[:, None]).clip(0, height - 1) * width + (x + steps).clip(0, width - 1)
    return np.asarray(maps.reshape(-1, depth).take(places.reshape(-1, 9), axis=0))


def looks_of(features: Floats, rgb: NDArray[np.uint8], xy_px: Floats, radii_px: Floats) -> Looks:
    """Each nucleus's `features`, and then the mean and the spread of its colours at each place.

    `features` (N, 32) are the mean of the coded features of the `cells_around` it.
    """
    height, width = rgb.shape[:2]
    reach = _DEPTHS * radii_px.T + _BEYOND_PX
    x, y = (
        (centres + along[:, None] * reach).astype(np.int32)
        for centres, along in zip(xy_px.T, directions().T, strict=True)
    )
    places = y.clip(0, height - 1) * width + x.clip(0, width - 1)
    pixels = rgb.reshape(-1, 3).take(places, axis=0).astype(np.float32)
    mean = pixels.mean(axis=1)
    spread = np.sqrt(np.maximum(np.square(pixels).mean(axis=1) - mean**2, 0))
    levels = np.hstack([features, *mean, *(_SPREAD_GAIN * spread)])
    return np.asarray(np.rint(levels).clip(0, 255), np.uint8)
