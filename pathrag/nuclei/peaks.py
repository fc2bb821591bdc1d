"""From the network's maps to points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import expit, logit, softmax
from torch import Tensor
from torch.nn import functional

from pathrag.nuclei.network import STRIDE
from pathrag.nuclei.table import Floats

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
    """Return the centres in one image's (6, H, W) maps."""
    heat = np.pad(maps[0], 1, constant_values=-np.inf)
    rows, columns = np.nonzero(maps[0] > logit(threshold))
    steps = np.arange(3)
    around = heat[rows + steps[:, None, None], columns + steps[:, None]]
    is_peak = (around[1, 1] >= around).all(axis=(0, 1))
    rows, columns = rows[is_peak], columns[is_peak]
    return _placed(np.column_stack([columns, rows]), maps[:, rows, columns].T)


def find_peaks_on_device(
    maps: Tensor, threshold: float, measure: Callable[[Tensor, Tensor], Tensor] | None = None
) -> list[Peaks]:
    """The same for a batch (N, 6, H, W). Only the peaks leave the device.

    `measure` takes each peak's image number and position (px), and returns a row of numbers.
    """
    heat = maps[:, 0]
    is_peak = (heat == functional.max_pool2d(heat, 3, 1, 1)) & (heat > logit(threshold))
    places = is_peak.nonzero()
    found = maps[places[:, 0], :, places[:, 1], places[:, 2]]
    if measure:
        xy_px = (places[:, 1:].flip(1) + 0.5 + found[:, 1:3].clamp(-1, 1)) * STRIDE
        found = torch.cat([found, measure(places[:, 0], xy_px)], dim=1)
    values, (images, rows, columns) = found.cpu().numpy(), places.cpu().numpy().T
    cells = np.column_stack([columns, rows])
    return [_placed(cells[images == n], values[images == n]) for n in range(len(maps))]


def _placed(cells: NDArray[np.intp], values: Floats) -> Peaks:
    xy = (cells.astype(np.float32) + 0.5 + values[:, 1:3].clip(-1, 1)) * STRIDE
    strength = values[:, 0]
    # Equal neighbours are both maxima, and offsets can bring two peaks together.
    first, second = KDTree(xy).query_pairs(MIN_SPACING_PX, output_type="ndarray").T
    keep = np.ones(len(xy), bool)
    keep[np.where(strength[first] < strength[second], first, second)] = False
    return Peaks(
        xy[keep], expit(strength[keep]), softmax(values[keep, 3:6], axis=1), values[keep, 6:]
    )
