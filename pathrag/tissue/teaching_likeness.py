"""How much tissue looks like an example, with nothing fitted. It is judged in blocks of cells."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.constants import FEATURE_WIDTH
from pathrag.tissue.features import FEATURE_ZERO, Features
from pathrag.tissue.teaching_cells import Floats, channel_weights
from pathrag.tissue.teaching_head import centres, squared_distances

BLOCK_CELLS = 4
"""A block is this many cells a side, which is 32 µm."""
LOOK_WIDTH = 2 * FEATURE_WIDTH
_MOST_LOOKS, _BLOCKS_TO_A_LOOK = 4, 24
_LEAST_LIKENESS, _SHARE_OF_THE_BEST, _NEAR_BLOCKS = 0.1, 0.8, 7
_HALF_ALIKE = 6.5
"""The distance between two looks at which their likeness is a half."""


def block_sums(features: Features) -> Floats:
    """(rows, columns, `LOOK_WIDTH` + 1): each block's sums of features, squares and cells."""
    seen = np.asarray(features.any(axis=2, keepdims=True))
    values = (features.astype(np.float32) - FEATURE_ZERO) * seen
    sums = []
    for planes in values, values * values, seen.astype(np.float32):
        rows = reduce(np.add, (planes[n::BLOCK_CELLS] for n in range(BLOCK_CELLS)))
        sums.append(reduce(np.add, (rows[:, n::BLOCK_CELLS] for n in range(BLOCK_CELLS))))
    return np.concatenate(sums, axis=2)


def looks_of(sums: Floats) -> Floats:
    """The mean and the deviation of each feature in and around each block, from `block_sums`."""
    padded = np.pad(sums, ((1, 1), (1, 1), (0, 0)))
    rows = padded[:-2] + padded[2:] + 2 * padded[1:-1]
    total = rows[:, :-2] + rows[:, 2:] + 2 * rows[:, 1:-1]
    mean, square = np.split(total[..., :-1] / total[..., -1:].clip(1), 2, axis=2)
    deviation = np.sqrt((square - mean * mean).clip(0))
    return np.concatenate([mean * channel_weights(), deviation * channel_weights()], axis=2)


def typical_looks(looks: Floats) -> Floats:
    """What stands for the (blocks, `LOOK_WIDTH`) of one example. A large one may have several."""
    return centres(looks, min(max(len(looks) // _BLOCKS_TO_A_LOOK, 1), _MOST_LOOKS))


def likeness(looks: Floats, wanted: Floats, unwanted: Floats) -> Floats:
    """From 0 to 1 for each block. It is 0 where one of the `unwanted` looks is the nearest."""
    rows = looks.reshape(-1, LOOK_WIDTH)
    squares = squared_distances(rows, wanted).min(axis=1)
    scores = 1 / (1 + (squares / np.float32(_HALF_ALIKE**2)) ** 1.5)
    if len(unwanted):
        scores[squared_distances(rows, unwanted).min(axis=1) < squares] = 0
    return np.asarray(scores.reshape(looks.shape[:2]))


def most_alike(scores: Floats) -> NDArray[np.bool_]:
    """The blocks to outline: those that are alike enough, and near the best around them."""
    best_near = ndimage.maximum_filter(scores, _NEAR_BLOCKS)
    return np.asarray(scores >= np.maximum(best_near * _SHARE_OF_THE_BEST, _LEAST_LIKENESS))
