"""Imitations, made from real patches, of what the public sets have too few examples of."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.training.stains import EOSIN, HAEMATOXYLIN, UNMIX, Densities, smooth_noise

_INKS = np.array([[1, 1, 1], [1, 1, 1], [1.2, 0.3, 0.8], [1.4, 0.7, 0.1], [0.1, 0.2, 1.2]])
_BROWN, _GREEN = np.array([0.3, 0.6, 1.1]), np.array([1.2, 0.3, 0.8])

Cover = NDArray[np.float32]
"""How much of each pixel something covers, from 0 to 1."""


def without_nuclei(density: Densities, rng: np.random.Generator) -> Densities:
    """Ghost cells: in necrosis the nuclei lose their haematoxylin, and the cells turn granular."""
    amounts = np.maximum(density @ UNMIX.astype(np.float32), 0)
    total = amounts[..., 0] * rng.uniform(0.1, 0.4) + amounts[..., 1]
    total = np.minimum(total, np.percentile(total, 75))
    total *= 1 + smooth_noise(rng, len(total), rng.uniform(1.5, 3)) * rng.uniform(0.1, 0.25)
    total *= rng.uniform(0.6, 1.2) / max(total.mean(), 0.3)
    colour = EOSIN + HAEMATOXYLIN * rng.uniform(0.1, 0.45)
    return np.asarray(total[..., None] * colour, np.float32)


def with_nuclear_dust(density: Densities, rng: np.random.Generator) -> Densities:
    """Adds the dark fragments of broken nuclei, 1 to 4 µm wide, in uneven drifts."""
    side = len(density)
    drifts = np.exp(smooth_noise(rng, side, 40) * 0.7) * np.exp(rng.uniform(-6.5, -4))
    dust = np.zeros((side, side), np.float32)
    for width, share in ((0.6, 1.0), (0.9, 0.4), (1.4, 0.07)):
        seeds = (rng.random((side, side)) < drifts * share) * rng.uniform(0.4, 1.6, (side, side))
        dust += np.minimum(ndimage.gaussian_filter(seeds, width) * 8 * width**2, 1.1)
    colour = HAEMATOXYLIN * rng.uniform(0.7, 1.8) + EOSIN * rng.uniform(0, 0.5)
    return np.asarray(density + np.minimum(dust, 1.3)[..., None] * colour, np.float32)


def with_pigment(density: Densities, rng: np.random.Generator) -> Densities:
    """Adds brown or black grains, such as melanin, soot or formalin pigment, in a few clumps."""
    side = len(density)
    clumps = np.exp(smooth_noise(rng, side, 15) * 1.8 + rng.uniform(-7.5, -5))
    seeds = (rng.random((side, side)) < clumps).astype(np.float32)
    grains = np.minimum(ndimage.gaussian_filter(seeds, rng.uniform(0.6, 1.2)) * 8, 1.5)
    return np.asarray(density + grains[..., None] * (_BROWN + rng.uniform(0, 0.9)), np.float32)


def matured(density: Densities, staying: float, rng: np.random.Generator) -> Densities:
    """Squamous cells as in epidermis: dark nuclei, of which the share `staying` is left, some with
    clear halos, in an even cytoplasm of about no density. The caller adds the cytoplasm's colour.
    """
    grey = density.mean(axis=2)
    grey += (grey - ndimage.uniform_filter(grey, 5)) * rng.uniform(0, 1)
    grey = np.clip((grey - np.median(grey[::3, ::3])) / (grey.std() + 1e-3), -2.5, 3)
    dark = ndimage.uniform_filter(grey, 2) > rng.uniform(0.5, 0.9)
    nuclei, count = ndimage.label(dark)
    strengths = np.where(rng.random(count + 1) < staying, rng.uniform(0.2, 0.5, count + 1), 0.04)
    strengths[0] = rng.uniform(0.06, 0.22)
    grey *= ndimage.uniform_filter(strengths[nuclei], 2)
    haloed = dark & (rng.random(count + 1) < rng.uniform(0, 0.3))[nuclei]
    halos = np.roll(haloed, rng.integers(1, 3, 2).tolist(), (0, 1)) & ~dark
    grey += rng.standard_normal(grey.shape) * rng.uniform(0.02, 0.08) - halos * rng.uniform(
        0.3, 0.7
    )
    return np.asarray(grey[..., None] * (1.0, 1.2, 0.75), np.float32)


def cytoplasm(side: int, rng: np.random.Generator) -> Densities:
    """The dense pink to violet ground of squamous cells."""
    colour = EOSIN * rng.uniform(0.3, 0.8) + HAEMATOXYLIN * rng.uniform(0.45, 1.2)
    return np.asarray(colour * np.exp(smooth_noise(rng, side, 40) * 0.15)[..., None], np.float32)


def keratin(depth: NDArray[np.float32], rng: np.random.Generator) -> Densities:
    """Thin dark layers that follow the surface. `depth` is each pixel's distance from it, in µm."""
    layers = rng.normal(0, rng.uniform(0.15, 0.6), 256)[(depth / 1.5).astype(int) % 256]
    layers += smooth_noise(rng, len(depth), 4) * 0.15
    colour = EOSIN * rng.uniform(0.6, 1.4) + HAEMATOXYLIN * rng.uniform(0.4, 1.3)
    return np.asarray(np.exp(ndimage.uniform_filter(layers, 2))[..., None] * colour, np.float32)


def ink(side: int, rng: np.random.Generator) -> tuple[Densities, Cover]:
    """Ragged patches of the ink that marks a surgical margin."""
    height = smooth_noise(rng, side, 60) + smooth_noise(rng, side, rng.uniform(3, 9)) * 0.4
    cover = np.clip((height - np.median(height)) * rng.uniform(2, 10), 0, 1)
    colour = _INKS[rng.integers(len(_INKS))] * np.exp(rng.normal(0, 0.12, 3)) * rng.uniform(1.5, 3)
    depth = np.exp(smooth_noise(rng, side, 4) * rng.uniform(0.05, 0.3))
    return np.asarray(depth[..., None] * colour, np.float32), cover.astype(np.float32)


def in_another_stain(density: Densities, rng: np.random.Generator) -> Densities:
    """Tissue that is brown or green throughout, or that glows on black as in fluorescence."""
    grey = np.maximum(density.mean(axis=2, keepdims=True), 0)
    if rng.random() < 0.3:
        return np.asarray(4 - np.minimum(grey * rng.uniform(0, 3, 3), 3.5), np.float32)
    colour = (_BROWN if rng.random() < 0.6 else _GREEN) * rng.uniform(0.5, 1.5)
    return np.asarray(grey / max(grey.mean(), 0.2) * colour, np.float32)
