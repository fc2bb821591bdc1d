"""The classifier of a taught model: kernel ridge regression, and a limit on what it will name."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.teaching_cells import Floats, novelty_weights

Indices = NDArray[np.intp]

_LANDMARKS, _PROTOTYPES = 160, 64
_RIDGE, _SHRINKAGE, _KERNEL_RATE, _LOCAL_SHARE = 0.3, 10.0, 0.3, 0.5
_SHARPNESS = 6.0
"""Turns the regression's outputs, which are near 0 or 1, into logits."""
_REACH_FACTOR = 1.35
_REACH_LIMITS, _LONE_REACH_LIMITS = (8.5, 10.0), (5.0, 8.5)
"""How far from its examples a class reaches, in the units of `novelty_weights`.

A model's only class keeps closer: on other slides, nothing else stands between it and new tissue.
"""


@dataclass(frozen=True)
class LabelledCells:
    """Descriptions of cells. A label is the number of a class, or one more for "none of them"."""

    rows: Floats
    labels: Indices
    examples: Indices
    """Which example each cell is from."""
    weights: Floats
    """These add up to about 1 for an example."""

    def __getitem__(self, chosen: NDArray[np.bool_] | Indices) -> Self:
        return type(self)(
            self.rows[chosen], self.labels[chosen], self.examples[chosen], self.weights[chosen]
        )

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


@dataclass(frozen=True, eq=False)
class TaughtHead:
    """Its fields are the arrays of a taught model's file."""

    metric: Floats
    """(width, width): distances are measured between descriptions times this."""
    landmarks: Floats
    coefficients: Floats
    """(landmarks + 1, classes + 1). The last row is an offset, and the last column is "none"."""
    prototypes: Floats
    """Typical cells of the classes, times `novelty_weights`."""
    reaches: Floats
    """(prototypes,): tissue beyond the reach of every prototype is unknown."""

    def chances(self, rows: Floats) -> Floats:
        """(cells, classes + 1) probabilities. The last is that of "none of the classes"."""
        outputs = self.outputs(rows)
        odds = np.exp((outputs - outputs.max(axis=1, keepdims=True)) * np.float32(_SHARPNESS))
        # This passes a half where the nearest prototype's reach ends.
        strange = np.clip(self.novelty(rows) * 5 - 4.5, 0, 1)
        chances = odds * ((1 - strange) / odds.sum(axis=1))[:, None]
        chances[:, -1] += strange
        return np.asarray(chances)

    def outputs(self, rows: Floats) -> Floats:
        """(cells, classes + 1) values that are near 1 for a cell's class, and near 0 otherwise."""
        kernel = _kernel(rows @ self.metric, self.landmarks)
        return np.asarray(kernel @ self.coefficients[:-1] + self.coefficients[-1])

    def novelty(self, rows: Floats) -> Floats:
        """The distance to the nearest prototype, where 1 is the end of its reach."""
        distances = squared_distances(rows * novelty_weights(rows.shape[1]), self.prototypes)
        distances /= self.reaches**2
        return np.asarray(np.sqrt(distances.min(axis=1)))


def fit_head(cells: LabelledCells, class_count: int) -> TaughtHead:
    """Each class weighs the same, however much of it was drawn. A class may have no cells."""
    present = np.unique(cells.labels)
    totals = np.bincount(cells.labels, cells.weights)
    weights = (cells.weights * totals.sum() / len(present) / totals[cells.labels]).astype("f4")
    metric = _metric(cells, weights)
    points = cells.rows @ metric
    landmarks = np.concatenate(
        [centres(points[cells.labels == n], max(_LANDMARKS // len(present), 8)) for n in present]
    )
    design = np.column_stack([_kernel(points, landmarks), np.ones(len(points))])
    penalty = np.pad(_kernel(landmarks, landmarks), (0, 1)) * _RIDGE + 1e-3 * np.eye(len(design.T))
    weighted, targets = design.T * weights, np.eye(class_count + 1)[cells.labels]
    coefficients = np.linalg.solve(weighted @ design + penalty, weighted @ targets)
    coefficients[-1, np.setdiff1d(range(class_count + 1), present)] = -10
    extents = [
        class_extent(cells[cells.labels == n], class_count, lone=class_count == 1)
        for n in present
        if n < class_count
    ]
    prototypes, reaches = map(np.concatenate, zip(*extents, strict=True))
    return TaughtHead(metric, landmarks, coefficients.astype(np.float32), prototypes, reaches)


def class_extent(
    cells: LabelledCells, class_count: int, lone: bool = False
) -> tuple[Floats, Floats]:
    """The prototypes of one class, and their reach, which grows as its examples differ."""
    points = cells.rows * novelty_weights(cells.rows.shape[1])
    prototypes = centres(points, max(_PROTOTYPES // class_count, 8))
    some = slice(None, None, len(points) // 300 + 1)
    apart = squared_distances(points[some], points[some])
    apart[cells.examples[some, None] == cells.examples[some]] = np.inf
    nearest = np.sqrt(apart.min(axis=1))
    usual = np.median(nearest) if np.isfinite(nearest).all() else 0
    reach = np.clip(usual * _REACH_FACTOR, *(_LONE_REACH_LIMITS if lone else _REACH_LIMITS))
    return prototypes, np.full(len(prototypes), reach, np.float32)


def centres(points: Floats, count: int) -> Floats:
    """Up to `count` k-means centres. They start evenly along `points`, in every example."""
    found = points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(np.intp)]
    for _ in range(2):
        nearest = squared_distances(points, found).argmin(axis=1)
        members = (np.unique(nearest)[:, None] == nearest).astype(np.float32)
        found = members @ points / members.sum(axis=1, keepdims=True)
    return found


def squared_distances(first: Floats, second: Floats) -> Floats:
    """(len(first), len(second))."""
    distances = first @ (-2 * second.T)
    distances += np.einsum("ij,ij->i", second, second)
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    return np.asarray(np.maximum(distances, 0, out=distances))


def _kernel(points: Floats, landmarks: Floats) -> Floats:
    """A wide Gaussian generalises, and a narrow one lets a correction hold."""
    wide = np.exp(-np.minimum(squared_distances(points, landmarks), 10))
    narrow = wide * wide
    narrow *= narrow
    narrow *= narrow
    narrow *= np.float32(_LOCAL_SHARE)
    narrow += wide
    return np.asarray(narrow)


def _metric(cells: LabelledCells, weights: Floats) -> Floats:
    """Stretches the channels that part the classes, and shrinks what varies within a class."""
    share = weights / weights.sum()
    present, labels = np.unique(cells.labels, return_inverse=True)
    members = (np.arange(len(present))[:, None] == labels) * share
    means = members @ cells.rows / members.sum(axis=1, keepdims=True)
    residuals = cells.rows - means[labels]
    within = (residuals.T * share @ residuals).astype(np.float64) + 1e-2 * np.eye(len(means.T))
    between = means.var(axis=0) + 1e-3
    relevance = (between / (within.diagonal() + within.diagonal().mean() / 2)) ** 0.3
    within *= np.outer(relevance, relevance)
    variances, axes = np.linalg.eigh(within)
    # The more examples there are, the more their covariance can be trusted.
    shrinkage = _SHRINKAGE * min(1, 20 / float(weights.sum()))
    metric = relevance[:, None] * axes / np.sqrt(variances + shrinkage * variances.mean())
    points = (cells.rows - share @ cells.rows) @ metric
    spread = max(float(share @ (points**2).sum(axis=1)), 1.0)
    return np.asarray(metric * (_KERNEL_RATE / spread) ** 0.5, np.float32)
