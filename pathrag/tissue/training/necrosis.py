"""Imitated necrosis, because the public sets show it in only three patients.

Dead tumour keeps its slide's colours and loses its order: a granular ground without fibres, cracks
between ghost cells, shrunken and broken nuclei, and some red cells.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.kinds import label_of
from pathrag.tissue.training.patches import Patch, cut, uniform
from pathrag.tissue.training.places import Places
from pathrag.tissue.training.stains import EOSIN, HAEMATOXYLIN, UNMIX, Densities, smooth_noise

Plane = NDArray[np.float32]
_BLUER = np.array([1, 0.3, -0.1], np.float32)
_RED_CELL = np.array([0.25, 1.6, 0.85], np.float32)
_NECROSIS = label_of("necrosis")
_STROMA = label_of("collagen|muscle|inflamed")
_GRANULAR = "necrosis", "necrosis", "necrosis|blood", "blood", "tumour", "lymphoid"
"""The kinds whose texture, without its colour, serves as the ground of imitated necrosis."""
_CRUMBLING = "collagen", "inflamed"
_CROWDED = "inflamed", "lymphoid", "necrosis|lymphoid", "collagen|inflamed"
"""The kinds whose nuclei, shrunken, serve as its broken ones."""


def in_place_of(tumour: Patch, places: Places, rng: np.random.Generator) -> Patch:
    """Necrosis in the stain of `tumour` or, for comparison, stroma of the same making."""
    side = len(tumour[1])

    def some(kinds: str, least_zoom: float) -> Patch:
        return cut(*places.of(kinds), side, rng, 0, 1, rng.uniform(least_zoom, 1))

    stroma, labels = some("collagen", 1)
    crushed, choice = some(rng.choice(_CROWDED), 0.65)[0], rng.random()
    if choice < 0.4:
        living = tumour[0] if choice < 0.22 else some(rng.choice(_CRUMBLING), 1)[0]
        dead = _crumbled(living, crushed, rng)
        above = uniform(_with_remains(dead, stroma, rng), _NECROSIS)
    elif choice < 0.87:
        texture = texture_of(some(rng.choice(_GRANULAR), 0.7)[0], rng)
        texture = _granules(texture, rng)
        dead = _in_colours_of(tumour[0], texture, rng, crushed=crushed)
        above = uniform(_with_remains(dead, stroma, rng), _NECROSIS)
    else:
        texture = texture_of(stroma, rng)
        living = _in_colours_of(tumour[0], texture, rng, crushed=None)
        above = living, np.where(labels & ~np.uint16(_STROMA), 0, labels)
    return above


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


def texture_of(density: Densities, rng: np.random.Generator) -> Plane:
    """The grain of a patch without its colour or its nuclei. Its deviation is 1."""
    amounts = np.maximum(density @ UNMIX.astype(np.float32), 0)
    total = amounts[..., 0] * rng.uniform(0.1, 0.5) + amounts[..., 1]
    total = np.minimum(total, np.percentile(total[::3, ::3], rng.uniform(65, 95)))
    total -= ndimage.uniform_filter(total, 15) * rng.uniform(0.3, 0.9)
    return np.asarray((total - total.mean()) / (total.std() + 1e-3), np.float32)


def _granules(texture: Plane, rng: np.random.Generator) -> Plane:
    """A `texture_of` something dead, made finer and cracked. Its deviation is about 1."""
    side = len(texture)
    fine = rng.uniform(0, 1)
    texture = texture + smooth_noise(rng, side, rng.uniform(1.3, 3)) * fine
    lines = np.abs(smooth_noise(rng, side, rng.uniform(4, 10))) / rng.uniform(0.15, 0.35)
    patchy = np.clip(smooth_noise(rng, side, 12) + rng.uniform(-1, 1), 0, 1)
    cracks = np.clip(1 - lines, 0, 1) * patchy * rng.uniform(0, 4)
    return np.asarray(texture / np.hypot(1, fine) - cracks, np.float32)


def _in_colours_of(
    host: Densities, texture: Plane, rng: np.random.Generator, *, crushed: Densities | None
) -> Densities:
    """Tissue of this texture in the stain of `host`. Its broken nuclei are cut from `crushed`.

    Without those it is living stroma, made in the same way so that the way is no sign of necrosis.
    """
    side = len(texture)
    ground, chromatin = _colours(host, rng)
    depth = np.maximum(1 + texture * np.exp(rng.uniform(np.log(0.12), np.log(0.4))), 0.05)
    density = (depth * np.exp(smooth_noise(rng, side, 35) * 0.1))[..., None] * ground
    haze = smooth_noise(rng, side, rng.uniform(3, 12)) * rng.uniform(0.02, 0.1) * ground[1]
    density += haze[..., None] * _BLUER
    drifts = np.exp(smooth_noise(rng, side, 50) * 0.7 + rng.uniform(-8.5, -5.2))
    covers = [_spots(drifts * 0.08, 2.2, rng)]
    if crushed is not None:
        covers += [_spots(drifts * rng.uniform(0, 1.5), radius, rng) for radius in (0.8, 1.4)]
        covers += [_darkest_parts(crushed, rng)] * (rng.random() < 0.75)
    for cover in covers:
        density += (chromatin - density) * cover[..., None]
    if rng.random() < 0.3:
        clumps = np.exp(smooth_noise(rng, side, 30) * 1.2 + rng.uniform(-8.5, -6.8))
        density += (_RED_CELL * ground[1] * 1.3 - density) * _spots(clumps, 1.8, rng)[..., None]
    return np.asarray(density, np.float32)


def _crumbled(living: Densities, crushed: Densities, rng: np.random.Generator) -> Densities:
    """Real tissue that is only starting to fall apart, as at the rim of necrosis.

    Its fibres and cells break into crumbs, and most of its nuclei fade. It keeps its own pixels, so
    a network cannot tell it from living tissue by anything but that.
    """
    side = len(living)
    ground, chromatin = _colours(living, rng)
    excess = np.maximum(living[..., :1] - ground[0] * rng.uniform(1.1, 1.5), 0)
    faded = living - excess * (chromatin - ground) / (chromatin - ground)[0] * rng.uniform(0.6, 1)
    moves = [smooth_noise(rng, side, rng.uniform(3, 6)) * rng.uniform(1.5, 4) for _ in range(2)]
    rows, columns = np.rint(np.indices((side, side)) + moves).astype(int).clip(0, side - 1)
    density = ndimage.gaussian_filter(np.maximum(faded[rows, columns], 0), (0.45, 0.45, 0))
    density += (ground - density) * rng.uniform(0, 0.35)
    grain = _granules(smooth_noise(rng, side, 3) * 0.5, rng) * rng.uniform(0.1, 0.3)
    density *= np.maximum(1 + grain, 0.1)[..., None]
    drifts = np.exp(smooth_noise(rng, side, 50) * 0.6 + rng.uniform(-8, -5.3))
    density *= 1 - _spots(drifts * rng.uniform(0, 0.8), 1.5, rng)[..., None] * 0.85
    for cover in (
        _darkest_parts(crushed, rng),
        _spots(drifts, 0.8, rng),
        _spots(drifts / 2, 1.4, rng),
    ):
        density += (chromatin - density) * cover[..., None]
    return np.asarray(density, np.float32)


def _with_remains(dead: Densities, stroma: Densities, rng: np.random.Generator) -> Densities:
    """Collagen outlasts the cells around it: faintly everywhere, and as a few strands."""
    side = len(dead)
    cover = np.full((side, side), rng.uniform(0, 0.45), np.float32)
    if rng.random() < 0.4:
        strands = (rng.uniform(0.05, 0.2) - np.abs(smooth_noise(rng, side, 80))) * 12
        cover = np.maximum(cover, np.minimum(strands, 0.9))
    shade = dead.mean(axis=(0, 1)) / np.maximum(stroma.mean(axis=(0, 1)), 0.15)
    return np.asarray(dead + (stroma * shade - dead) * cover[..., None], np.float32)


def _darkest_parts(density: Densities, rng: np.random.Generator) -> Plane:
    """How much of each pixel is under the darkest nuclei of a patch, which thin out in places."""
    red = density[..., 0]
    low, high = np.percentile(red[::2, ::2], (rng.uniform(75, 97), 99.5))
    cover = (red - low) / (high - low + 1e-3) * 1.3
    cover = np.clip(cover + np.minimum(smooth_noise(rng, len(red), 40), 0) * 0.5, 0, 1)
    return np.asarray(ndimage.gaussian_filter(cover, rng.uniform(0.3, 0.6)) * rng.uniform(0.65, 1))


def _colours(host: Densities, rng: np.random.Generator) -> tuple[Plane, Plane]:
    """The densities of the host's cytoplasm, turned pinker, and of its darkest chromatin."""
    rows = host[::3, ::3].reshape(-1, 3)
    rows = rows[np.argsort(rows[:, 0])]
    pale = rows[len(rows) // 10 : len(rows) // 2].mean(axis=0)
    pink = EOSIN + HAEMATOXYLIN * rng.uniform(0.1, 0.5)
    depth = max(pale[1], 0.35) * rng.uniform(0.75, 1.25)
    own = rng.uniform(0.2, 1) * (pale[1] > 0.2)
    ground = (pale / max(pale[1], 0.2) * own + pink / pink[1] * (1 - own)) * depth
    darkest = np.maximum(rows[-len(rows) // 40 :].mean(axis=0), ground + HAEMATOXYLIN * 0.7)
    return ground.astype(np.float32), (darkest * rng.uniform(0.9, 1.4)).astype(np.float32)


def _spots(chances: NDArray[np.floating], radius: float, rng: np.random.Generator) -> Plane:
    """How much of each pixel is under uneven spots, which start at each with these chances."""
    seeds = (rng.random(chances.shape) < chances) * rng.uniform(0.4, 1.8, chances.shape)
    height = ndimage.gaussian_filter(seeds.astype(np.float32), radius, truncate=2.5)
    ragged = 1 + smooth_noise(rng, len(chances), 3) * 0.45
    cover = np.clip(height * ragged * 11 * radius**2 - 0.3, 0, 1)
    opacity = np.clip(smooth_noise(rng, len(chances), 7) * 0.2 + rng.uniform(0.7, 1), 0.3, 1)
    return np.asarray(ndimage.gaussian_filter(cover * opacity, rng.uniform(0.3, 0.6)), np.float32)
