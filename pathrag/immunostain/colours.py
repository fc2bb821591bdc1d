"""The colours of a slide's two stains, and whether it has others. Densities are base 10.

Hues are those of `pathrag.stain`: 0° is magenta, positive is blue, and negative is brown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rgb = NDArray[np.uint8]
Triple = tuple[float, float, float]
_Vector = NDArray[np.float64]
BROWN, PINK, BLUE = (-135, -55), (-45, 30), (35, 135)
"""Ranges of hue."""
_FEWEST = 200
"""Sampled pixels that a stain needs before its colour is taken from the slide."""
_COLOURED, _VIVID = 0.06, 0.15
_DARKEST = 25
"""A pixel with a channel below this is saturated, and its hue says little."""


@dataclass(frozen=True)
class StainVectors:
    """The density of each stain in red, green and blue. The defaults are QuPath's."""

    haematoxylin: Triple = 0.65, 0.70, 0.29
    dab: Triple = 0.27, 0.57, 0.78
    glass: Triple = 255, 255, 255
    """Its colour, from 0 to 255."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self | None:
        """From nine numbers in that order. None unless they can be those stains, and glass."""
        if len(values) != 9:
            return None
        given = cls(*zip(values[::3], values[1::3], values[2::3], strict=True))
        in_range = all(abs(it) <= 3 for it in values[:6])
        in_range &= all(100 <= it <= 255 for it in given.glass)
        return given if in_range and given.are_blue_and_brown else None

    def densities(self, rgb: Rgb) -> Floats:
        """Of red, green and blue, in an array whose last axis is those."""
        light = np.maximum(rgb, 1) / np.array(self.glass, np.float32)
        return np.asarray(-np.log10(light, dtype=np.float32))

    def unmixed(self, densities: Floats) -> tuple[Floats, Floats]:
        """The haematoxylin and the DAB, by Ruifrok and Johnston's colour deconvolution."""
        stains = np.array([self.haematoxylin, self.dab], np.float32)
        amounts = densities @ np.linalg.pinv(stains / np.linalg.norm(stains, axis=1, keepdims=True))
        return amounts[..., 0], amounts[..., 1]

    @property
    def are_blue_and_brown(self) -> bool:
        """Whether the two can be haematoxylin and DAB, in that order."""
        hue, _ = hues(np.array([self.haematoxylin, self.dab], np.float32))
        return bool(has_hue(hue[0], (PINK[1] - 10, BLUE[1])) and has_hue(hue[1], BROWN))


class OtherDye(StrEnum):
    """Why a brightfield image is not haematoxylin and DAB."""

    RED = auto()
    """Eosin, a special stain, or a second chromogen."""
    GREEN = auto()
    NO_COUNTERSTAIN = auto()
    ALL_BLUE = auto()


def hues(densities: Floats) -> tuple[Floats, Floats]:
    """The hue of each pixel in degrees, and how far from grey it is."""
    red, green, blue = np.moveaxis(densities, -1, 0)
    across, up = green - (red + blue) / 2, (red - blue) * 0.866
    return np.degrees(np.arctan2(up, across)), np.hypot(across, up)


def has_hue(hue: Floats, limits: tuple[int, int]) -> NDArray[np.bool_]:
    """Which hues lie in a range."""
    return (hue >= limits[0]) & (hue < limits[1])


def is_pink(densities: Floats) -> NDArray[np.bool_]:
    """Whether each pixel absorbs more green than any mixture of haematoxylin and DAB would."""
    across = _unit(np.cross(StainVectors.dab, StainVectors.haematoxylin))
    beyond = densities @ across > 0.12 * np.linalg.norm(densities, axis=-1).clip(0.3)
    return np.asarray(has_hue(hues(densities)[0], PINK) & beyond)


def estimate_vectors(sample: Rgb) -> StainVectors:
    """From pixels (N, 3) of the tissue. A stain that they lack keeps its default.

    Brown cells hold haematoxylin too, so they give the plane of the two stains, but not pure DAB.
    That is the direction in the plane nearest to the default, unless the cells are browner still.
    """
    usual = StainVectors(glass=glass_of(sample))
    densities = usual.densities(sample[sample.min(axis=1) > _DARKEST])
    blue, brown = (
        _direction(densities, BLUE, usual.haematoxylin),
        _direction(densities, BROWN, usual.dab),
    )
    across = _unit(np.cross(blue, brown))
    dab = min(brown, _unit(usual.dab - across * (across @ usual.dab)), key=lambda it: it @ blue)
    return StainVectors(tuple(blue.round(3).tolist()), tuple(dab.round(3).tolist()), usual.glass)


def other_dye(sample: Rgb) -> OtherDye | None:
    """What pixels (N, 3) of the tissue show that haematoxylin and DAB would not."""
    densities = StainVectors(glass=glass_of(sample)).densities(sample)
    hue, colour = hues(densities)
    is_lit = (sample[:, [0, 2]] > _DARKEST).all(axis=1)  # A red chromogen can take all the green.
    coloured = (colour > _COLOURED) & is_lit
    if (count := coloured.sum()) < _FEWEST:
        return None

    def share(limits: tuple[int, int], among: NDArray[np.bool_] = coloured) -> float:
        return float((has_hue(hue, limits) & among).sum() / count)

    pink = coloured & is_pink(densities)
    if share(PINK, pink) > 0.2 or share(PINK, pink & (colour > _VIVID)) > 0.03:
        return OtherDye.RED
    if share((BROWN[0], BLUE[1])) < 0.8:
        return OtherDye.GREEN
    if coloured.mean() > 0.25 and share(BLUE, colour > _COLOURED / 2) < 0.005:
        return OtherDye.NO_COUNTERSTAIN
    is_all_blue = coloured.mean() * share(BLUE) > 0.8 and share(BROWN) < 0.001
    return OtherDye.ALL_BLUE if is_all_blue else None


def glass_of(sample: Rgb) -> Triple:
    """The colour of the brightest pixels, unless those are stained too."""
    light = sample.sum(axis=1, dtype=int)
    brightest = np.median(sample[light >= np.quantile(light, 0.95)], axis=0)
    red, green, blue = brightest.tolist()
    return (red, green, blue) if brightest.min() > 170 and np.ptp(brightest) < 25 else (243,) * 3


def _direction(densities: Floats, limits: tuple[int, int], default: Triple) -> _Vector:
    """The mean direction of the pixels that have a hue."""
    (hue, colour), lengths = hues(densities), np.linalg.norm(densities, axis=1)
    own = has_hue(hue, limits) & (colour > _COLOURED) & (lengths > 0.25)
    if own.sum() < _FEWEST:
        return _unit(np.array(default))
    return _unit(densities[own].mean(axis=0, dtype=float))


def _unit(vector: NDArray[np.floating]) -> _Vector:
    return np.asarray(vector / np.linalg.norm(vector), float)
