"""What the labelled fields lack, painted into training crops: glands, slivers, ink and soot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pathrag.nuclei.contours import directions
from pathrag.nuclei.table import Floats
from recipes.nuclei.dataset import CORNERS, EPITHELIAL, STROMAL, Stamp

Doubles = NDArray[np.float64]
CROP_PX = 144
STAINS = np.array([[0.65, 0.70, 0.29], [0.22, 0.80, 0.56], [0.52, -0.57, 0.63]])
"""The optical densities of haematoxylin, eosin and what is neither."""
_INKS = np.array([[1.7, 1.9, 1.8], [2.6, 1.3, 0.6], [2.2, 0.7, 1.1], [1.3, 1.7, 2.0]], np.float32)
_HALF_PX = 24
"""No stamp reaches further than this from its centre."""


class Canvas(NamedTuple):
    """A training image in the making, and its nuclei."""

    density: Floats
    """(`CROP_PX`, `CROP_PX`, 3) optical densities."""
    xy_px: Doubles
    classes: NDArray[np.intp]
    outlines_px: Doubles
    """(N, `CORNERS`, 2) corners from each centre; not a number where none was drawn."""

    def without(self, hidden: NDArray[np.bool_]) -> "Canvas":
        """Drop the labels that lie under a mask."""
        columns, rows = self.xy_px.clip(0, CROP_PX - 1).astype(int).T
        seen = ~hidden[rows, columns]
        return Canvas(self.density, self.xy_px[seen], self.classes[seen], self.outlines_px[seen])


class _Oval(NamedTuple):
    centre: Doubles
    angle: float
    length: float
    width: float


def turn(angle: float) -> Doubles:
    """The matrix that turns by `angle` radians, from the x axis toward the y axis."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def smooth_noise(cells: int, rng: Generator) -> Floats:
    """A crop of values from 0 to 1 that rise and fall about `cells` times along a side."""
    noise = Image.fromarray(rng.random((cells, cells), np.float32))
    return np.asarray(noise.resize((CROP_PX, CROP_PX), Image.Resampling.BILINEAR))


def with_gland(crop: Canvas, stamps: Sequence[Stamp], rng: Generator) -> Canvas:
    """An arc of columnar epithelium, its long nuclei packed side by side."""
    radius, half = rng.uniform(40, 200), rng.uniform(16, 48)
    centre = rng.uniform(0, CROP_PX, 2) + radius * turn(rng.uniform(0, 2 * np.pi))[0]
    rows, columns = np.indices((CROP_PX, CROP_PX), np.float32)
    off = np.abs(np.hypot(columns - centre[0], rows - centre[1]) - radius).astype(np.float32)
    # The crop, with its nuclei clipped away, lends the cytoplasm a real texture.
    texture = np.minimum(crop.density, usual_density(crop.density, 0.6))[::-1]
    texture = 0.55 + 0.45 * texture / (texture.mean(axis=(0, 1)) + 0.03)
    grain = 0.7 + 0.3 * smooth_noise(50, rng) + 0.3 * smooth_noise(12, rng)
    grain *= 0.75 + 0.5 * smooth_noise(110, rng)
    colour = (rng.uniform(0.15, [0.6, 0.5]) @ STAINS[:2]).astype(np.float32)
    band = np.clip((half + 4 - off) / 4, 0, 1)[..., None]
    density = crop.density * (1 - band) + colour * texture * grain[..., None] * band

    size, gap, ovals = rng.uniform([15, 7], [32, 13]), rng.uniform(0.6, 1), []
    free = rng.uniform(0, CROP_PX, (740, 2))
    free = free[np.abs(np.hypot(*(free - centre).T) - radius) <= half - size[0] / 3]
    while len(free):
        place, angle = free[0], np.arctan2(*(free[0] - centre)[::-1])
        sides = size * rng.uniform([0.6, 0.75], 1.2)
        ovals.append(_Oval(place, angle + rng.normal(0, 0.2), *sides))
        free = free[np.hypot(*((free - place) @ turn(angle) / size).T) >= gap]
    hollow = rng.uniform(0, 0.9) * (rng.random() < 0.5)
    crop = crop._replace(density=density).without(off <= half + 2)
    return _with_nuclei(crop, ovals, EPITHELIAL, hollow, stamps, rng)


def with_slivers(crop: Canvas, stamps: Sequence[Stamp], rng: Generator) -> Canvas:
    """Thin nuclei in the stroma, which the labels seldom mark."""
    stromal, angle, ovals = crop.xy_px[crop.classes == STROMAL], rng.uniform(0, np.pi), []
    for _ in range(min(2 * len(stromal), 30)):
        place = rng.choice(stromal) + rng.normal(0, 22, 2)
        if _in_view(place) and np.hypot(*(crop.xy_px - place).T).min() >= 11:
            ovals.append(_Oval(place, angle + rng.normal(0, 0.4), *rng.uniform([8, 3.5], [24, 6])))
    return _with_nuclei(crop, ovals, STROMAL, 0, stamps, rng)


