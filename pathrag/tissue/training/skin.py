"""Imitated epidermis, because no training set has skin. It is made from oesophagus and tumours."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.kinds import label_of
from pathrag.tissue.training import necrosis
from pathrag.tissue.training.imitations import Cover, with_pigment
from pathrag.tissue.training.patches import Patch, covered, cut, turned, uniform
from pathrag.tissue.training.places import Places
from pathrag.tissue.training.stains import EOSIN, HAEMATOXYLIN, Densities, restained, smooth_noise

_GLASS, _SQUAMOUS = label_of("glass"), label_of("squamous")


def surface(places: Places, side: int, rng: np.random.Generator) -> Patch:
    """A covering of squamous epithelium, as on skin: its cells flatten towards the glass."""
    tilt, thickness = rng.uniform(0, 2 * np.pi), rng.uniform(25, 110)
    depth = turned(side, tilt)[0] + smooth_noise(rng, side, 90) * rng.uniform(2, 10)
    depth += thickness * rng.uniform(0.4, 0.9)
    lower = depth + smooth_noise(rng, side, 40) * rng.uniform(1, 8)
    ground = _cytoplasm(side, rng)
    upper = _cells(places, "squamous", ground, tilt, rng.uniform(1, 2.2), rng)
    crowded = "squamous" if rng.random() < 0.5 else "tumour|benign"
    basal = _cells(places, crowded, ground, tilt + rng.integers(2) * np.pi / 2, 1.4, rng)
    basal = with_pigment(basal, rng) if rng.random() < 0.3 else basal
    patch = uniform(upper, _SQUAMOUS)
    for layer, beyond in (
        (basal, lower - thickness + rng.uniform(5, 25)),
        (_keratin(depth, rng), rng.uniform(-8, 22) - depth),
    ):
        patch = covered(patch, uniform(layer, _SQUAMOUS), np.clip(beyond / 5, 0, 1))
    fibres, labels = cut(*places.of("collagen"), side, rng, tilt, rng.uniform(1, 1.5))
    dermis = _as_dermis(fibres, rng) if rng.random() < 0.5 else fibres, labels
    outside = dermis if rng.random() < 0.25 else uniform(upper * 0, _GLASS)
    if outside is not dermis and rng.random() < 0.4:
        flakes, cover = _flakes(depth, rng)
        loose = (depth > -rng.uniform(15, 60)).astype(np.float32)
        outside = covered(outside, uniform(flakes * cover[..., None], _SQUAMOUS), loose)
    patch = covered(patch, dermis, np.clip(lower - thickness, 0, 1))
    density, labels = covered(patch, outside, np.clip(-depth, 0, 1))
    return restained(np.maximum(density, 0), 1.3, rng), labels


def sheet(places: Places, side: int, rng: np.random.Generator) -> Patch:
    """Epidermis from edge to edge."""
    ground, tilt = _cytoplasm(side, rng), rng.uniform(0, np.pi)
    return uniform(_cells(places, "squamous", ground, tilt, rng.uniform(1, 2), rng), _SQUAMOUS)


def _cells(
    places: Places,
    kinds: str,
    ground: Densities,
    tilt: float,
    flattening: float,
    rng: np.random.Generator,
) -> Densities:
    """Cells of these kinds, flattened along `tilt` and stained as those of epidermis."""
    cells = cut(*places.of(kinds), len(ground), rng, tilt, flattening)[0]
    # A trace of fibres stands for the streaks that flattened cells make.
    fibres = cut(*places.of("collagen"), len(ground), rng, tilt, flattening)[0]
    streaks = necrosis.texture_of(fibres, rng) * rng.uniform(0, 0.12)
    return _as_epidermis(cells, ground * (1 + streaks[..., None]), rng)


def _as_epidermis(cells: Densities, ground: Densities, rng: np.random.Generator) -> Densities:
    """Real cells on a deep, even `_cytoplasm`. Their nuclei darken, and some get clear halos."""
    detail = cells - np.median(cells[::3, ::3], axis=(0, 1))
    detail += (detail - ndimage.uniform_filter(detail, (3, 3, 0))) * rng.uniform(0, 0.8)
    detail = np.maximum(detail * rng.uniform(0.1, 0.33) / (detail.std() + 1e-3), -0.5)
    red = ndimage.gaussian_filter(cells[..., 0], rng.uniform(0.8, 1.3))
    red -= ndimage.uniform_filter(red, 15)
    dark = np.clip(
        (red - np.percentile(red[::2, ::2], rng.uniform(70, 95))) / (red.std() + 1e-4), 0, 1
    )
    dark **= rng.uniform(0.3, 1)
    nuclei, count = ndimage.label(dark > 0)
    strengths = rng.uniform(0.05, 0.9) * rng.uniform(0.5, 1.2, count + 1)
    haloed = (dark > 0.5) & (rng.random(count + 1) < rng.uniform(0, 0.3))[nuclei]
    halos = np.roll(haloed, rng.choice([-2, -1, 1, 2], 2).tolist(), (0, 1)) & (dark == 0)
    paler = ndimage.uniform_filter(halos * rng.uniform(0.3, 0.9), 2)
    chromatin = (dark * strengths[nuclei])[..., None] * (1.05, 1.1, rng.uniform(0.6, 0.9))
    return np.asarray(
        np.maximum(ground * (1 - paler[..., None]) + detail + chromatin, 0), np.float32
    )


def _cytoplasm(side: int, rng: np.random.Generator) -> Densities:
    """The dense pink to violet ground of squamous cells."""
    colour = (
        EOSIN * rng.uniform(0.3, 0.8) + HAEMATOXYLIN * rng.uniform(0.3, 1) + rng.uniform(0, 0.2)
    )
    return np.asarray(colour * np.exp(smooth_noise(rng, side, 40) * 0.15)[..., None], np.float32)


def _keratin(depth: NDArray[np.float32], rng: np.random.Generator) -> Densities:
    """Thin dark layers that follow the surface. `depth` is each pixel's distance from it, in µm."""
    layers = rng.normal(0, rng.uniform(0.15, 0.6), 256)[(depth / 1.5).astype(int) % 256]
    layers += smooth_noise(rng, len(depth), 4) * 0.15
    colour = EOSIN * rng.uniform(0.6, 1.4) + HAEMATOXYLIN * rng.uniform(0.4, 1.3)
    return np.asarray(np.exp(ndimage.uniform_filter(layers, 2))[..., None] * colour, np.float32)


