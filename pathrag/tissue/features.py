"""What the bytes that describe a cell mean, in each version of the features.

Every channel is centred near `FEATURE_ZERO` and moves by only a few levels, so that the index
compresses well.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from pathrag.tissue.constants import CELL_PX, GLASS_FILE, ONNX_FILE, WEIGHTS

Features = NDArray[np.uint8]
"""(rows, columns, channels): one row of bytes for each cell."""

FEATURE_ZERO = 128

_DARK = [255 * (level < 100) for level in range(256)]
_BLANK = [255 * (level > 215) for level in range(256)]
_COLOUR_WIDTH = 6


@dataclass(frozen=True)
class FeatureSet:
    """One version of the features. What was fitted to one version cannot read another."""

    folder: Path
    """Its network, and `default.safetensors`, a model of these features that knows glass."""
    kind_width: int
    general_width: int

    @property
    def kinds(self) -> slice:
        """The channels that summarise what the network knows about kinds of tissue."""
        return slice(0, self.kind_width)

    @property
    def general(self) -> slice:
        """The channels that hold what its inner layers see besides."""
        return slice(self.kind_width, self.kind_width + self.general_width)

    @property
    def colour(self) -> slice:
        """The channels of `colour_levels`."""
        return slice(self.general.stop, self.width)

    @property
    def width(self) -> int:
        return self.kind_width + self.general_width + _COLOUR_WIDTH

    @cached_property
    def version(self) -> str:
        """A digest of the network's weights."""
        return hashlib.sha256((self.folder / ONNX_FILE).read_bytes()).hexdigest()[:16]

    @cached_property
    def glass(self) -> Features:
        """The row of features of clean glass, to stand for cells that were never read."""
        return np.array(json.loads((self.folder / GLASS_FILE).read_bytes()), np.uint8)


CURRENT_FEATURES = FeatureSet(WEIGHTS, 32, 26)
FIRST_FEATURES = FeatureSet(WEIGHTS / "features-1", 16, 10)
"""Those of slidequery 0.2. Models and PKNet checkpoints that were fitted then still read them."""


def feature_set(version: str) -> FeatureSet | None:
    """The features of that version, if this release can make them."""
    return next((it for it in (CURRENT_FEATURES, FIRST_FEATURES) if it.version == version), None)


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
