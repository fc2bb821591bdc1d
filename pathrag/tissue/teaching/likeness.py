"""How much tissue looks like an example, with nothing fitted. It is judged in blocks of cells."""

from functools import reduce

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.tissue.features import (
    CURRENT_FEATURES,
    FEATURE_ZERO,
    FIRST_FEATURES,
    Features,
    FeatureSet,
)
from pathrag.tissue.teaching.cells import Floats
from pathrag.tissue.teaching.distances import centres, squared_distances

BLOCK_CELLS = 4
"""A block is this many cells a side, which is 32 µm."""
_MOST_LOOKS, _BLOCKS_TO_A_LOOK = 4, 24
_LEAST_LIKENESS, _SHARE_OF_THE_BEST, _NEAR_BLOCKS = 0.1, 0.8, 7
_HALF_ALIKE = {CURRENT_FEATURES: 10.0, FIRST_FEATURES: 6.5}
"""The distance between two looks at which their likeness is a half."""


def look_width(features: FeatureSet) -> int:
    """The length of a look: a mean and a deviation for each channel."""
    return 2 * features.width


def block_sums(features: Features) -> Floats:
    """(rows, columns, 2 × channels + 1): each block's sums of features, squares and cells."""
    seen = np.asarray(features.any(axis=2, keepdims=True))
    values = (features.astype(np.float32) - FEATURE_ZERO) * seen
    sums = []
    for planes in values, values * values, seen.astype(np.float32):
        rows = reduce(np.add, (planes[n::BLOCK_CELLS] for n in range(BLOCK_CELLS)))
        sums.append(reduce(np.add, (rows[:, n::BLOCK_CELLS] for n in range(BLOCK_CELLS))))
    return np.concatenate(sums, axis=2)


def looks_of(sums: Floats, features: FeatureSet = CURRENT_FEATURES) -> Floats:
    """The mean and the deviation of each feature in and around each block, from `block_sums`."""
    padded = np.pad(sums, ((1, 1), (1, 1), (0, 0)))
    rows = padded[:-2] + padded[2:] + 2 * padded[1:-1]
    total = rows[:, :-2] + rows[:, 2:] + 2 * rows[:, 1:-1]
    mean, square = np.split(total[..., :-1] / total[..., -1:].clip(1), 2, axis=2)
    deviation = np.sqrt((square - mean * mean).clip(0))
    weights = np.ones(features.width, np.float32)
    weights[features.general], weights[features.colour] = 0.5, 0.3
    return np.concatenate([mean * weights, deviation * weights], axis=2)


def typical_looks(looks: Floats) -> Floats:
    """What stands for the (blocks, width) looks of one example. A large one may have several."""
    return centres(looks, min(max(len(looks) // _BLOCKS_TO_A_LOOK, 1), _MOST_LOOKS))


def likeness(
    looks: Floats, wanted: Floats, unwanted: Floats, features: FeatureSet = CURRENT_FEATURES
) -> Floats:
    """From 0 to 1 for each block. It is 0 where one of the `unwanted` looks is the nearest."""
    rows = looks.reshape(-1, looks.shape[2])
    squares = squared_distances(rows, wanted).min(axis=1)
    scores = 1 / (1 + (squares / np.float32(_HALF_ALIKE[features] ** 2)) ** 1.5)
    if len(unwanted):
        scores[squared_distances(rows, unwanted).min(axis=1) < squares] = 0
    return np.asarray(scores.reshape(looks.shape[:2]))


def most_alike(scores: Floats) -> NDArray[np.bool_]:
    """The blocks to outline: those that are alike enough, and near the best around them."""
    best_near = scipy.ndimage.maximum_filter(scores, _NEAR_BLOCKS)
    return np.asarray(scores >= np.maximum(best_near * _SHARE_OF_THE_BEST, _LEAST_LIKENESS))
