"""What the readings of an image, and the sizes of its nuclei, say about how far to trust it.

The limits were chosen on the train splits of public sets and of the atlas. A wide stretch
without nuclei, such as a clot or a large necrosis, can be called faded, while a dark slide can
lose three quarters of its haematoxylin and pass. Large tumour nuclei in a soft scan can raise a
doubt of scale, and an error of less than about twofold raises none. Folds, bubbles and chatter are
not looked for.
"""

from typing import Literal

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.nuclei.table import Floats
from pathrag.quality.readings import QualityReading

Mask = NDArray[np.bool_]
SHARPEST_BLUR = 0.32
"""`sharpness` below this is out of focus. A Gaussian blur of 0.5 µm gives about this much."""
SHARPEST_IMMUNOSTAIN_BLUR = 0.27
"""No types are told on an immunostain, and its nuclei are still found under a blur of 1 µm."""
WEAKEST_STAIN = 0.4
"""A nucleus in a well-stained section reaches this optical density of haematoxylin."""
_STRONG_STAIN, _LEAST_BLUE = 0.8, 0.4
"""Nuclei under that density are faded too, if the tissue's density in red is under this share of
that in green. Haematoxylin absorbs both alike, and eosin only green."""
_JUDGED = 0.5
"""The share of a cell that must be tissue before its readings count."""
_NOISE, _DETAIL = 0.7, 6
"""The mean square change that rounding alone gives, and the least that says anything of focus."""
_EVEN = 40
"""Glass changes less than this over four pixels, in the mean square, and tissue far more."""
FEWEST_NUCLEI = 50
"""With fewer, the scale is not judged."""
_SMALLEST_UM2, _LARGEST_IF_SOFT_UM2, _LARGEST_UM2, _LARGEST_IF_CRISP_UM2 = 12, 45, 65, 85
"""Limits of the median area of nuclei."""
_LARGEST_STAINED_UM2 = 90
"""An immunostain is often all tumour, and its detector gives large nuclei their full size."""
_LARGEST_TENTH_UM2 = 21
"""Where cells are merely small, as in lymphoid tissue, a tenth of the nuclei are still larger."""
_SOFT = 0.295, 0.372
"""The `sharpness` of a well-focused scan at twice its size."""
_CRISP = 0.42
"""No scan at twice its size was found to be as sharp, while large tumour nuclei often are."""
_FADED_CELLS = 5
"""The side of a faded patch. A smaller one may merely have no nuclei."""
_CLEAR_STAIN, _NEAR_CELLS, _WIDER_CELLS = 0.5, 9, 15
"""A pale patch is faded only by a square of that side with no nucleus this dark, and a pink one
only amid the wider square with at most one that is strongly stained."""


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


def out_of_focus(readings: Floats, tissue: Floats, limit: float = SHARPEST_BLUR) -> Mask:
    """The cells of tissue in and around which most are blurred. See `sharpness`."""
    sharp = sharpness(readings, tissue)
    blurred, judged = _around(sharp < limit, 3), _around(np.isfinite(sharp), 3)
    return np.asarray((blurred > judged / 2) & (tissue > 0))


def faded(readings: Floats, tissue: Floats) -> Mask:
    """The cells in a patch of tissue, 320 µm a side, that has lost its haematoxylin.

    Either hardly any nucleus there is dark, or nuclei are all over it, none of them strongly
    stained, and the tissue is nearly pure eosin. That finds a section that was dark before.
    Collagen has few nuclei and muscle is pink, so neither counts beside well-stained nuclei.
    """
    judged = tissue >= _JUDGED
    darkest = readings[..., QualityReading.HAEMATOXYLIN] * judged
    cells = _around(judged, _FADED_CELLS)
    enough = cells >= np.clip(judged.sum(), 4, _FADED_CELLS**2 // 2)
    pale = enough & (_around(darkest >= WEAKEST_STAIN, _FADED_CELLS) <= 0.12 * cells)
    far_from_nuclei = pale & (_around(darkest >= _CLEAR_STAIN, _NEAR_CELLS) == 0)
    pale &= scipy.ndimage.maximum_filter(far_from_nuclei, _FADED_CELLS)
    top = scipy.ndimage.maximum_filter(darkest, _FADED_CELLS, mode="constant")
    cellular = _around(judged & (darkest >= 0.75 * top), _FADED_CELLS) >= cells / 2
    red, green = (
        _around(-np.log10((readings[..., colour] + 1) / 256) * judged, _FADED_CELLS)
        for colour in (QualityReading.RED, QualityReading.GREEN)
    )
    pink = enough & cellular & (top < _STRONG_STAIN) & (red < _LEAST_BLUE * green)
    pink &= _around(darkest >= _STRONG_STAIN, _WIDER_CELLS) <= 1
    return np.asarray(scipy.ndimage.maximum_filter(pale | pink, _FADED_CELLS) & (tissue > 0))


def glass_colour(readings: Floats, glass: Floats) -> Floats:
    """The usual RGB of the cells that are all `glass` (a share) and even; empty if there is none.

    A sliver of tissue at a slide's edge can pass for glass at low power, but it is not even.
    """
    even = readings[..., [QualityReading.COARSE_X, QualityReading.COARSE_Y]].max(axis=2) < _EVEN
    bare = readings[(glass == 1) & even, QualityReading.RED : QualityReading.BLUE + 1]
    return np.asarray(np.median(bare, axis=0) if len(bare) else [], np.float32)


def scale_doubt(
    areas_um2: Floats, usual_sharpness: float, immunostain: bool = False
) -> Literal["large", "small"] | None:
    """Whether nuclei look too large or too small for the pixel size to be right.

    Tumours have large nuclei too, and the detector shrinks what is far larger than it has seen.
    But an image at twice its size is also a little soft, so less is needed of the size then.
    In an image that is softer still, blur has swollen the nuclei, and they say nothing.
    """
    if len(areas_um2) < FEWEST_NUCLEI or usual_sharpness <= _SOFT[0]:
        return None
    largest = _LARGEST_IF_SOFT_UM2 if usual_sharpness < _SOFT[1] else _LARGEST_UM2
    largest = _LARGEST_IF_CRISP_UM2 if usual_sharpness >= _CRISP else largest
    largest = _LARGEST_STAINED_UM2 if immunostain else largest
    area = np.median(areas_um2)
    small = area < _SMALLEST_UM2 and np.percentile(areas_um2, 90) < _LARGEST_TENTH_UM2
    return "large" if area > largest else "small" if small else None


def _around(values: NDArray[np.generic], side: int) -> Floats:
    window = np.ones((side, side), np.float32)
    return np.asarray(scipy.ndimage.convolve(values.astype(np.float32), window, mode="constant"))
