"""The outlines of a mask. Those of a large one stay in memory for the next request."""

import hashlib

import numpy as np
import shapely
from numpy.typing import NDArray

from pathrag.tissue.outlines import trace_mask
from plugin_server.evaluate.distances import Mask
from plugin_server.index.snapshots import recent

WORTH_REMEMBERING_CELLS = 1 << 19


def polygons_around(mask: Mask) -> NDArray[np.object_]:
    """What `trace_mask` gives. Many questions on one slide draw the same stroma or tumour."""
    if mask.size < WORTH_REMEMBERING_CELLS or not mask.any():
        return np.array(trace_mask(mask), object)
    key = "outlines", mask.shape, hashlib.sha256(np.packbits(mask).tobytes()).digest()
    if held := recent.get(key):
        offsets = held["rings"], held["polygons"]
        polygon = shapely.GeometryType.POLYGON
        return np.asarray(shapely.from_ragged_array(polygon, held["points"], offsets))
    traced = np.array(trace_mask(mask), object)
    _, points, (rings, polygons) = shapely.to_ragged_array(traced)
    recent.put(key, {"points": points, "rings": rings, "polygons": polygons})
    return traced
