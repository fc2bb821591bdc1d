"""From the network's maps to points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import expit, logit, softmax

from pathrag.nuclei.model_file import STRIDE
from pathrag.nuclei.table import CLASSES, Floats

MIN_SPACING_PX = 6.0


class Peaks(NamedTuple):
    """The centres of one image."""

    xy_px: Floats
    """Continuous positions: the middle of the first pixel is (0.5, 0.5)."""
    confidence: Floats
    probabilities: Floats
    measures: Floats
    """(N, any) what was measured at each centre on the device."""


def find_peaks(maps: Floats, threshold: float) -> Peaks:
    """Return the centres in one image's maps (channels, H, W)."""
    heat = np.pad(maps[0], 1, constant_values=-np.inf)
    rows, columns = np.nonzero(maps[0] > logit(threshold))
    steps = np.arange(3)
    around = heat[rows + steps[:, None, None], columns + steps[:, None]]
    is_peak = (around[1, 1] >= around).all(axis=(0, 1))
    rows, columns = rows[is_peak], columns[is_peak]
    values = maps[:, rows, columns].T
    return peaks_at(np.column_stack([columns, rows]), values, values[:, :0])


def class_probabilities(values: Floats) -> Floats:
    """The probability of each of `CLASSES`, from the maps' values (N, channels).

    What they lack of 1 is the probability of another kind of cell, such as a neutrophil.
    """
    return np.asarray(softmax(values[:, 3:], axis=1)[:, : len(CLASSES)])


def peaks_at(cells: NDArray[np.intp], values: Floats, measures: Floats) -> Peaks:
    """The centres that maxima stand for, from their columns and rows and the maps' values there."""
    xy = (cells.astype(np.float32) + 0.5 + values[:, 1:3].clip(-1, 1)) * STRIDE
    strength = values[:, 0]
    # Equal neighbours are both maxima, and offsets can bring two peaks together.
    first, second = KDTree(xy).query_pairs(MIN_SPACING_PX, output_type="ndarray").T
    keep = np.ones(len(xy), bool)
    keep[np.where(strength[first] < strength[second], first, second)] = False
    return Peaks(xy[keep], expit(strength[keep]), class_probabilities(values[keep]), measures[keep])
