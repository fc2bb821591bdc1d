"""The arithmetic of a cell model.

It works in two steps. The network's three classes, here called families, are corrected near the
examples. Each added class then takes a share of its family, or of all nuclei if it has none.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.nuclei.table import CLASSES, Floats
from pathrag.nuclei.teaching.description import log_prior

FAMILIES = len(CLASSES)
NO_FAMILY = -1
_BLOCK = 2048
_DECAY = 0.5
"""The likeness of two nuclei is e to the minus this times their squared distance."""

Mask = NDArray[np.bool_]
Labels = NDArray[np.intp]


class Types(NamedTuple):
    """What a cell model says of some nuclei."""

    probabilities: Floats
    """(N, classes): the families, and then the added classes."""
    familiar: Mask
    """Whether each is like the examples of its most probable class."""
    strange: Mask
    """Whether each may be of an added class, but is too unlike what was shown to tell."""


@dataclass(frozen=True, eq=False)
class CellClassifier:
    """Kernel logistic regression on some `landmarks`, with the network's logits as its offset."""

    centre: Floats
    scale: Floats
    landmarks: Floats
    """(M, width) described nuclei: examples, and others of the same slides."""
    labels: Labels
    """(M,) the class of each landmark, or -1 for one that is no example."""
    weights: Floats
    """(M, classes)."""
    biases: Floats
    families: Labels
    """Of each added class."""
    familiar_within: Floats
    """(classes,) squared distances from the nearest example."""
    strange_beyond: Floats
    """(families,) squared distances from the nearest landmark."""

    def types(self, rows: Floats) -> Types:
        """For described nuclei."""
        blocks = [self._types(rows[at : at + _BLOCK]) for at in range(0, len(rows) or 1, _BLOCK)]
        return Types(*map(np.concatenate, zip(*blocks, strict=True)))

    def placed(self, rows: Floats) -> Floats:
        """Described nuclei in the space where distances are taken."""
        return (rows - self.centre) * self.scale

    def _types(self, rows: Floats) -> Types:
        distances = squared_distances(self.placed(rows), self.placed(self.landmarks))
        logits = likeness(distances) @ self.weights + self.biases
        of_family = scipy.special.softmax(log_prior(rows) + logits[:, :FAMILIES], axis=1)
        probabilities = shared_out(of_family, logits[:, FAMILIES:], self.families)
        best, familiar = probabilities.argmax(axis=1), np.zeros(len(rows), bool)
        for label in np.unique(self.labels[self.labels >= 0]):
            nearest = distances[best == label][:, self.labels == label].min(axis=1)
            familiar[best == label] = nearest <= self.familiar_within[label]
        far = distances.min(axis=1) > self.strange_beyond[of_family.argmax(axis=1)]
        return Types(probabilities, familiar, (far | (best >= FAMILIES)) & ~familiar)


def shared_out(of_family: Floats, logits: Floats, families: Labels) -> Floats:
    """The probabilities of all classes, from the families' and the logits of the added classes."""
    probabilities = np.hstack([of_family, np.zeros_like(logits)]).astype(np.float32)
    for family in sorted(set(families.tolist()), reverse=True):  # no family comes last
        own = np.flatnonzero(families == family)
        shares = scipy.special.softmax(np.pad(logits[:, own], [(0, 0), (1, 0)]), axis=1)
        whole = 1 if family == NO_FAMILY else of_family[:, [family]]
        probabilities[:, slice(None) if family == NO_FAMILY else [family]] *= shares[:, :1]
        probabilities[:, FAMILIES + own] = whole * shares[:, 1:]
    return probabilities


def squared_distances(points: Floats, others: Floats) -> Floats:
    """(points, others)."""
    distances: Floats = points @ (-2 * others.T)
    distances += np.square(points).sum(axis=1)[:, None]
    distances += np.square(others).sum(axis=1)
    return distances


def likeness(distances: Floats) -> Floats:
    """The kernel, from squared distances."""
    return np.asarray(np.exp(np.maximum(-_DECAY * distances, -30)))
