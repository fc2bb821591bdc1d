"""From an image in which each nucleus has its own number to centres and contours."""

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.contours import Floats, directions, shapes

_STEP_PX = 0.5
_REACH_PX = 51
"""Of the longest ray. At 0.5 µm/px, an index holds no longer one."""


def contours_of_labels(labels: NDArray[np.integer]) -> tuple[Floats, Floats]:
    """The centroids (N, 2) and rays (N, `RAYS`) in px, in the order of the labels. 0 is background.

    A ray ends where it last leaves its nucleus, and the rays are scaled to the nucleus's own area.
    """
    rows, columns = np.nonzero(labels)
    numbers, owner, area = np.unique(labels[rows, columns], return_inverse=True, return_counts=True)
    xy = np.column_stack([np.bincount(owner, at + 0.5) / area for at in (columns, rows)])
    height, width = labels.shape
    radii = np.full((len(numbers), len(directions())), _STEP_PX / 2, np.float32)
    for distance in np.arange(_STEP_PX, _REACH_PX, _STEP_PX):
        x, y = np.floor(xy[:, None] + distance * directions()).astype(np.intp).transpose(2, 0, 1)
        within = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        hit = within & (labels[y * within, x * within] == numbers[:, None])
        radii[hit] = distance + _STEP_PX / 2
    radii *= np.sqrt(area / shapes(radii)[0])[:, None]
    return xy.astype(np.float32), radii
