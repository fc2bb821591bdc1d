"""The cell graph of all that is searched, whichever tiles its nuclei came from."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Floats

NEIGHBOURS = 10
REACH_UM = 40.0
_CHUNK = 1 << 17


class CellGraph:
    """Joins each nucleus to itself (first) and its nearest others within `REACH_UM`."""

    def __init__(self, nuclei: Nuclei) -> None:
        self.nuclei = nuclei
        self.tree = KDTree(nuclei.xy_um, balanced_tree=False, compact_nodes=False)

    @cached_property
    def edges(self) -> tuple[NDArray[np.int32], Floats]:
        """Neighbours and their distances in µm. A missing one is the nucleus itself, at inf."""
        shape = len(self.nuclei), NEIGHBOURS + 1
        neighbours, distances = np.empty(shape, np.int32), np.empty(shape, np.float32)
        for start in range(0, len(self.nuclei), _CHUNK):
            rows = slice(start, start + _CHUNK)
            distances[rows], found = self.tree.query(
                self.nuclei.xy_um[rows], shape[1], distance_upper_bound=REACH_UM, workers=-1
            )
            neighbours[rows] = np.where(found < len(self.nuclei), found, found[:, :1])
        return neighbours, distances

    def smooth(self, values: Floats, among: Floats | None = None) -> Floats:
        """The mean of `values` around each nucleus, with neighbours weighted by `among`."""
        neighbours, distances = self.edges
        weights = np.isfinite(distances).astype(np.float32)
        if among is not None:
            weights *= among[neighbours] + 1e-6
        smoothed: Floats = np.einsum("ij,ij->i", weights, values[neighbours]) / weights.sum(axis=1)
        return smoothed

    def distance_to(self, chosen: NDArray[np.bool_], nth: int, limit_um: float) -> Floats:
        """From each nucleus to the `nth` nearest other that is `chosen`, at most `limit_um`."""
        tree = KDTree(self.nuclei.xy_um[chosen], balanced_tree=False, compact_nodes=False)
        both, _ = tree.query(
            self.nuclei.xy_um, [nth, nth + 1], distance_upper_bound=limit_um, workers=-1
        )
        distances: Floats = np.where(chosen, both[:, 1], both[:, 0]).astype(np.float32)
        return np.minimum(distances, np.float32(limit_um))
