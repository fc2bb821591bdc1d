"""Composes training scenes, because tiles of one class teach no borders, edges or glass."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.constants import CELL_PX, STRIDE_PX
from pathrag.tissue.kinds import label_of
from pathrag.tissue.training import stains
from pathrag.tissue.training.fields import LabelledField, Labels, Pixels

_SHARES = {
    "ebhi_seg": {"tumour": 9, "benign": 7, "tumour|benign": 2},
    "breast nuclei": {"tumour|benign": 9, "collagen": 5, "inflamed": 1, "lymphoid": 3},
    "kather2016": {
        "tumour": 4, "benign": 3.5, "collagen|muscle": 4, "collagen|inflamed": 2.5, "lymphoid": 3.5,
        "fat": 4, "necrosis": 2, "blood": 1, "mucus": 1, "collagen": 1.5, "glass": 0.3,
    },
    "atlas_fields": {
        "squamous": 4.5, "parenchyma": 2, "benign": 2, "collagen": 5, "muscle": 2.5, "inflamed": 1,
        "lymphoid": 3, "necrosis": 1, "fat": 2.5, "glass": 2.5, "blood": 0.3,
    },
    "nuinsseg": {
        "squamous": 2, "parenchyma": 1.5, "tumour": 0.5, "collagen": 1, "muscle": 2, "lymphoid": 1,
    },
    "osteosarcoma": {"necrosis": 4, "matrix": 1, "collagen": 0.5, "tumour": 0.3},
    "rings": {"collagen|muscle": 1.5, "benign": 1, "tumour": 0.7},
    "bcss": {"tumour": 1.5, "collagen|inflamed|lymphoid": 1},
    "tnbc": {"tumour": 1, "collagen": 1.5, "necrosis": 0.3},
}  # fmt: skip
"""How often a patch is centred on each label of each source."""

_PLACES_EVERY_PX = 12
_GLASS, _NECROSIS, _FOREIGN = label_of("glass"), label_of("necrosis"), label_of("foreign")
_TUMOURS = label_of("tumour"), label_of("tumour|benign")
_FAT = label_of("fat")

Patch = tuple[stains.Densities, Labels]


class SceneMaker:
    """Draws random, restained patches of the fields, and joins them along borders."""

    def __init__(self, fields: Sequence[LabelledField], seed: int) -> None:
        self._fields, self._rng = fields, np.random.default_rng(seed)
        places = defaultdict(list)
        for number, field in enumerate(fields):
            labels = field.labels[::_PLACES_EVERY_PX, ::_PLACES_EVERY_PX]
            for kinds in _SHARES[field.source]:
                found = np.argwhere(labels == label_of(kinds)) * _PLACES_EVERY_PX
                if len(found):
                    places[field.source, kinds].append(np.insert(found, 0, number, axis=1))
        self._places = [np.concatenate(found) for found in places.values()]
        shares = np.array([_SHARES[source][kinds] for source, kinds in places])
        self._shares = shares / shares.sum()

    def scene(self, patch_px: int, across: int = 2) -> tuple[Pixels, Labels]:
        """A square of `across` patches a side, and a label for each of its cells."""
        rows = [[self._composed(patch_px) for _ in range(across)] for _ in range(across)]
        pixels = np.vstack([np.hstack([patch[0] for patch in row]) for row in rows])
        labels = np.vstack([np.hstack([patch[1] for patch in row]) for row in rows])
        # Moving the scene keeps the joins between patches off the network's grid.
        shift = self._rng.integers(0, STRIDE_PX, 2).tolist()
        pixels, labels = np.roll(pixels, shift, (0, 1)), np.roll(labels, shift, (0, 1))
        return pixels, labels[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX]

    def _composed(self, side: int) -> tuple[Pixels, Labels]:
        rng = self._rng
        density, labels = self._patch(side)
        choice = rng.random()
        if choice < 0.3:
            # An empty space beside fat would be one more fat cell, so fat gets no made-up edge.
            if choice < 0.12 and not (labels == _FAT).any():
                other = np.zeros_like(density), np.full_like(labels, _GLASS)
                cover = self._border(side, grain_px=side)
            else:
                other, cover = self._patch(side), self._border(side, rng.uniform(40, side))
            density += (other[0] - density) * cover[..., None]
            labels = np.where(cover > 0.5, other[1], labels)
        return stains.photographed(density, rng), labels

    def _border(self, side: int, grain_px: float) -> NDArray[np.float32]:
        """How much of the second patch shows at each pixel, from 0 to 1."""
        height = stains.smooth_noise(self._rng, side, grain_px)
        height += stains.smooth_noise(self._rng, side, 8) * self._rng.uniform(0, 0.1)
        level = np.quantile(height[::4, ::4], self._rng.uniform(0.45, 0.75))
        return np.asarray(ndimage.uniform_filter((height > level).astype(np.float32), 2))

    def _patch(self, side: int) -> Patch:
        rng = self._rng
        places = self._places[rng.choice(len(self._places), p=self._shares)]
        number, y, x = places[rng.integers(len(places))]
        field = self._fields[number]
        density, labels = _cut(field, (y, x), side, rng)
        centre, darkness, choice = field.labels[y, x], field.darkness, rng.random()
        if centre in _TUMOURS and choice < 0.07:
            dead = np.isin(labels, _TUMOURS)
            ghosts = stains.with_nuclear_dust(stains.without_nuclei(density, rng), rng)
            density = np.where(dead[..., None], ghosts, density)
            labels, darkness = np.where(dead, np.uint16(_NECROSIS), labels), 1.1
        elif centre == _NECROSIS and choice < 0.6:
            density = stains.restained(density, darkness * 1.3, rng)
            dusty = stains.with_nuclear_dust(density, rng)
            return np.where((labels == _NECROSIS)[..., None], dusty, density), labels
        elif choice > 0.98 and not (labels & (_GLASS | _FAT) == labels).any():
            return stains.foreign(density, rng), np.full_like(labels, _FOREIGN)
        return stains.restained(density, darkness, rng), labels


def _cut(field: LabelledField, near: tuple[int, int], side: int, rng: np.random.Generator) -> Patch:
    """A turned, flipped and rescaled square. Where it leaves the field, the field is mirrored."""
    scale = np.exp(np.clip(rng.normal(0, 0.17), -0.4, 0.4))
    size = np.array(field.labels.shape)
    reach = np.minimum(side * scale / 2, size / 2)
    centre = np.clip(near + rng.uniform(-side / 4, side / 4, 2), reach, size - reach)
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    steps = ((np.arange(side) - side / 2) * scale).astype(np.float32)
    down, across = steps[:, None], steps * np.float32(rng.choice([-1, 1]) * rng.uniform(0.9, 1.1))
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    y = _mirrored(down * cos + across * sin + np.float32(centre[0]), size[0])
    x = _mirrored(across * cos - down * sin + np.float32(centre[1]), size[1])
    top, left = y.astype(np.int32), x.astype(np.int32)
    lower, right = (y - np.floor(y))[..., None], (x - np.floor(x))[..., None]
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
