"""Draws random, restained patches of the labelled fields, so that rare kinds are seen often."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag.tissue.constants import CELL_PX, TISSUE_MPP
from recipes.tissue import augmentation, necrosis
from recipes.tissue.augmentation import Floats
from recipes.tissue.fields import FIELD_MPP, GUESSED, LABEL_PX, LabelledField, Labels, Pixels
from recipes.tissue.kinds import label_of

_SHARES = {
    "carcinoma": 14, "benign": 7, "squamous": 4.5, "parenchyma": 5, "epithelium": 9,
    "stroma": 20, "muscle": 5, "stroma|muscle": 1.5, "immune": 7, "necrosis": 5, "fat": 3,
    "blood": 4.5, "mucus": 3, "keratin": 2, "neural": 3, "bone": 2, "artefact": 2.5,
    "other_tumour": 8, "unreadable": 1.5, "glass": 1.5,
}  # fmt: skip
"""How often a patch is centred on each label, or on a wider one within the first that fits."""
_MIXED_SHARE = 6
_SOURCE_WEIGHTS = {
    "atlas": 3.0,
    "breast nuclei": 3.0,
    "brca_m2c": 0.5,
    "oral": 1.3,
    "bcss": 1.2,
    "rings": 0.6,
}
_GUESSED_WEIGHT = 0.6
_GLASS, _FAT, _UNREADABLE = label_of("glass"), label_of("fat"), label_of("unreadable")
_PLAIN_EVEN_BLURRED = label_of("glass|fat|artefact|mucus|blood")
_NECROSIS, _DYING_SHARE = label_of("necrosis"), 0.13
_MELANIN = 0.5, 0.8, 1.1
_PLACES_EVERY = 3

Patch = tuple[Floats, Labels]
"""Optical densities, and the label of each pixel."""


class PatchMaker:
    """A slide's say in a kind grows only with the root of its labelled area."""

    def __init__(self, fields: Sequence[LabelledField], seed: int) -> None:
        self._fields, self._rng = fields, np.random.default_rng(seed)
        places = defaultdict(list)
        for number, field in enumerate(fields):
            labels = field.labels[::_PLACES_EVERY, ::_PLACES_EVERY]
            for label in np.unique(labels[labels > 0]).tolist():
                found = np.argwhere(labels == label) * _PLACES_EVERY * LABEL_PX
                key = _group(label), field.source, field.slide
                places[key].append(np.insert(found, 0, number, axis=1))
        self._places = [np.concatenate(found) for found in places.values()]
        self._groups, _, self._slides = map(np.array, zip(*places, strict=True))
        in_carcinoma = np.isin(self._slides, self._slides[self._groups == "carcinoma"])
        self._tumour_necrosis = in_carcinoma & (self._groups == "necrosis")
        self._shares = _shares(dict(zip(places, map(len, self._places), strict=True)))
        darkest = defaultdict(list)
        for field in fields:
            darkest[field.slide].append(np.percentile(field.pixels[::9, ::9].mean(axis=2), 5))
        self._darkness = {s: -np.log((np.median(v) + 1) / 250) for s, v in darkest.items()}

    def patch(self, side: int) -> tuple[Pixels, Labels]:
        """Pixels at `TISSUE_MPP`, and the label of each."""
        rng = self._rng
        slide, (density, labels) = self._cut(side)
        density, labels = self._mixed(slide, (density, labels))
        blur_px = 0.0
        density = density @ augmentation.restaining(self._darkness[slide], rng)
        choice = rng.random()
        if choice < 0.008:
            pigment, cover = augmentation.ink(side, rng)
            density, labels = _covered((density, labels), (pigment, label_of("artefact")), cover)
        elif choice < 0.033:
            if choice < 0.02:
                blur_px = rng.uniform(2.6, 7)
            elif choice < 0.026:
                density = augmentation.in_another_stain(density, rng)
            else:
                density *= rng.uniform(0.06, 0.16) / np.quantile(density[::4, ::4], 0.95).clip(0.5)
            plain = (labels & _PLAIN_EVEN_BLURRED > 0) * labels
            labels = np.where((labels == 0) | (labels == _GLASS), labels, plain | _UNREADABLE)
        return augmentation.photographed(density, rng, blur_px), labels

    def twins(self, side: int) -> list[Pixels]:
        """One place in two stains, the second time turned."""
        slide, (density, _) = self._cut(side)
        stains = (augmentation.restaining(self._darkness[slide], self._rng) for _ in range(2))
        turns = density, np.rot90(density)
        return [augmentation.photographed(turn @ next(stains), self._rng) for turn in turns]

    def scene(self, patch_px: int, across: int = 2) -> tuple[Pixels, Labels]:
        """A square of `across` patches a side, `joined`."""
        return joined([self.patch(patch_px) for _ in range(across**2)])

    def _mixed(self, slide: str, patch: Patch) -> Patch:
        """Marks lie inside plain tissue, so borders are made by joining places of one slide."""
        rng, side = self._rng, len(patch[1])
        choice, centre = rng.random(), int(patch[1][side // 2, side // 2])
        if _group(centre) == "squamous" and rng.random() < 0.3:
            patch = augmentation.with_grains(patch[0], _MELANIN, rng), patch[1]
        elif _group(centre) == "necrosis" and rng.random() < 0.4:
            if slide in self._slides[self._tumour_necrosis]:
                living = self._cut(side, self._groups == "carcinoma")[1][0]
                dusty = necrosis.with_dead_nuclei(patch[0], living, rng), patch[1]
                patch = _covered(patch, dusty, (patch[1] == centre).astype(np.float32))
        elif _group(centre) in ("carcinoma", "epithelium") and rng.random() < _DYING_SHARE:
            return self._dying(patch)
        elif _group(centre) in ("carcinoma", "stroma", "immune") and rng.random() < 0.06:
            patch = necrosis.with_apoptosis(patch[0], rng), patch[1]
        if choice < 0.17:
            return _covered(patch, self._cut(side, self._slides == slide)[1], self._part(side))
        if choice < 0.25 and not (patch[1] & _FAT).any():
            bare = self._part(side) if choice < 0.21 else 1 - self._bands(side, side, 0.15)
            return _covered(patch, (patch[0] * 0, _GLASS), bare)
        if choice > 0.7 and _group(centre) in ("carcinoma", "epithelium", "squamous"):
            stroma = (self._slides == slide) & (self._groups == "stroma")
            if stroma.any():
                bands = self._bands(side, rng.uniform(35, 70), rng.uniform(0.25, 0.7))
                return _covered(patch, self._cut(side, stroma)[1], bands)
        return patch

    def _dying(self, tumour: Patch) -> Patch:
        """The tumour with necrosis in part of it, or in all."""
        rng, side, real = self._rng, len(tumour[1]), self._tumour_necrosis
        dead = necrosis.ghost_of(tumour[0], rng)
        if rng.random() < 0.5 and real.any():
            other, labels = self._cut(side, real)[1]
            borrowed = necrosis.in_colours_of(tumour[0], other, rng)
            dead = np.where((labels == _NECROSIS)[..., None], borrowed, dead)
        cover = 1 - self._part(side) * (rng.random() < 0.6)
        dead = necrosis.with_dead_nuclei(dead, tumour[0], rng)
        return _covered(tumour, (dead, _NECROSIS), cover * (tumour[1] != _GLASS))

    def _bands(self, side: int, grain_px: float, width: float) -> Floats:
        """A cover of winding bands."""
        height = augmentation.smooth_noise(self._rng, side, grain_px)
        return np.asarray(np.clip((width - np.abs(height)) * grain_px / 3 + 0.5, 0, 1), np.float32)

    def _part(self, side: int) -> Floats:
        """A cover with a wavy border, over a quarter to a half of a patch."""
        height = augmentation.smooth_noise(self._rng, side, self._rng.uniform(40, side))
        level = np.quantile(height[::4, ::4], self._rng.uniform(0.5, 0.75))
        return np.asarray(np.clip((height - level) * 25 + 0.5, 0, 1), np.float32)

    def _cut(self, side: int, among: NDArray[np.bool_] | bool = True) -> tuple[str, Patch]:
        """A turned, flipped and rescaled square. Where it leaves its field, that is mirrored."""
        rng = self._rng
        shares = self._shares * among
        places = self._places[rng.choice(len(shares), p=shares / shares.sum())]
        number, *near = places[rng.integers(len(places))]
        field = self._fields[number]
        step = TISSUE_MPP / FIELD_MPP * np.exp(np.clip(rng.normal(0, 0.18), -0.4, 0.4))
        size = np.array(field.labels.shape) * LABEL_PX
        inset = np.minimum(side * step / 2, size / 2)
        centre = np.clip(near + rng.uniform(-side / 4, side / 4, 2), inset, size - inset)
        reach = int(side * step * 0.8) // LABEL_PX + 1
        rows, columns = (
            _mirrored(np.arange(-reach * LABEL_PX, reach * LABEL_PX) + int(at), length)
            for at, length in zip(centre, size, strict=True)
        )
        pixels = _taken(field.pixels, rows, columns)
        labels = _taken(field.labels, rows // LABEL_PX, columns // LABEL_PX)
        angle, stretch = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.1, 0.1))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = turn * [stretch * rng.choice([-1, 1]), 1 / stretch] * step
        affine = np.column_stack([matrix, reach * LABEL_PX - matrix.sum(axis=1) * side / 2])
        shape = (side, side), Image.Transform.AFFINE, affine.ravel().tolist()
        turned = Image.fromarray(pixels).transform(*shape, Image.Resampling.BILINEAR)
        density = augmentation.densities(np.asarray(turned))
        return field.slide, (density, np.asarray(Image.fromarray(labels).transform(*shape)))


def joined(patches: Sequence[tuple[Pixels, Labels]]) -> tuple[Pixels, Labels]:
    """A square number of patches as one scene, with a label for each of its cells."""
    across = isqrt(len(patches))
    rows = [patches[start : start + across] for start in range(0, len(patches), across)]
    pixels, labels = (
        np.vstack([np.hstack([patch[part] for patch in row]) for row in rows]) for part in (0, 1)
    )
    return pixels, labels[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX]


@cache
def _group(label: int) -> str:
    within = (kinds for kinds in _SHARES if label and label & ~label_of(kinds) == 0)
    return next(within, "mixed")


def _shares(areas: dict[tuple[str, str, str], int]) -> Floats:
    """How often each (group, source, slide) is drawn."""
    of_source: Counter[tuple[str, str]] = Counter()
    roots: dict[tuple[str, str], float] = defaultdict(float)
    for (group, source, _), area in areas.items():
        of_source[group, source] += area
        roots[group, source] += area**0.5
    says = {key: _weight(key[1]) * area**0.35 for key, area in of_source.items()}
    totals: dict[str, float] = defaultdict(float)
    for (group, _), say in says.items():
        totals[group] += say
    shares = [
        _SHARES.get(group, _MIXED_SHARE)
        * (says[group, source] / totals[group])
        * (area**0.5 / roots[group, source])
        for (group, source, _), area in areas.items()
    ]
    return np.array(shares)


def _weight(source: str) -> float:
    own = _SOURCE_WEIGHTS.get(source.removesuffix(GUESSED), 1)
    return own * _GUESSED_WEIGHT if source.endswith(GUESSED) else own


def _covered(below: Patch, above: tuple[Floats, Labels | int], cover: Floats) -> Patch:
    density = below[0] + (above[0] - below[0]) * cover[..., None]
    return density, np.where(cover > 0.5, above[1], below[1]).astype(np.int32)


def _taken(planes: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """These rows and columns. Slicing first spares most of the copying."""
    left, right = columns.min(), columns.max() + 1
    block = planes[:, left:right][rows]
    return np.asarray(block if right - left == len(columns) else block.take(columns - left, 1))


def _mirrored(places: NDArray[np.integer], length: int) -> NDArray[np.integer]:
    folded = places % (2 * length)
    return np.asarray(np.minimum(folded, 2 * length - 1 - folded))
