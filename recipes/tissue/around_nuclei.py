"""Labels for the tissue of a field in which only the nuclei were marked and typed."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from pathrag.tissue.constants import TISSUE_MPP
from recipes.tissue.augmentation import densities
from recipes.tissue.kinds import label_of

Mask = NDArray[np.bool_]
_INFILTRATES = (3000, "stroma|immune"), (6500, "immune")
"""The kinds of stroma that holds more than so many immune cells in a mm²."""
_FEWEST_PIXELS = 400


def around_nuclei(pixels: NDArray[np.uint8], points: NDArray[np.float32]) -> NDArray[np.int32]:
    """`points` has a plane each for epithelial, immune, stromal and untyped nuclei.

    Epithelium reaches about as far from a nucleus as its cell does. Near that limit the field's
    own colours decide, so that a thin band of stroma between two nests keeps its label.
    """
    near = ndimage.gaussian_filter(points, (0, 6, 6))
    share = near[0] / (near.sum(axis=0) + 1e-9)
    possible = (points[0] + points[3]) > 0
    distance = ndimage.distance_transform_edt(~possible) if possible.any() else possible + 99.0
    radius = _cell_radius_px(points[0] > 0)
    reaches = distance / radius
    # The gaps between close cells are filled, as they may be pale cytoplasm.
    enclosed = ndimage.distance_transform_edt(reaches < 2) > radius * 1.1
    inside = enclosed & (share > 0.65)
    outside = (reaches > 2) | ((reaches > 1) & (share < 0.25))
    leaning = _leaning(pixels, inside, outside) + (1.2 - reaches) * 3
    fibrous = _pinker_than(pixels, inside) & (leaning < -0.5) & (reaches > 0.6)
    outside |= fibrous | (~enclosed & (leaning < -2.5))
    labels = np.zeros(points.shape[1:], np.int32)
    labels[(leaning > np.where(enclosed, -1.5, 1)) & (share > 0.65)] = label_of("carcinoma|benign")
    labels[outside] = label_of("stroma")
    immune_per_mm2 = ndimage.gaussian_filter(points[1], 12) * 1e6 / TISSUE_MPP**2
    for least, kinds in _INFILTRATES:
        labels[outside & (immune_per_mm2 > least)] = label_of(kinds)
    return labels


def _cell_radius_px(nuclei: Mask) -> float:
    places = np.argwhere(nuclei)
    if len(places) < 10:
        return 8.0
    return float(np.clip(np.median(KDTree(places).query(places, [2])[0]) * 0.8, 7, 12))


def _pinker_than(pixels: NDArray[np.uint8], inside: Mask) -> Mask:
    """Where eosin leads haematoxylin by more than it does in most of `inside`."""
    density = densities(pixels)
    lead = ndimage.gaussian_filter(density[..., 1] - 1.3 * density[..., 0], 2)
    return np.asarray(lead > (np.percentile(lead[inside], 80) if inside.any() else 0))


def _leaning(pixels: NDArray[np.uint8], inside: Mask, outside: Mask) -> NDArray[np.float64]:
    """The log of the odds that a pixel looks as `inside` does, by a linear discriminant."""
    if min(inside.sum(), outside.sum()) < _FEWEST_PIXELS:
        return np.zeros(inside.shape)
    density = densities(pixels)
    looks = np.dstack([ndimage.gaussian_filter(density, (width, width, 0)) for width in (1.5, 3)])
    ours, theirs = looks[inside], looks[outside]
    spread = (np.cov(ours.T) + np.cov(theirs.T)) / 2 + np.eye(looks.shape[2]) * 1e-5
    direction = np.linalg.solve(spread, ours.mean(axis=0) - theirs.mean(axis=0))
    middle = (ours.mean(axis=0) + theirs.mean(axis=0)) / 2
    return np.asarray(np.clip((looks - middle) @ direction, -3, 3))
