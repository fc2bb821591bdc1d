"""Glass beside a loose thread looks like the inside of a fat cell, but is not enclosed."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.constants import GLASS_LABEL

_LARGEST_CELLS = 800
"""0.05 mm². A larger piece of fat may well lie free on the glass."""
_MOST_OPEN = 0.5
"""The share of a small piece's rim that may be glass."""


def without_stray_fat(labels: NDArray[np.uint8], fat_label: int) -> NDArray[np.uint8]:
    """Turn small pieces of fat that border mostly on glass into glass, in place."""
    pieces, _ = ndimage.label(labels == fat_label)
    for number, box in enumerate(ndimage.find_objects(pieces), 1):
        window = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        piece = pieces[window] == number
        if piece.sum() <= _LARGEST_CELLS:
            rim = labels[window][ndimage.binary_dilation(piece) & ~piece]
            if np.count_nonzero(rim == GLASS_LABEL) > _MOST_OPEN * len(rim):
                labels[window][piece] = GLASS_LABEL
    return labels
