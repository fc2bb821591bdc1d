"""What the bytes that describe a cell mean.

Channels 0 to 15 summarise what the network knows about kinds of tissue. Channels 16 to 25 hold what
its inner layers see besides, and 26 to 31 hold plain colour and texture. Every channel is centred
near `FEATURE_ZERO` and moves by only a few levels, so that the index compresses well.
"""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops
from safetensors import safe_open

from pathrag.tissue.constants import CELL_PX, EIGHT_BIT_FILE, FLOAT_FILE, WEIGHTS

Features = NDArray[np.uint8]
"""(rows, columns, `FEATURE_WIDTH`): one row of bytes for each cell."""

FEATURE_ZERO = 128
KIND_CHANNELS, GENERAL_CHANNELS, COLOUR_CHANNELS = slice(0, 16), slice(16, 26), slice(26, 32)

_DARK = [255 * (level < 100) for level in range(256)]
_BLANK = [255 * (level > 215) for level in range(256)]


@cache
def features_version(weights: Path = WEIGHTS) -> str:
    """A digest of the network's weights. Features of different versions cannot be mixed."""
    return hashlib.sha256((weights / EIGHT_BIT_FILE).read_bytes()).hexdigest()[:16]


@cache
def glass_features() -> Features:
    """The row of features of clean glass, to stand for cells that were never read."""
    with safe_open(WEIGHTS / FLOAT_FILE, "numpy") as file:
        return np.asarray(file.get_tensor("glass"), np.uint8)


def colour_levels(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The colour channels of each cell of an RGB image, in levels about zero.

    They are darkness, blue against red, saturation, roughness, and the dark and the blank share.
    """
    image = Image.fromarray(pixels)
    grey = image.convert("L")
    # Pairs of neighbours are taken within a cell, so no cell depends on the ones around it.
    halved = grey.reduce(2).resize(grey.size, Image.Resampling.NEAREST)
    planes = ImageChops.difference(grey, halved), grey.point(_DARK), grey.point(_BLANK)
    rough, dark, blank = (np.asarray(plane.reduce(CELL_PX), np.float32) for plane in planes)
    mean = np.asarray(image.reduce(CELL_PX), np.float32)
    red, green, blue = np.moveaxis(-np.log((mean + 8) / 255), 2, 0)
    channels = [
        (red + green + blue) * 3 - 4,
        (red - blue) * 14,
        (2 * green - red - blue) * 6 - 3,
        rough / 2.5 - 3,
        dark / 50,
        blank / 50,
    ]
    return np.stack(channels, axis=2)
