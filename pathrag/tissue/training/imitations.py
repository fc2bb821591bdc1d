"""Imitations of what lies on tissue and is not H&E: pigment, ink and other stains."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.training.stains import Densities, smooth_noise

_INKS = np.array([[1, 1, 1], [1, 1, 1], [1.2, 0.3, 0.8], [1.4, 0.7, 0.1], [0.1, 0.2, 1.2]])
_BROWN, _GREEN = np.array([0.3, 0.6, 1.1]), np.array([1.2, 0.3, 0.8])

Cover = NDArray[np.float32]
"""How much of each pixel something covers, from 0 to 1."""


def with_pigment(density: Densities, rng: np.random.Generator) -> Densities:
    """Adds brown or black grains, such as melanin, soot or formalin pigment, in a few clumps."""
    side = len(density)
    clumps = np.exp(smooth_noise(rng, side, 15) * 1.8 + rng.uniform(-7.5, -5))
    seeds = (rng.random((side, side)) < clumps).astype(np.float32)
    grains = np.minimum(ndimage.gaussian_filter(seeds, rng.uniform(0.6, 1.2)) * 8, 1.5)
    return np.asarray(density + grains[..., None] * (_BROWN + rng.uniform(0, 0.9)), np.float32)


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
