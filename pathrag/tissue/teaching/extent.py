"""How far tissue lies from the examples, measured against how much they vary."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pathrag.tissue.features import CURRENT_FEATURES
from pathrag.tissue.teaching.cells import KINDS, OWN, Floats
from pathrag.tissue.teaching.distances import centres, squared_distances
from pathrag.tissue.teaching.labelled import LabelledCells

_PROTOTYPES, _MOST_COMPARED = 96, 300
_SHRINKAGE = 1.0
_USUAL_GAP = 7.0
"""The usual distance from a cell to the nearest in another example of its class, in levels.

The deviations of the features are fixed when they are made, so this holds for any weights.
"""
_GAP_LIMITS = 0.5, 2.0
_REACH, _LONE_REACH = 1.9, 1.6
"""In gaps. A model's only class keeps closer: nothing else stands between it and new tissue.

A tenth more gains about 0.015 of Dice on other patients, and names far more untaught tissue.
"""


class Extent(NamedTuple):
    """The part of the space of descriptions that the examples speak for."""

    whitening: Floats
    """(width, directions). It shrinks the directions in which a class varies."""
    prototypes: Floats
    """Typical cells of the classes, whitened."""
    reaches: Floats
    """(prototypes,): tissue beyond the reach of every prototype is unknown."""

    def novelty(self, rows: Floats) -> Floats:
        """The distance to the nearest prototype, where 1 is the end of its reach."""
        distances = squared_distances(rows @ self.whitening, self.prototypes)
        distances /= self.reaches**2
        return np.asarray(np.sqrt(distances.min(axis=1)))


def fit_extent(cells: LabelledCells, lone: bool = False) -> Extent:
    """The extent of all the classes in `cells`. One reaches further as its examples differ."""
    weights = _channel_weights(cells.rows.shape[1])
    used = weights > 0
    within = replace(cells, rows=cells.rows[:, used] * weights[used]).class_statistics()[1]
    variances, axes = np.linalg.eigh(within)
    whitening = np.zeros((len(weights), len(axes)), np.float32)
    shrunk = 1 + variances / (_SHRINKAGE * variances.mean())
    whitening[used] = weights[used, None] * axes / np.sqrt(shrunk)
    whitened, present = replace(cells, rows=cells.rows @ whitening), np.unique(cells.labels)
    prototypes, reaches = [], []
    for own in (whitened[cells.labels == label] for label in present):
        prototypes.append(centres(own.rows, max(_PROTOTYPES // len(present), 8)))
        # A few examples give a rough gap, so it is drawn halfway to the usual one.
        gap = _USUAL_GAP * np.clip(_gap(own) / _USUAL_GAP, *_GAP_LIMITS) ** 0.5
        reaches += [gap * (_LONE_REACH if lone else _REACH)] * len(prototypes[-1])
    return Extent(whitening, np.concatenate(prototypes), np.array(reaches, np.float32))


def _gap(cells: LabelledCells) -> float:
    """The median distance from a cell to the nearest in another example."""
    some = cells[np.arange(0, len(cells.rows), len(cells.rows) // _MOST_COMPARED + 1)]
    apart = squared_distances(some.rows, some.rows)
    apart[some.examples[:, None] == some.examples] = np.inf
    nearest = np.sqrt(apart.min(axis=1))
    return float(np.median(nearest)) if np.isfinite(nearest).all() else _USUAL_GAP


def _channel_weights(width: int) -> Floats:
    """The surroundings do not count, or every border between two classes would be new tissue.

    Colour counts for little, since it varies by laboratory.
    """
    own = np.ones(CURRENT_FEATURES.width, np.float32)
    own[CURRENT_FEATURES.general], own[CURRENT_FEATURES.colour] = 0.5, 0.3
    weights = np.zeros(width, np.float32)
    weights[OWN], weights[KINDS], weights[KINDS.stop :] = own, 1, 0.3
    return weights
