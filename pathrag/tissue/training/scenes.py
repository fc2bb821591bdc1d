"""Composes training scenes, because tiles of one class teach no borders, edges or glass."""

from collections.abc import Sequence
from math import isqrt

import numpy as np
from scipy import ndimage

from pathrag.tissue.constants import CELL_PX, STRIDE_PX
from pathrag.tissue.kinds import label_of
from pathrag.tissue.training import imitations, necrosis, skin, stains
from pathrag.tissue.training.fields import (
    LabelledField,
    Labels,
    Pixels,
)
from pathrag.tissue.training.patches import Patch, covered, cut, turned, uniform
from pathrag.tissue.training.places import Places

_GLASS, _FAT, _FOREIGN = (label_of(kind) for kind in ("glass", "fat", "foreign"))
_NECROSIS, _DEBRIS = label_of("necrosis"), label_of("necrosis|blood")
_SQUAMOUS = label_of("squamous")
_TUMOURS = label_of("tumour"), label_of("tumour|benign")


class SceneMaker:
    """Draws random, restained patches of the fields, and joins them along borders."""

    def __init__(self, fields: Sequence[LabelledField], seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._places = Places(fields, self._rng)

    def scene(self, patch_px: int, across: int = 2) -> tuple[Pixels, Labels]:
        """A square of `across` patches a side, and a label for each of its cells."""
        return self.joined([self.composed(patch_px) for _ in range(across**2)])

    def joined(self, patches: Sequence[tuple[Pixels, Labels]]) -> tuple[Pixels, Labels]:
        """The `scene` of a square number of `composed` patches."""
        across = isqrt(len(patches))
        rows = [patches[start : start + across] for start in range(0, len(patches), across)]
        pixels = np.vstack([np.hstack([patch[0] for patch in row]) for row in rows])
        labels = np.vstack([np.hstack([patch[1] for patch in row]) for row in rows])
        # Moving the scene keeps the joins between patches off the network's grid.
        shift = self._rng.integers(0, STRIDE_PX, 2).tolist()
        pixels, labels = np.roll(pixels, shift, (0, 1)), np.roll(labels, shift, (0, 1))
        return pixels, labels[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX]

    def composed(self, side: int) -> tuple[Pixels, Labels]:
        """One patch, with a label for each pixel."""
        rng = self._rng
        patch = skin.surface(self._places, side, rng) if rng.random() < 0.075 else self._patch(side)
        centre, choice = patch[1][side // 2, side // 2], rng.random()
        if choice < 0.1:
            other = self._patch(side)
            patch = covered(patch, other, self._border(side, rng.uniform(40, side)))
        elif choice < 0.12:
            patch = covered(patch, self._patch(side, "blood"), self._border(side, 60))
        elif choice < 0.28 and centre not in (_GLASS, _FAT, _NECROSIS, _DEBRIS):
            patch = self._cluttered(patch[0]), patch[1]
        # An empty space beside fat would be one more fat cell, so fat gets no made-up edge.
        if rng.random() < 0.12 and not (patch[1] == _FAT).any():
            patch = covered(patch, uniform(patch[0] * 0, _GLASS), self._tear(side))
        if rng.random() < 0.015:
            pigment, cover = imitations.ink(side, rng)
            patch = covered(patch, uniform(pigment, _FOREIGN), cover)
        return stains.photographed(patch[0], rng), patch[1]

    def _cluttered(self, density: stains.Densities) -> stains.Densities:
        """Living tissue with red cells, small gaps or pigment, none of which make it necrosis."""
        rng, side = self._rng, len(density)
        for filling, least in (self._patch(side, "blood")[0], 0.1), (np.float32(0), 0.6):
            if rng.random() < 0.55:
                spots = stains.smooth_noise(rng, side, rng.uniform(5, 16)) - rng.uniform(least, 1.3)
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
        if self._rng.random() < 0.55:
            ridge = np.abs(stains.smooth_noise(self._rng, side, side))
            width = self._rng.uniform(0, 0.09) + stains.smooth_noise(self._rng, side, 40) * 0.03
            cover *= np.clip((ridge - width) * 50 + 0.5, 0, 1)
        return cover

    def _patch(self, side: int, kinds: str | None = None) -> Patch:
        rng = self._rng
        field, place = self._places.of(kinds)
        centre, darkness, choice = field.labels[place], field.darkness, rng.random()
        flattening = rng.uniform(1, 1.6 if centre == _SQUAMOUS else 1.2)
        density, labels = cut(field, place, side, rng, rng.uniform(0, np.pi), flattening)
        if centre in _TUMOURS and choice < 0.33:
            density, labels = self._partly_dead((density, labels))
        elif centre in _TUMOURS and choice < 0.55 and self._places.has_stroma(field.slide):
            density, labels = self._in_nests((density, labels), field.slide)
        elif centre == _NECROSIS and choice < 0.4:
            density = stains.restained(density, darkness * 1.2, rng)
            dusty = uniform(necrosis.with_nuclear_dust(density, rng), _NECROSIS)
            return covered((density, labels), dusty, (labels == centre).astype(np.float32))
        elif centre == _SQUAMOUS and choice < 0.4:
            (density, labels), darkness = skin.sheet(self._places, side, rng), 1.3
        elif choice > 0.992 and centre not in (_GLASS, _FAT):
            return uniform(imitations.in_another_stain(density, rng), _FOREIGN)
        return stains.restained(density, darkness, rng), labels

    def _in_nests(self, tumour: Patch, slide: str) -> Patch:
        """Tumour parted by bands of its own slide's stroma, 8 to 40 µm wide."""
        rng, side = self._rng, len(tumour[1])
        place = self._places.in_stroma(slide)
        tilt, stretch = rng.uniform(0, np.pi), rng.uniform(1, 2)
        stroma = cut(*place, side, rng, tilt, stretch**0.5)
        down, across = turned(side, tilt)
        hills = stains.smooth_noise(rng, 2 * side, rng.uniform(35, 70))
        height = hills[(down + side).astype(int), (across / stretch + side).astype(int)]
        height += stains.smooth_noise(rng, side, 12) * 0.1
        return covered(
            tumour, stroma, np.clip((rng.uniform(0.25, 0.7) - np.abs(height)) * 15, 0, 1)
        )

    def _partly_dead(self, tumour: Patch) -> Patch:
        dead, side = necrosis.in_place_of(tumour, self._places, self._rng), len(tumour[1])
        if self._rng.random() < 0.4:
            return dead
        return covered(dead, tumour, ndimage.uniform_filter(self._border(side, side), 5))
