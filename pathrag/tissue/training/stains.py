"""Changes of stain, light and focus."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Densities = NDArray[np.float32]
"""Optical densities (H, W, 3): the negative logarithm of the light that passes."""

_DENSITY = (-np.log((np.arange(256) + 4) / 250)).astype(np.float32)
HAEMATOXYLIN, EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.15, 0.90, 0.40])
_STAINS = np.array([HAEMATOXYLIN, EOSIN, np.cross(HAEMATOXYLIN, EOSIN)])
UNMIX = np.linalg.inv(_STAINS)


def densities(pixels: NDArray[np.uint8]) -> Densities:
    """The optical densities of RGB pixels."""
    return _DENSITY[pixels]


def smooth_noise(rng: np.random.Generator, side: int, grain_px: float) -> NDArray[np.float32]:
    """A square of noise with a deviation of about 1, whose hills are about `grain_px` wide."""
    knots = int(side / grain_px) + 2
    distance = np.linspace(0, knots - 1, side)[:, None] - np.arange(knots)
    spread = np.exp(-2 * distance**2).astype(np.float32)
    return np.asarray(spread @ rng.standard_normal((knots, knots), np.float32) @ spread.T)


def restained(density: Densities, darkness: float, rng: np.random.Generator) -> Densities:
    """As another laboratory might have stained a field whose darkest parts had `darkness`."""
    wanted = np.exp(rng.uniform(np.log(0.55), np.log(1.7)))
    strength = np.clip((wanted / max(darkness, 0.5)) ** rng.uniform(0.3, 1), 0.4, 2.2)
    wildness = rng.uniform(0.2, 1.1)
    amounts = np.exp(rng.normal(0, [0.28, 0.35, 0.3]) * wildness)
    colours = _STAINS + rng.normal(0, [[0.08], [0.11], [0.05]], (3, 3)) * wildness
    mixed = density @ (UNMIX @ (amounts[:, None] * colours) * strength).astype(np.float32)
    grey = mixed @ np.full((3, 3), 1 / 3, np.float32)
    return np.asarray(grey + (mixed - grey) * np.float32(np.exp(rng.normal(0, 0.22))))


def photographed(density: Densities, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Pixels with the light, contrast, focus and noise of some scanner or camera."""
    if rng.random() < 0.12:
        white = rng.uniform(190, 255) * np.exp(rng.normal(0, 0.07, 3))
    else:
        white = rng.uniform(236, 260) * np.exp(rng.normal(0, 0.01, 3))
    light = np.exp(-density) * white.astype(np.float32) - 4
    contrast = np.float32(np.exp(rng.normal(0, 0.15)))
    shade = np.minimum(light, light.mean(axis=(0, 1)) * 1.2)
    light += (shade - shade.mean(axis=(0, 1))) * (contrast - 1) * (density[..., 1:2] > 0.2)
    focus = rng.random()
    if focus < 0.55:
        width = rng.uniform(0.4, 1.0)
        soft = ndimage.gaussian_filter(light, (width, width, 0), truncate=2.5)
        light = soft if focus < 0.17 else light + (light - soft) * np.float32(rng.uniform(0.3, 1.5))
    light += rng.standard_normal((*light.shape[:2], 1), np.float32) * np.float32(
        rng.uniform(0, 2.5)
    )
    return np.asarray(np.clip(light, 0, 255), np.uint8)