def with_carbon(crop: Canvas, rng: Generator) -> Canvas:
    """Specks of soot or pigment, some as large as a nucleus, but grey or brown and not violet."""
    grains = smooth_noise(int(rng.integers(14, 50)), rng) + smooth_noise(70, rng) / 4
    grains = grains + smooth_noise(4, rng) / 4
    cover = np.clip((grains - np.quantile(grains, rng.uniform(0.9, 0.99))) * 20, 0, 1)
    cover = ndimage.gaussian_filter(cover, rng.uniform(0.5, 1))
    colour = rng.uniform(1.2, 3) * (1 + rng.uniform(0, 0.2) * np.array([-1, 0, 1]))
    density = crop.density + cover[..., None] * colour.astype(np.float32)
    return crop._replace(density=density).without(ndimage.uniform_filter(cover, 9) > 0.6)


def with_ink(crop: Canvas, rng: Generator) -> Canvas:
    """Ink at a margin, or pigment: solid where it is thick, and in grains around that."""
    thickness = smooth_noise(5, rng) + smooth_noise(24, rng) / 3 - rng.uniform(0.8, 1.05)
    grains = smooth_noise(int(rng.integers(30, 100)), rng) - 0.5
    cover = np.clip((thickness + grains * rng.uniform(0, 0.9)) * rng.uniform(2, 12), 0, 1)
    cover = ndimage.gaussian_filter(cover * (0.7 + 0.5 * smooth_noise(70, rng)), 0.8)
    ink = _INKS[rng.integers(len(_INKS))] * np.float32(rng.uniform(0.8, 1.4))
    density = crop.density * (1 - cover[..., None] * 0.8) + ink * cover[..., None]
    return crop._replace(density=density).without(ndimage.uniform_filter(cover, 7) > 0.5)


def usual_density(density: Floats, quantile: float) -> Floats:
    """That quantile of each channel's optical density."""
    return np.asarray(np.quantile(density[::4, ::4], quantile, axis=(0, 1)), np.float32)


def _in_view(place: Doubles) -> bool:
    return bool(place.min() >= 0 and place.max() < CROP_PX)


def _with_nuclei(
    crop: Canvas,
    ovals: list[_Oval],
    label: int,
    hollow: float,
    stamps: Sequence[Stamp],
    rng: Generator,
) -> Canvas:
    layer, _ = _stamped(ovals, hollow, stamps, rng)
    chromatin = 1 + rng.uniform(0.6, 2.7) * (smooth_noise(90, rng) - 0.5)
    layer = ndimage.gaussian_filter(layer * chromatin, rng.uniform(0.5, 1)).clip(0)
    colour = (STAINS[0] * rng.uniform(0.3, 0.9)).astype(np.float32)
    circle = directions(CORNERS)
    outlines = [circle * (oval.length, oval.width) / 2 @ turn(oval.angle).T for oval in ovals]
    return Canvas(
        crop.density + layer[..., None] * colour,
        np.vstack([crop.xy_px, *(oval.centre for oval in ovals)]),
        np.append(crop.classes, np.full(len(ovals), label)),
        np.concatenate([crop.outlines_px, np.reshape(outlines, (-1, CORNERS, 2))]),
    )


def _stamped(
    ovals: list[_Oval], hollow: float, stamps: Sequence[Stamp], rng: Generator
) -> tuple[Floats, Floats]:
    """A real nucleus stretched over each oval: their darkness, and where they lie."""
    layers = np.zeros((2, *[CROP_PX + 2 * _HALF_PX] * 2), np.float32)
    for centre, angle, length, width in ovals:
        stamp, half = stamps[int(rng.integers(len(stamps)))], int(max(length, width) / 2) + 3
        side, (x, y) = 2 * half, centre.astype(int) + _HALF_PX - half
        size = np.array(stamp.mask.size)
        to_stamp = np.diag(size / (length + 2, width + 2)) @ turn(-angle)
        origin = size / 2 - to_stamp @ (half + centre % 1)
        affine = np.column_stack([to_stamp, origin]).ravel().tolist()
        texture, mask = (
            np.asarray(
                part.transform(
                    (side, side), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
                )
            )
            for part in stamp
        )
        darkness, cover = layers[:, y : y + side, x : x + side]
        darkness *= 1 - 0.6 * mask
        darkness += (
            texture * (1 - hollow * ndimage.uniform_filter(mask, 5) ** 3) * rng.uniform(0.5, 1.3)
        )
        np.maximum(cover, mask, out=cover)
    darkness, cover = layers[:, _HALF_PX:-_HALF_PX, _HALF_PX:-_HALF_PX]
    return darkness, cover
