"""The tissue and the stained area of an immunostain, in 8 µm cells."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.immunostain.reading import DAB_STEP
from pathrag.tissue import FIRST_CLASS_LABEL
from plugin_server.index.immunostain import POINTS
from plugin_server.index.layer import CELLS
from plugin_server.slides.ground import Ground
from plugin_server.study.layers import AreaLayers

Cells = NDArray[np.uint8]


def tissue_labels(layers: AreaLayers, ground: Cells) -> Cells:
    """A map with one class. It is what is darker than the glass, with gaps of up to 32 µm."""
    seen = _share_of(layers, lambda points: points != 0) >= 0.25
    closed = scipy.ndimage.minimum_filter(scipy.ndimage.maximum_filter(seen, 5), 5)
    return np.asarray(FIRST_CLASS_LABEL * (closed & (ground != Ground.ARTEFACT)), np.uint8)


def stained_shares(layers: AreaLayers, threshold: float, pigment: bool) -> NDArray[np.float32]:
    """The share of each cell of the area's map whose DAB, or else pigment, reaches `threshold`."""
    least = 1 + round(threshold / DAB_STEP)
    return _share_of(layers, lambda points: (-points if pigment else points) >= least)


def _share_of(
    layers: AreaLayers, counts: Callable[[NDArray[np.int16]], NDArray[np.bool_]]
) -> NDArray[np.float32]:
    (rows, columns), side = layers.span, POINTS // CELLS
    whole = np.zeros((len(rows), CELLS, len(columns), CELLS), np.float32)
    for tile, points in layers.use.stream(layers.use.index.dab, layers.tiles):
        shares = counts(points).reshape(CELLS, side, CELLS, side).mean(axis=(1, 3))
        whole[tile.row - rows[0], :, tile.column - columns[0]] = shares
    return whole.reshape(len(rows) * CELLS, -1)
