"""Which dyes a sample of pixels shows, by a small network on the histogram of their colours.

`recipes.immunostain.dyes` trains it.
"""

from enum import IntEnum
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from pathrag.immunostain.colours import (
    BROWN,
    Floats,
    OtherDye,
    Rgb,
    StainVectors,
    glass_of,
    has_hue,
    hues,
)

WEIGHTS = Path(__file__).with_name("dyes.safetensors")
_HUES = 30
_COLOURS, _DENSITIES = (0.025, 0.06, 0.13, 0.26), (0.08, 0.16, 0.3, 0.55)
_SHAPE = _HUES, len(_COLOURS) + 1, len(_DENSITIES) + 1
_LEAST_DENSITY, _BLACK, _RARE = 0.03, 25, 0.001
_RED_FROM, _BLUE_FROM = 0.8, 0.5
"""Probabilities. The first is high, since some scanners show DAB as reddish."""
_NOT_HE_BELOW, _HDAB_FROM = 0.05, 0.75
"""Probabilities, set so that no H&E of the training sets is taken for a counterstain."""
_MOST_PINK, _EOSIN = 0.1, (-45, 20)
_FADED = 0.25
"""Where nothing is denser than this, eosin may be there and too faint to show."""


class Dyes(IntEnum):
    """The network's classes."""

    HE = 0
    HDAB = 1
    """Haematoxylin, with any amount of DAB or none."""
    RED_CHROMOGEN = 2
    BLUE_SPECIAL = 3
    """One blue dye in nuclei and cytoplasm alike, as in Ziehl-Neelsen or Giemsa."""


def histogram_of(sample: Rgb) -> Floats:
    """Of the stained ones among pixels (N, 3), on a scale that lets a rare colour count."""
    densities = StainVectors(glass=glass_of(sample)).densities(sample)
    density = densities @ np.full(3, 1 / 3, np.float32)
    stained = (density > _LEAST_DENSITY) & (sample.max(axis=1) > _BLACK)
    hue, colour = hues(densities[stained])
    bins = (
        ((hue + 180) * _HUES / 360).astype(int) % _HUES,
        np.digitize(colour, _COLOURS),
        np.digitize(density[stained], _DENSITIES),
    )
    counts = np.bincount(np.ravel_multi_index(bins, _SHAPE), minlength=np.prod(_SHAPE))
    return np.asarray(np.log1p(counts / max(len(hue), 1) / _RARE) / 4, np.float32)


def dye_probabilities(sample: Rgb) -> Floats:
    """Of each of `Dyes`, for pixels (N, 3) of tissue and glass."""
    weights = _weights()
    hidden = (weights["hidden.weight"] @ histogram_of(sample) + weights["hidden.bias"]).clip(0)
    logits = weights["head.weight"] @ hidden + weights["head.bias"]
    odds = np.exp(logits - logits.max())
    return np.asarray(odds / odds.sum())


def learned_dye(sample: Rgb) -> OtherDye | None:
    """What `other_dye` misses in pixels (N, 3): a little red, or a pale blue special stain."""
    if not len(hue := _coloured_hues(sample)):
        return None
    found = dye_probabilities(sample)
    if found[Dyes.HE] + found[Dyes.RED_CHROMOGEN] > _RED_FROM:
        return OtherDye.RED
    # Packed lymphocytes are as blue as a special stain, so any DAB overrules the network.
    is_special = found[Dyes.BLUE_SPECIAL] > _BLUE_FROM and has_hue(hue, BROWN).mean() < _RARE
    return OtherDye.ALL_BLUE if is_special else None


def lacks_eosin(sample: Rgb) -> bool:
    """Whether pixels (N, 3) in the violet of H&E are surely a counterstain's."""
    if np.quantile(StainVectors(glass=glass_of(sample)).densities(sample), 0.99) < _FADED:
        return False
    hue = _coloured_hues(sample)
    if has_hue(hue, _EOSIN).sum() >= _MOST_PINK * len(hue):
        return False
    found = dye_probabilities(sample)
    return bool(found[Dyes.HE] < _NOT_HE_BELOW and found[Dyes.HDAB] > _HDAB_FROM)


def _coloured_hues(sample: Rgb) -> Floats:
    hue, colour = hues(StainVectors(glass=glass_of(sample)).densities(sample))
    return np.asarray(hue[(colour > 0.04) & (sample.max(axis=1) > _BLACK)])


@cache
def _weights() -> dict[str, Floats]:
    return load_file(WEIGHTS)
