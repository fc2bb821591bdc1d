"""From the network's maps to points."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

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
    maps = maps.float()
    heat = maps[0].sigmoid()
    is_peak = (heat == functional.max_pool2d(heat[None], 3, 1, 1)[0]) & (heat > threshold)
    rows, columns = is_peak.nonzero(as_tuple=True)
    values = maps[:, rows, columns].T
    cells = torch.stack([columns, rows], dim=1) + 0.5 + values[:, 1:3].clamp(-1, 1)
    xy = (cells * STRIDE).cpu().numpy()
    confidence = heat[rows, columns].cpu().numpy()
    # Equal neighbours are both maxima, and offsets can bring two peaks together.
    first, second = KDTree(xy).query_pairs(MIN_SPACING_PX, output_type="ndarray").T
    keep = np.ones(len(xy), bool)
    keep[np.where(confidence[first] < confidence[second], first, second)] = False
    return Peaks(xy[keep], confidence[keep], values[:, 3:].softmax(dim=1).cpu().numpy()[keep])
