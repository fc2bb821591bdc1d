"""Changes of stain, light and focus, and the colours of ink and stain that the slides lack."""

from collections.abc import Sequence

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]

_DENSITY = (-np.log((np.arange(256) + 4) / 248)).astype(np.float32)
_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.15, 0.90, 0.40])
_STAINS = np.array([_HAEMATOXYLIN, _EOSIN, np.cross(_HAEMATOXYLIN, _EOSIN)])
_UNMIX = np.linalg.inv(_STAINS)
_INKS = np.array([[1, 1, 1], [1, 1, 1], [1.2, 0.3, 0.8], [1.4, 0.7, 0.1], [0.1, 0.2, 1.2]])


def densities(pixels: Pixels) -> Floats:
    """The optical densities of RGB pixels."""
    return _DENSITY[pixels]


def smooth_noise(rng: np.random.Generator, side: int, grain_px: float) -> Floats:
    """A square of noise with a deviation of about 1, whose hills are about `grain_px` wide."""
    knots = int(side / grain_px) + 2
    distance = np.linspace(0, knots - 1, side)[:, None] - np.arange(knots)
    spread = np.exp(-2 * distance**2).astype(np.float32)
    return np.asarray(spread @ rng.standard_normal((knots, knots), np.float32) @ spread.T)


def restaining(darkness: float, rng: np.random.Generator) -> Floats:
    """A matrix for densities: another laboratory's stain of a slide whose darkest is `darkness`."""
    wanted = np.exp(rng.uniform(np.log(0.55), np.log(2.1)))
    strength = np.clip((wanted / max(darkness, 0.5)) ** rng.uniform(0.2, 1), 0.45, 2.0)
    wildness = rng.uniform(0.1, 0.85)
    amounts = np.exp(rng.normal(0, [0.28, 0.35, 0.3]) * wildness)
    colours = _STAINS + rng.normal(0, [[0.08], [0.11], [0.05]], (3, 3)) * wildness
    grey, saturation = np.full((3, 3), 1 / 3), np.exp(rng.normal(0, 0.2))
    mixing = _UNMIX @ (amounts[:, None] * colours) * strength
    return np.asarray(mixing @ (grey + (np.eye(3) - grey) * saturation), np.float32)


def in_another_stain(density: Floats, rng: np.random.Generator) -> Floats:
    """Tissue in colours that H&E never has, or glowing on black as in fluorescence."""
    if rng.random() < 0.3:
        return np.asarray(3 - np.minimum(density * rng.uniform(0.5, 3, 3), 2.8), np.float32)
    return density[..., ([1, 0, 1], [1, 2, 0], [2, 0, 1], [1, 2, 2])[rng.integers(4)]]


def photographed(density: Floats, rng: np.random.Generator, blur_px: float = 0) -> Pixels:
    """Pixels with the light, contrast, focus and compression of some scanner or camera."""
    if rng.random() < 0.1:
        white = rng.uniform(200, 255) * np.exp(rng.normal(0, 0.05, 3))
    else:
        white = rng.uniform(238, 260) * np.exp(rng.normal(0, 0.01, 3))
    density = np.maximum(density, 1e-3) ** np.float32(np.exp(rng.normal(0.02, 0.15)))
    light = np.exp(-density) * white.astype(np.float32) - 4
    image, focus = Image.fromarray(light.clip(0, 255).astype(np.uint8)), rng.random()
    if blur_px or focus < 0.25:
        image = image.filter(ImageFilter.GaussianBlur(blur_px or rng.uniform(0.3, 1.0)))
    elif focus < 0.5:
        image = image.filter(ImageFilter.UnsharpMask(1, int(rng.uniform(30, 130)), 0))
    pixels = np.asarray(image)
    if rng.random() < 0.2:
        quality = int(rng.uniform(50, 95))
        return np.asarray(simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(pixels, quality)))
    return pixels


def with_grains(density: Floats, colour: Sequence[float], rng: np.random.Generator) -> Floats:
    """Adds drifts of grains 1 to 3 µm wide, such as melanin."""
    side = len(density)
    drifts = np.exp(smooth_noise(rng, side, 25) * 1.2 + rng.uniform(-6.5, -4))
    seeds = (rng.random((side, side)) < drifts).astype(np.float32)
    grains = np.minimum(ndimage.gaussian_filter(seeds, rng.uniform(0.6, 1.2)) * 8, 1.4)
    return np.asarray(density + grains[..., None] * np.array(colour), np.float32)


def ink(side: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The densities of margin ink, of which the slides show few colours, and what it covers."""
    height = smooth_noise(rng, side, 60) + smooth_noise(rng, side, rng.uniform(3, 9)) * 0.4
    cover = np.clip(
        (height - np.quantile(height, rng.uniform(0.5, 0.8))) * rng.uniform(2, 10), 0, 1
    )
    colour = _INKS[rng.integers(len(_INKS))] * np.exp(rng.normal(0, 0.12, 3)) * rng.uniform(1.2, 3)
    depth = np.exp(smooth_noise(rng, side, 4) * rng.uniform(0.05, 0.3))
    return np.asarray(depth[..., None] * colour, np.float32), cover.astype(np.float32)
