"""Kernel ridge regression from the description of a cell to its class."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pathrag.tissue.teaching.cells import Flags, Floats
from pathrag.tissue.teaching.distances import centres, squared_distances
from pathrag.tissue.teaching.labelled import LabelledCells

RANK = 64
"""The directions of a description in which distances are measured."""
_LANDMARKS = 160
_RIDGE, _SHRINKAGE, _KERNEL_RATE, _LOCAL_SHARE = 0.3, 30.0, 0.3, 0.5


class Regression(NamedTuple):
    """The arrays of one regression."""

    metric: Floats
    """(width, `RANK`): distances are measured between descriptions times this."""
    landmarks: Floats
    coefficients: Floats
    """(landmarks + 1, classes + 1). The last row is an offset, and the last column is "none"."""

    def outputs(self, rows: Floats) -> Floats:
        """(cells, classes + 1) values that are near 1 for a cell's class, and near 0 otherwise."""
        kernel = _kernel(rows @ self.metric, self.landmarks)
        return np.asarray(kernel @ self.coefficients[:-1] + self.coefficients[-1])


def fit_regression(cells: LabelledCells, class_count: int, channels: Flags) -> Regression:
    """A regression on some `channels`. Its shapes depend only on the number of cells of a class."""
    present, weights = np.unique(cells.labels), cells.balanced_weights()
    metric = np.zeros((len(channels), RANK), np.float32)
    metric[channels] = _metric(replace(cells, rows=cells.rows[:, channels]))
    points = cells.rows @ metric
    landmarks = np.concatenate(
        [_landmarks(points[cells.labels == n], max(_LANDMARKS // len(present), 8)) for n in present]
    )
    design = np.column_stack([_kernel(points, landmarks), np.ones(len(points))])
    penalty = np.pad(_kernel(landmarks, landmarks), (0, 1)) * _RIDGE + 1e-3 * np.eye(len(design.T))
    weighted, targets = design.T * weights, np.eye(class_count + 1)[cells.labels]
    coefficients = np.linalg.solve(weighted @ design + penalty, weighted @ targets)
    coefficients[-1, np.setdiff1d(range(class_count + 1), present)] = -10
    return Regression(metric, landmarks, coefficients.astype(np.float32))


def _landmarks(points: Floats, count: int) -> Floats:
    """Clusters that came out empty are made up for with repeats."""
    return np.resize(centres(points, count), (min(count, len(points)), RANK))


def _kernel(points: Floats, landmarks: Floats) -> Floats:
    """A wide Gaussian generalises, and a narrow one lets a correction hold."""
    wide = np.exp(-np.minimum(squared_distances(points, landmarks), 10))
    narrow = wide * wide
    narrow *= narrow
    narrow *= narrow
    narrow *= np.float32(_LOCAL_SHARE)
    narrow += wide
    return np.asarray(narrow)


def _metric(cells: LabelledCells) -> Floats:
    """Stretches the channels that part the classes, and shrinks what varies within a class."""
    means, within = cells.class_statistics()
    between = means.var(axis=0) + 1e-3
    relevance = (between / (within.diagonal() + within.diagonal().mean() / 2)) ** 0.3
    within *= np.outer(relevance, relevance)
    variances, axes = np.linalg.eigh(within)
    # The more examples there are, the more their covariance can be trusted.
    shrinkage = _SHRINKAGE * min(1, 20 / float(cells.weights.sum()))
    scales = 1 / np.sqrt(variances + shrinkage * variances.mean())
    metric = relevance[:, None] * axes * scales
    apart = (means - means.mean(axis=0)) @ metric
    total = apart.T @ apart / len(apart) + np.diag(variances * scales**2)
    strongest = np.linalg.eigh(total)[1][:, -RANK:]
    spread = max(float(total.trace()), 1e-3)
    return np.asarray(metric @ strongest * (_KERNEL_RATE / spread) ** 0.5, np.float32)
