"""The cells that a taught model is fitted to."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.teaching.cells import Floats

Indices = NDArray[np.intp]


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

    def balanced_weights(self) -> Floats:
        """Weights by which each class counts the same, however much of it was drawn."""
        totals = np.bincount(self.labels, self.weights)
        each = totals.sum() / np.count_nonzero(totals)
        return np.asarray(self.weights * each / totals[self.labels], np.float32)

    def class_statistics(self) -> tuple[Floats, NDArray[np.float64]]:
        """The mean of each class that has cells, and the covariance about those means."""
        share = self.balanced_weights() / self.weights.sum()
        present, labels = np.unique(self.labels, return_inverse=True)
        members = (np.arange(len(present))[:, None] == labels) * share
        means = members @ self.rows / members.sum(axis=1, keepdims=True)
        residuals = self.rows - means[labels]
        within = (residuals.T * share @ residuals).astype(np.float64)
        return means, within + 1e-2 * np.eye(len(within))
