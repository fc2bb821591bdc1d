"""What the readings of an image, and the sizes of its nuclei, say about how far to trust it."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.nuclei.table import Floats
from pathrag.quality.readings import QualityReading

Mask = NDArray[np.bool_]
SHARPEST_BLUR = 0.32
"""`sharpness` below this is out of focus. A Gaussian blur of 0.5 µm gives about this much."""
WEAKEST_STAIN = 0.45
"""A nucleus in a well-stained section reaches this optical density of haematoxylin."""
_JUDGED = 0.5
"""The share of a cell that must be tissue before its readings count."""
_NOISE, _DETAIL = 0.7, 6
"""The mean square change that rounding alone gives, and the least that says anything of focus."""
_EVEN = 40
"""Glass changes less than this over four pixels, in the mean square, and tissue far more."""
_FEWEST_NUCLEI = 50
_SMALLEST_UM2, _LARGEST_IF_SOFT_UM2, _LARGEST_UM2 = 12, 33, 65
"""Limits of the median area of nuclei."""
_SOFT = 0.295, 0.372
"""The `sharpness` of a well-focused scan at twice its size."""
_FADED_CELLS = 5
"""The side of a faded patch. A smaller one may merely have no nuclei."""


def sharpness(readings: Floats, tissue: Floats) -> Floats:
    """Fine over coarse contrast in each cell, along the worse of the two axes.

    It is 0.25 with no fine detail at all and 1 for noise, and not a number with no detail to
    judge. `readings` are from `read_cells`, and `tissue` is the share of each cell that is tissue.
    """
    fine = readings[..., [QualityReading.FINE_X, QualityReading.FINE_Y]]
    coarse = readings[..., [QualityReading.COARSE_X, QualityReading.COARSE_Y]]
    judged = (tissue[..., None] >= _JUDGED) & (coarse >= _DETAIL)
    ratios = np.sqrt(np.maximum(fine - _NOISE, 0) / np.where(judged, coarse, np.nan))
    return np.asarray(np.fmin(ratios[..., 0], ratios[..., 1]), np.float32)


def out_of_focus(readings: Floats, tissue: Floats) -> Mask:
    """The cells of tissue in and around which most are blurred. See `sharpness`."""
    sharp = sharpness(readings, tissue)
    blurred, judged = _around(sharp < SHARPEST_BLUR, 3), _around(np.isfinite(sharp), 3)
    return np.asarray((blurred > judged / 2) & (tissue > 0))


def faded(readings: Floats, tissue: Floats) -> Mask:
    """The cells in a patch of tissue, 320 µm a side, where hardly any nucleus is dark."""
    judged = tissue >= _JUDGED
    dark = judged & (readings[..., QualityReading.HAEMATOXYLIN] >= WEAKEST_STAIN)
    cells = _around(judged, _FADED_CELLS)
    enough = cells >= np.clip(judged.sum(), 4, _FADED_CELLS**2 // 2)
    middles = enough & (_around(dark, _FADED_CELLS) <= 0.12 * cells)
    return np.asarray(ndimage.maximum_filter(middles, _FADED_CELLS) & (tissue > 0))


def glass_colour(readings: Floats, glass: Floats) -> Floats:
    """The usual RGB of the cells that are all `glass` (a share) and even; empty if there is none.

    A sliver of tissue at a slide's edge can pass for glass at low power, but it is not even.
    """
    even = readings[..., [QualityReading.COARSE_X, QualityReading.COARSE_Y]].max(axis=2) < _EVEN
    bare = readings[(glass == 1) & even, QualityReading.RED : QualityReading.BLUE + 1]
    return np.asarray(np.median(bare, axis=0) if len(bare) else [], np.float32)


def scale_doubt(areas_um2: Floats, usual_sharpness: float) -> Literal["large", "small"] | None:
    """Whether nuclei look too large or too small for the pixel size to be right.

    Tumours have large nuclei too, and the detector shrinks what is far larger than it has seen.
    But an image at twice its size is also a little soft, so less is needed of the size then.
    """
    if len(areas_um2) < _FEWEST_NUCLEI:
        return None
    largest = _LARGEST_IF_SOFT_UM2 if _SOFT[0] < usual_sharpness < _SOFT[1] else _LARGEST_UM2
    area = np.median(areas_um2)
    return "large" if area > largest else "small" if area < _SMALLEST_UM2 else None


def _around(values: NDArray[np.generic], side: int) -> Floats:
    window = np.ones((side, side), np.float32)
    return np.asarray(ndimage.convolve(values.astype(np.float32), window, mode="constant"))
