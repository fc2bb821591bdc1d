"""A nucleus as the row of numbers that a cell model reads."""

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.model_file import FEATURE_WIDTH
from pathrag.nuclei.table import CLASSES, LOOKS_WIDTH, Floats, Nuclei

TISSUE_WIDTH = 64
_LEAST_PROBABILITY = 0.005
"""Added to the network's probabilities, so that examples can overrule it however sure it is."""
_PARTS = {
    "log probabilities": (len(CLASSES), 0.0, 1.0),
    "network features": (FEATURE_WIDTH, 1.0, 2.0),
    "colours": (LOOKS_WIDTH - FEATURE_WIDTH, 1.5, 6.0),
    "shape": (4, 1.0, 0.1),
    "tissue features": (TISSUE_WIDTH, 2.0, 0.7),
}
"""The width of each part of a row, its weight in distances, and its least standard deviation."""
WIDTH = sum(width for width, *_ in _PARTS.values())


def describe(nuclei: Nuclei, tissue_features: NDArray[np.uint8]) -> Floats:
    """(N, `WIDTH`) for nuclei with `looks`, and the tissue features (N, 64) under each."""
    assert nuclei.looks is not None
    prior = np.log(nuclei.probabilities + _LEAST_PROBABILITY)
    size = np.log(np.maximum([nuclei.area_um2, nuclei.elongation], 1))
    parts = prior, nuclei.looks, *size, nuclei.darkness, nuclei.confidence, tissue_features
    return np.column_stack(parts).astype(np.float32, copy=False)


def log_prior(rows: Floats) -> Floats:
    """What the network says of each of its classes."""
    return rows[:, : len(CLASSES)]


def scaling(rows: Floats) -> Floats:
    """Factors (`WIDTH`,) that put two typical `rows` a squared distance of about 2 apart."""
    widths, weights, least = np.array(list(_PARTS.values())).T
    counts = widths.astype(int)
    spread = np.hypot(rows.std(axis=0), least.repeat(counts))
    return np.asarray(np.sqrt(weights / weights.sum() / widths).repeat(counts) / spread, np.float32)
