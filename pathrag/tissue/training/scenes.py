"""Composes training scenes, because tiles of one class teach no borders, edges or glass."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.constants import CELL_PX, STRIDE_PX
from pathrag.tissue.kinds import label_of
from pathrag.tissue.training import imitations, stains
from pathrag.tissue.training.fields import LabelledField, Labels, Pixels

_SHARES = {
    "ebhi_seg": {"tumour": 11, "benign": 9, "tumour|benign": 1.5},
    "breast nuclei": {"tumour|benign": 10, "collagen": 4.5, "inflamed": 1.5, "lymphoid": 3},
    "kather2016": {
        "tumour": 3.5, "benign": 3, "collagen|muscle": 3.5, "collagen|inflamed": 2, "lymphoid": 3,
        "fat": 3.5, "necrosis": 1, "necrosis|blood": 1, "blood": 1, "mucus": 1, "collagen": 1.5,
        "glass": 0.2,
    },
    "atlas_fields": {
        "squamous": 4.5, "parenchyma": 2, "benign": 2, "collagen": 4, "muscle": 2, "inflamed": 1,
        "inflamed|lymphoid": 1, "lymphoid": 2, "necrosis|lymphoid": 0.3, "fat": 2, "glass": 1.5,
        "blood": 0.7,
    },
    "vessels": {"blood": 1.2},
    "nuinsseg": {
        "squamous": 3, "parenchyma": 1.5, "tumour": 0.7, "collagen": 0.7, "muscle": 1.5,
        "lymphoid": 0.7,
    },
    "osteosarcoma": {"necrosis": 3, "matrix": 0.8, "collagen": 0.4, "tumour": 0.3, "blood": 0.3},
    "rings": {"collagen|muscle": 1.2, "benign": 1.2, "tumour": 0.8},
    "bcss": {"tumour": 1.5, "collagen|inflamed|lymphoid": 1},
    "tnbc": {"tumour": 1.2, "collagen": 1, "necrosis": 0.3},
}  # fmt: skip
"""How often a patch is centred on each label of each source."""

_PLACES_EVERY_PX = 8
_GLASS, _FAT, _BLOOD, _FOREIGN = (label_of(kind) for kind in ("glass", "fat", "blood", "foreign"))
_NECROSIS, _DEBRIS = label_of("necrosis"), label_of("necrosis|blood")
_SQUAMOUS = label_of("squamous")
_TUMOURS = label_of("tumour"), label_of("tumour|benign")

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
        self._shares = np.array([_SHARES[source][kinds] for source, kinds in places])
        self._kinds = np.array([kinds for _, kinds in places])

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
        patch = self._surface(side) if rng.random() < 0.055 else self._patch(side)
        centre, choice = patch[1][side // 2, side // 2], rng.random()
        if choice < 0.13:
            other = self._patch(side)
            patch = _covered(patch, other, self._border(side, rng.uniform(40, side)))
        elif choice < 0.15:
            patch = _covered(patch, self._patch(side, "blood"), self._border(side, 60))
        elif choice < 0.32 and centre not in (_GLASS, _FAT, _NECROSIS, _DEBRIS):
            patch = self._cluttered(patch[0]), patch[1]
        # An empty space beside fat would be one more fat cell, so fat gets no made-up edge.
        if rng.random() < 0.12 and not (patch[1] == _FAT).any():
            patch = _covered(patch, _uniform(patch[0] * 0, _GLASS), self._tear(side))
        if rng.random() < 0.015:
            pigment, cover = imitations.ink(side, rng)
            patch = _covered(patch, _uniform(pigment, _FOREIGN), cover)
        return stains.photographed(patch[0], rng), patch[1]

    def _cluttered(self, density: stains.Densities) -> stains.Densities:
        """Living tissue with red cells, small gaps or pigment, none of which make it necrosis."""
        rng, side = self._rng, len(density)
        for filling in self._patch(side, "blood")[0], np.float32(0):
            if rng.random() < 0.55:
                spots = stains.smooth_noise(rng, side, rng.uniform(5, 16)) - rng.uniform(0.5, 1.3)
                density = density + (filling - density) * np.clip(spots * 6, 0, 1)[..., None]
        return imitations.with_pigment(density, rng) if rng.random() < 0.45 else density

    def _border(self, side: int, grain_px: float) -> imitations.Cover:
        """A wavy border, with a quarter to a half of the patch on the covered side."""
        height = stains.smooth_noise(self._rng, side, grain_px)
        height += stains.smooth_noise(self._rng, side, 8) * self._rng.uniform(0, 0.1)
        level = np.quantile(height[::4, ::4], self._rng.uniform(0.45, 0.75))
        return np.asarray(ndimage.uniform_filter((height > level).astype(np.float32), 2))

    def _tear(self, side: int) -> imitations.Cover:
        """The edge of a section, from which a loose strand may run out over the glass."""
        cover = self._border(side, side)
        if self._rng.random() < 0.4:
            ridge = np.abs(stains.smooth_noise(self._rng, side, side))
            cover *= np.clip((ridge - self._rng.uniform(0.03, 0.12)) * 50, 0, 1)
        return cover

    def _surface(self, side: int) -> Patch:
        """A covering of squamous epithelium, as on skin: its cells flatten towards the glass."""
        rng = self._rng
        tilt, thickness = rng.uniform(0, 2 * np.pi), rng.uniform(25, 90)
        depth = _turned(side, tilt)[0] + stains.smooth_noise(rng, side, 90) * rng.uniform(2, 10)
        depth += thickness * rng.uniform(0.4, 0.9)
        lower = depth + stains.smooth_noise(rng, side, 40) * rng.uniform(1, 8)
        field, place = self._place("squamous")
        ground = imitations.cytoplasm(side, rng)
        flat = _cut(field, place, side, rng, tilt, rng.uniform(1, 2))[0]
        upper = ground + imitations.matured(flat, rng.uniform(0.3, 1), rng)
        crowded = _cut(field, place, side, rng, tilt + rng.integers(2) * np.pi / 2, 1.3)[0]
        basal = ground + imitations.matured(crowded, 1, rng) * np.float32(rng.uniform(1, 1.8))
        basal = imitations.with_pigment(basal, rng) if rng.random() < 0.3 else basal
        patch = _uniform(upper, _SQUAMOUS)
        for layer, beyond in (
            (basal, lower - thickness + rng.uniform(5, 25)),
            (imitations.keratin(depth, rng), rng.uniform(-8, 22) - depth),
        ):
            patch = _covered(patch, _uniform(layer, _SQUAMOUS), np.clip(beyond / 5, 0, 1))
        patch = stains.restained(np.maximum(patch[0], 0), 1.3, rng), patch[1]
        patch = _covered(patch, self._patch(side, "collagen"), np.clip(lower - thickness, 0, 1))
        above = _uniform(upper * 0, _GLASS) if rng.random() < 0.7 else self._patch(side, "collagen")
        return _covered(patch, above, np.clip(-depth, 0, 1))

    def _place(self, kinds: str | None) -> tuple[LabelledField, tuple[int, int]]:
        shares = self._shares if kinds is None else self._shares * (self._kinds == kinds)
        places = self._places[self._rng.choice(len(shares), p=shares / shares.sum())]
        number, y, x = places[self._rng.integers(len(places))]
        return self._fields[number], (y, x)

    def _patch(self, side: int, kinds: str | None = None) -> Patch:
        rng = self._rng
        field, place = self._place(kinds)
        centre, darkness, choice = field.labels[place], field.darkness, rng.random()
        flattening = rng.uniform(1, 1.6 if centre == _SQUAMOUS else 1.2)
        density, labels = _cut(field, place, side, rng, rng.uniform(0, np.pi), flattening)
        if centre in _TUMOURS and choice < 0.04:
            ghosts = imitations.with_nuclear_dust(imitations.without_nuclei(density, rng), rng)
            dead = np.isin(labels, _TUMOURS).astype(np.float32)
            density, labels = _covered((density, labels), _uniform(ghosts, _NECROSIS), dead)
            darkness = 1.1
        elif centre in (_NECROSIS, _DEBRIS) and choice < 0.6:
            density = stains.restained(density, darkness * 1.2, rng)
            dusty = _uniform(imitations.with_nuclear_dust(density, rng), _NECROSIS)
            return _covered((density, labels), dusty, (labels == centre).astype(np.float32))
        elif centre == _SQUAMOUS and choice < 0.4:
            cells = imitations.matured(density, rng.uniform(0.3, 1), rng)
            upper = _uniform(np.maximum(imitations.cytoplasm(side, rng) + cells, 0), _SQUAMOUS)
            inside = (labels == centre).astype(np.float32)
            (density, labels), darkness = _covered((density, labels), upper, inside), 1.3
        elif choice > 0.992 and centre not in (_GLASS, _FAT):
            return _uniform(imitations.in_another_stain(density, rng), _FOREIGN)
        return stains.restained(density, darkness, rng), labels


def _uniform(density: stains.Densities, label: int) -> Patch:
    return density, np.full(density.shape[:2], label, np.uint16)


def _covered(below: Patch, above: Patch, cover: imitations.Cover) -> Patch:
    density = below[0] + (above[0] - below[0]) * cover[..., None]
    return density.astype(np.float32, copy=False), np.where(cover > 0.5, above[1], below[1])


def _turned(side: int, angle: float) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each pixel's distance from the middle of a square, down and across axes turned by `angle`."""
    steps = np.arange(side, dtype=np.float32) - side / 2
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    return steps[:, None] * cos + steps * sin, steps * cos - steps[:, None] * sin


def _cut(
    field: LabelledField,
    near: tuple[int, int],
    side: int,
    rng: np.random.Generator,
    tilt: float,
    flattening: float,
) -> Patch:
    """A turned, flipped and rescaled square, flattened towards a line at the angle `tilt`.

    Where it leaves the field, the field is mirrored.
    """
    scale = np.exp(np.clip(rng.normal(-0.01, 0.18), -0.4, 0.4))
    size = np.array(field.labels.shape)
    reach = np.minimum(side * scale / 2, size / 2)
    centre = np.clip(near + rng.uniform(-side / 4, side / 4, 2), reach, size - reach)
    down, across = _turned(side, tilt)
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
