"""Tumour necrosis, made from real patches, because the sources show it in few carcinomas.

Their necrosis is mostly old and has no nuclei. In a growing carcinoma it keeps the colour of the
cells around it, and holds their shrunken and broken nuclei. Everything here is optical densities.
"""

import numpy as np
from scipy import ndimage

from recipes.tissue.augmentation import Floats, smooth_noise

_EOSIN, _CHROMATIN = np.array([0.32, 1, 0.5], np.float32), np.array([0.9, 1.1, 0.5], np.float32)


def ghost_of(tumour: Floats, rng: np.random.Generator) -> Floats:
    """The tumour after its nuclei have dissolved and its cells have come apart."""
    side, cytoplasm = len(tumour), _cytoplasm(tumour, rng)
    excess = np.maximum(tumour[..., 0] - np.quantile(tumour[::3, ::3, 0], rng.uniform(0.3, 0.6)), 0)
    depth = tumour[..., 1] - excess * rng.uniform(0.6, 1.1)
    moves = [smooth_noise(rng, side, rng.uniform(3, 7)) * rng.uniform(0.8, 3) for _ in range(2)]
    depth = ndimage.map_coordinates(depth, np.indices(depth.shape) + moves, order=1, mode="mirror")
    depth = np.maximum(depth / max(depth.mean(), 0.05), 0.02) ** rng.uniform(0.6, 1.2)
    depth *= np.exp(smooth_noise(rng, side, rng.uniform(1.5, 3)) * rng.uniform(0.04, 0.2))
    cracks = 1 - np.abs(smooth_noise(rng, side, rng.uniform(5, 12))) / rng.uniform(0.15, 0.4)
    patchy = np.clip(smooth_noise(rng, side, 10) + rng.uniform(-1, 0.8), 0, 1)
    depth *= 1 - np.maximum(cracks, 0) * patchy * rng.uniform(0.3, 0.9)
    return np.asarray(_hazy(depth[..., None] * cytoplasm, rng), np.float32)


def in_colours_of(tumour: Floats, necrosis: Floats, rng: np.random.Generator) -> Floats:
    """Real necrosis from another slide, stained as the tumour's cytoplasm is."""
    depth = np.maximum(necrosis, 0.02) / necrosis.mean(axis=(0, 1)).clip(0.1)
    return _hazy(depth.clip(0, 3) ** rng.uniform(0.6, 1.2) * _cytoplasm(tumour, rng), rng)


def with_dead_nuclei(necrosis: Floats, living: Floats, rng: np.random.Generator) -> Floats:
    """Adds drifts of pyknotic nuclei, which are the cores of the `living` ones, and their dust."""
    side = len(necrosis)
    drifts = smooth_noise(rng, side, 40)
    cores = ndimage.gaussian_filter(living[..., 0], 0.8)
    cores = cores / (cores.std() + 1e-3) + smooth_noise(rng, side, 2.5) * rng.uniform(0.2, 0.7)
    cores += drifts * 0.3 + smooth_noise(rng, side, 9) * 0.4
    share = np.exp(rng.uniform(np.log(0.008), np.log(0.16)))
    cover = np.clip((cores - np.quantile(cores[::2, ::2], 1 - share)) * rng.uniform(1, 3), 0, 1)
    cover = np.maximum(cover, _dust(drifts * 0.7 + rng.uniform(-6.5, -3.8), rng))
    cover = ndimage.gaussian_filter(cover, rng.uniform(0.3, 0.6))
    cover *= np.clip(0.85 + smooth_noise(rng, side, 4) * 0.2, 0.3, 1.1)
    chromatin = np.maximum(_darkest(living), necrosis.mean(axis=(0, 1)) + _CHROMATIN * 0.5)
    chromatin *= rng.uniform(0.85, 1.4)
    return np.asarray(necrosis + (chromatin - necrosis) * cover[..., None], np.float32)


def with_apoptosis(living: Floats, rng: np.random.Generator) -> Floats:
    """Adds a little dust to tissue that stays alive, so that dust alone is no sign of necrosis."""
    cover = _dust(smooth_noise(rng, len(living), 20) * 0.7 + rng.uniform(-7, -5.3), rng)
    return np.asarray(living + (_darkest(living) * 1.2 - living) * cover[..., None], np.float32)


def _dust(log_chances: Floats, rng: np.random.Generator) -> Floats:
    """How much of each pixel is under grains 1 to 3 µm wide."""
    seeds = (rng.random(log_chances.shape) < np.exp(log_chances)) * rng.uniform(1, 5)
    return np.asarray(ndimage.gaussian_filter(seeds, rng.uniform(0.6, 0.9)).clip(0, 1), np.float32)


def _darkest(living: Floats) -> Floats:
    rows = living[::2, ::2].reshape(-1, 3)
    return np.asarray(rows[rows[:, 0] >= np.quantile(rows[:, 0], 0.98)].mean(axis=0))


def _cytoplasm(tumour: Floats, rng: np.random.Generator) -> Floats:
    """The tumour's colour between its nuclei, turned pinker."""
    rows = tumour[::3, ::3].reshape(-1, 3)
    own = rows[np.argsort(rows[:, 0])[len(rows) // 6 : len(rows) * 3 // 5]].mean(axis=0).clip(0.05)
    colour = own / own[1] + (_EOSIN - own / own[1]) * rng.uniform(0.1, 0.8)
    return np.asarray(colour * max(own[1], 0.35) * rng.uniform(0.7, 1.25), np.float32)


def _hazy(density: Floats, rng: np.random.Generator) -> Floats:
    """With the faint blue smudges of dissolved chromatin."""
    haze = np.maximum(smooth_noise(rng, len(density), rng.uniform(3, 9)), 0) * rng.uniform(0, 0.25)
    return np.asarray(density + haze[..., None] * density[..., 1:2] * _CHROMATIN, np.float32)
