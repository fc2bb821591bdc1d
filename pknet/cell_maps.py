"""What the region network sees in place of pixels. The caller makes it, so this needs no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL import Image

CELL_UM = 8.0
FEATURE_WIDTH = 32
CLASSES = "Epithelium", "Immune cells", "Stroma", "Necrosis", "Fat"
"""The first three are the tissues of the three types of nuclei, in the same order."""
GLASS, UNKNOWN, FIRST_CLASS = 0, 1, 2
FIELD_CELLS = 32
"""The side of the network's map. That is 256 µm, a field at the paper's 40×."""
MARGIN_CELLS = 12
"""What the network makes of a cell depends on the cells up to about this far away."""


class CellMaps(NamedTuple):
    """Arrays over one grid of 8 µm cells. Their first two axes are its rows and columns."""

    features: NDArray[np.uint8]
    """`FEATURE_WIDTH` tissue features for each cell, centred on 128."""
    labels: NDArray[np.uint8]
    """The tissue map: `GLASS`, `UNKNOWN`, or `FIRST_CLASS` plus a place in `CLASSES`."""
    scores: NDArray[np.float32]
    """How sure each label is, from 0 to 1."""
    nuclei: NDArray[np.float32]
    """How many epithelial, lymphocyte and stromal nuclei have their centre in each cell."""


CellMapper = Callable[["Image.Image", float], CellMaps]
"""Makes the maps of an RGB image, given its µm per pixel."""
