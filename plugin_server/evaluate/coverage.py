"""Whether a user's own nuclei were detected all over the tissue that a density is taken on."""

import numpy as np
import scipy
import shapely

from plugin_server.core.geometry import Points
from plugin_server.core.raster import CellMap
from plugin_server.evaluate.distances import Mask

MOST_UNCOVERED = 0.2
"""Of the tissue under a density, which then reads at most a fifth too low."""
_LEAST_REACH_UM, _REACH_IN_SPACINGS, _GAP_IN_REACHES = 50.0, 3, 10
_SAMPLES = 2000


class Coverage:
    """The convex hull of some nuclei, without the wide gaps in it.

    A file may hold only a rare type of cell, so both allow for how far apart its nuclei lie.
    """

    def __init__(self, xy_um: Points) -> None:
        self._tree = scipy.spatial.KDTree(xy_um, balanced_tree=False)
        self._hull: shapely.Geometry | None = None
        if len(xy_um) > 1:
            spacings_um = self._tree.query(xy_um[:: len(xy_um) // _SAMPLES + 1], [2])[0]
            self._reach_um = max(
                _LEAST_REACH_UM, _REACH_IN_SPACINGS * float(np.median(spacings_um))
            )
            self._hull = shapely.LineString(xy_um).convex_hull.buffer(self._reach_um)

    def uncovered_share(self, grid: CellMap, mask: Mask) -> float:
        """Of the cells of `grid` that `mask` marks. One nucleus says nothing of that."""
        cells = np.flatnonzero(mask)
        if self._hull is None or not len(cells):
            return 0
        rows, columns = np.unravel_index(cells[:: len(cells) // _SAMPLES + 1], mask.shape)
        xy_um = (np.column_stack([columns, rows]) + 0.5) * grid.cell_um + grid.origin_um
        is_near = self._tree.query(xy_um)[0] <= _GAP_IN_REACHES * self._reach_um
        return 1 - float(np.mean(is_near & shapely.contains_xy(self._hull, xy_um)))
