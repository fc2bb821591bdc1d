"""Square patches of labelled tissue: cut from fields, and laid over each other."""

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.training import imitations, stains
from pathrag.tissue.training.fields import LabelledField, Labels

Patch = tuple[stains.Densities, Labels]


def uniform(density: stains.Densities, label: int) -> Patch:
    """A patch with one label throughout."""
    return density, np.full(density.shape[:2], label, np.uint16)


def covered(below: Patch, above: Patch, cover: imitations.Cover) -> Patch:
    """One patch laid over another."""
    density = below[0] + (above[0] - below[0]) * cover[..., None]
    return density.astype(np.float32, copy=False), np.where(cover > 0.5, above[1], below[1])


def turned(side: int, angle: float) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each pixel's distance from the middle of a square, down and across axes turned by `angle`."""
    steps = np.arange(side, dtype=np.float32) - side / 2
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    return steps[:, None] * cos + steps * sin, steps * cos - steps[:, None] * sin


def cut(
    field: LabelledField,
    near: tuple[int, int],
    side: int,
    rng: np.random.Generator,
    tilt: float,
    flattening: float,
    zoom: float = 1,
) -> Patch:
    """A turned, flipped and rescaled square, flattened towards a line at the angle `tilt`.

    Where it leaves the field, the field is mirrored.
    """
    scale = np.exp(np.clip(rng.normal(-0.01, 0.18), -0.4, 0.4)) / zoom
    size = np.array(field.labels.shape)
    reach = np.minimum(side * scale / 2, size / 2)
    centre = np.clip(near + rng.uniform(-side / 4, side / 4, 2), reach, size - reach)
    down, across = turned(side, tilt)
    down *= np.float32(scale * flattening)
    across *= np.float32(scale * rng.choice([-1, 1]))
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2 + tilt
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    y = _mirrored(down * cos + across * sin + np.float32(centre[0]), size[0])
    x = _mirrored(across * cos - down * sin + np.float32(centre[1]), size[1])
    top, left = y.astype(np.int32), x.astype(np.int32)
    # Steeper weights than bilinear ones keep the patch as sharp as a slide.
    lower, right = (np.clip((v - np.floor(v)) * 1.6 - 0.3, 0, 1)[..., None] for v in (y, x))
    flat, first = field.pixels.reshape(-1, 3), top * size[1] + left
    rows = [
        flat.take(start, axis=0) * (1 - right) + flat.take(start + 1, axis=0) * right
        for start in (first, first + size[1])
    ]
    pixels = (rows[0] * (1 - lower) + rows[1] * lower + 0.5).astype(np.uint8)
    return stains.densities(pixels), field.labels.take(first)


def _mirrored(places: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    last = np.float32(length - 1.01)
    return np.asarray(np.abs(places - 2 * last * np.rint(places / (2 * last))))
