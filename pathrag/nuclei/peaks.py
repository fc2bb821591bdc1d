"""From the network's maps to points."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, logit, softmax
from torch import Tensor

from pathrag.nuclei.network import STRIDE
from pathrag.nuclei.table import Floats

MIN_SPACING_PX = 6.0


class Peaks(NamedTuple):
    xy_px: Floats
    """Continuous positions: the middle of the first pixel is (0.5, 0.5)."""
    confidence: Floats
    probabilities: Floats


def find_peaks(maps: Tensor, threshold: float) -> Peaks:
    """Return the centres in one image's (6, H, W) maps. Only the peaks leave the device."""
    heat = maps[0]
    rows, columns = (heat > logit(threshold)).nonzero(as_tuple=True)
    steps = rows.new_tensor([-1, 0, 1])
    around = heat[
        (rows + steps[:, None, None]).clamp(0, len(heat) - 1),
        (columns + steps[:, None]).clamp(0, heat.shape[1] - 1),
    ]
    is_peak = (around[1, 1] >= around).flatten(0, 1).all(dim=0)
    rows, columns = rows[is_peak], columns[is_peak]
    values = maps[:, rows, columns].T.float().cpu().numpy()
    cells = np.column_stack([columns.cpu(), rows.cpu()]).astype(np.float32)
    xy, strength = (cells + 0.5 + values[:, 1:3].clip(-1, 1)) * STRIDE, values[:, 0]
    # Equal neighbours are both maxima, and offsets can bring two peaks together.
    first, second = KDTree(xy).query_pairs(MIN_SPACING_PX, output_type="ndarray").T
    keep = np.ones(len(xy), bool)
    keep[np.where(strength[first] < strength[second], first, second)] = False
    return Peaks(xy[keep], expit(strength[keep]), softmax(values[keep, 3:], axis=1))
