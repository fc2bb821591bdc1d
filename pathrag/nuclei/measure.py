"""The darkness of nuclei, read from the pixels within their contours."""

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.contours import directions
from pathrag.nuclei.table import Floats

_AROUND_PX = np.mgrid[-2:3:2, -2:3:2].reshape(2, -1).T
_DENSITY = -np.log10((np.arange(256, dtype=np.float32) + 1) / 256)
# Haematoxylin's share of each channel's density, with eosin removed.
UNMIX = np.linalg.pinv(np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32))[:, 0]
DEPTHS = np.array([0.35, 0.6, 0.8], np.float32)
"""Where darkness is read on each ray of a contour, as shares of its length."""


def haematoxylin(rgb: NDArray[np.uint8]) -> Floats:
    """Its optical density (base 10) in each pixel of an array whose last axis is RGB."""
    red, green, blue = ((_DENSITY * share).take(rgb[..., n]) for n, share in enumerate(UNMIX))
    density: Floats = red + green + blue
    return density


def darkness_inside(rgb: NDArray[np.uint8], xy_px: Floats, radii_px: Floats) -> Floats:
    """The mean of `haematoxylin` within each contour, given as centres (N, 2) and rays (N, 16)."""
    height, width = rgb.shape[:2]
    reach = DEPTHS[:, None, None] * radii_px.T
    x, y = (
        (centres + along[:, None] * reach).astype(np.int32)
        for centres, along in zip(xy_px.T, directions().T, strict=True)
    )
    pixels = rgb.reshape(-1, 3).take(y.clip(0, height - 1) * width + x.clip(0, width - 1), axis=0)
    weights = radii_px.T**2
    darkness: Floats = (haematoxylin(pixels).mean(axis=0) * weights).sum(0) / weights.sum(0)
    return darkness


def is_soot(rgb: NDArray[np.uint8], xy_px: Floats) -> NDArray[np.bool_]:
    """Whether each centre (N, 2) is on carbon or black ink. The darkest nucleus is still violet."""
    height, width = rgb.shape[:2]
    x, y = (xy_px.astype(np.int32) + _AROUND_PX[:, None]).transpose(2, 0, 1)
    red, green, blue = np.moveaxis(rgb[y.clip(0, height - 1), x.clip(0, width - 1)], 2, 0)
    brightest = np.maximum(np.maximum(red, green), blue)
    black = (brightest < 60) & (brightest - np.minimum(np.minimum(red, green), blue) < 14)
    return np.asarray(black.mean(axis=0) > 0.5)
