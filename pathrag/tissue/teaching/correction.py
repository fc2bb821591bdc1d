"""Correcting a shipped map with a few examples, and leaving the rest of it as it is.

An example changes only tissue that looks like it and that the map called what it called the
example. So a class that nobody drew over keeps all its tissue.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.constants import FIRST_CLASS_LABEL, GLASS_LABEL, REACH_CELLS
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.features import CURRENT_FEATURES, Features
from pathrag.tissue.teaching.cells import Flags, Floats

Labels = NDArray[np.uint8]

_LEAST_SHARE, _LEAST_CORE_SHARE = 0.25, 0.15
"""A label with less of an example, and less of its core, is taken for a slip of the brush."""


@dataclass(frozen=True)
class DrawnOver:
    """What the map says of the cells of one example."""

    labels: Labels
    core: Flags
    """The cells away from its rim. A wrong spot that is smaller than the brush lies there."""

    def __getitem__(self, cells: Flags | list[int]) -> "DrawnOver":
        return DrawnOver(self.labels[cells], self.core[cells])


@dataclass(frozen=True, eq=False)
class Correction:
    """The map that a taught model corrects. The model keeps a copy, and so outlives it."""

    base: EnsembleModel
    replaces: Floats
    """(taught classes, labels of the map): 1 where that class may take the place of that label."""

    def classes(self, taught: Sequence[str]) -> tuple[str, ...]:
        """Those of the map, and then the taught ones that it lacks."""
        return tuple(dict.fromkeys([*self.base.classes, *taught]))

    def applied(
        self, taught: Sequence[str], said: tuple[Labels, Floats], mapped: tuple[Labels, Floats]
    ) -> tuple[Labels, Floats]:
        """The labels and scores of the map, with what the `taught` classes take of it."""
        names = self.classes(taught)
        label_of = np.array([FIRST_CLASS_LABEL + names.index(name) for name in taught], np.uint8)
        number = (said[0].astype(np.intp) - FIRST_CLASS_LABEL).clip(0)
        taken = (said[0] >= FIRST_CLASS_LABEL) & (self.replaces[number, mapped[0]] > 0)
        taken &= label_of[number] != mapped[0]
        return np.where(taken, label_of[number], mapped[0]), np.where(taken, said[1], mapped[1])


def mapped_by(base: EnsembleModel, features: Features, rows: slice) -> tuple[Labels, Floats]:
    """What the map says of some rows of `CellPlanes.features`. Where none was seen is glass."""
    first = max(rows.start - REACH_CELLS, 0)
    near = features[first : rows.stop + REACH_CELLS]
    labels, scores = base.classify(
        np.where(near.any(axis=2, keepdims=True), near, CURRENT_FEATURES.glass)
    )
    kept = slice(rows.start - first, rows.stop - first)
    return labels[kept], scores[kept]


def correction_of(
    base: EnsembleModel, examples: Sequence[tuple[int, DrawnOver]], on_glass: Sequence[bool]
) -> Correction:
    """`examples` are each the number of a taught class, and what lies under its example."""
    replaces = np.zeros((len(on_glass), FIRST_CLASS_LABEL + len(base.classes)), np.float32)
    for number, under in examples:
        for part, least in (under, _LEAST_SHARE), (under[under.core], _LEAST_CORE_SHARE):
            counts = np.bincount(part.labels, minlength=replaces.shape[1])
            replaces[number, counts > least * len(part.labels)] = 1
    replaces[:, GLASS_LABEL] *= on_glass
    return Correction(base, replaces)