def _flakes(depth: NDArray[np.float32], rng: np.random.Generator) -> tuple[Densities, Cover]:
    """Loose `_keratin`: wavy threads with glass between them."""
    wavy = depth + smooth_noise(rng, len(depth), 25) * rng.uniform(1, 5)
    threads = rng.standard_normal(256)[(wavy / 1.7).astype(int) % 256]
    threads += smooth_noise(rng, len(depth), 12) * 0.5 - rng.uniform(-0.2, 0.6)
    return _keratin(wavy, rng), ndimage.uniform_filter((threads > 0).astype(np.float32), 2)


def _as_dermis(collagen: Densities, rng: np.random.Generator) -> Densities:
    """Stroma of any slide in the stain of `_cytoplasm`, beside which it is paler and pinker."""
    usual = np.maximum(np.median(collagen[::4, ::4], axis=(0, 1)), 0.12)
    colour = EOSIN * rng.uniform(0.4, 0.9) + HAEMATOXYLIN * rng.uniform(0.05, 0.35)
    # Nuclei are what is dark in red, and must stay so however pink the fibres turn.
    beyond = np.maximum(collagen[..., :1] - usual[0] * 1.5, 0)
    fibres = np.minimum(collagen[..., 1:2] / usual[1], 1.7) * colour
    return np.asarray(fibres + beyond * HAEMATOXYLIN * rng.uniform(1, 2), np.float32)
