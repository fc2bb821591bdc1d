"""The cell graph of all that is searched, whichever tiles its nuclei came from."""

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Floats
from plugin_server.core.lazy import cached_property
from plugin_server.core.threads import slices, spread

Mask = NDArray[np.bool_]
NEIGHBOURS = 10
REACH_UM = 40.0


class NeighbourGraph:
    """Joins each nucleus to its nearest others within `REACH_UM`."""

    def __init__(self, nuclei: Nuclei, neighbours: NDArray[np.int32] | None = None) -> None:
        self.nuclei = nuclei
        if neighbours is not None:
            self.neighbours = neighbours

    @cached_property
    def tree(self) -> "scipy.spatial.KDTree":
        return _tree(self.nuclei.xy_um)

    @cached_property
    def neighbours(self) -> NDArray[np.int32]:
        """(`NEIGHBOURS`, N) rows of nuclei, nearest first. N, one past the last, means none."""
        found = np.empty((NEIGHBOURS, len(self.nuclei)), np.int32)
        ranks = range(2, NEIGHBOURS + 2)
        for part in slices(len(self.nuclei)):
            points = self.nuclei.xy_um[part]
            _, rows = self.tree.query(points, ranks, distance_upper_bound=REACH_UM, workers=-1)
            found[:, part] = rows.T
        return found

    def smooth(self, values: Floats, among: Floats | None = None) -> Floats:
        """The mean of `values` over each nucleus and its neighbours, weighted by `among`."""
        if among is None:
            return np.asarray(self._sum(values) / self._company, np.float32)
        weights = among + np.float32(1e-6)
        return self._sum(values * weights) / self._sum(weights)

    def distance_to(self, chosen: Mask, nth: int, limit_um: float, asked: Mask) -> Floats:
        """From each `asked` nucleus to the `nth` nearest other that is `chosen`.

        It is `limit_um` at most, and that for those not asked about.
        """
        xy, rows = self.nuclei.xy_um, np.flatnonzero(asked)
        distances = np.full(len(xy), limit_um, np.float32)
        # The graph already has the answer for most; the tree is many times slower.
        counted, is_chosen = np.zeros(len(rows), np.uint8), np.append(chosen, False)
        rank = np.zeros(len(rows), np.uint8)
        for others in self.neighbours:
            counted += is_chosen.take(others.take(rows))
            rank += counted < nth
        known, rest = rows[counted >= nth], rows[counted < nth]
        others = self.neighbours[rank[counted >= nth], known]
        distances[known] = np.hypot(*(xy[known] - xy[others]).T)
        if len(rest):
            both, _ = _tree(xy[chosen]).query(
                xy[rest], [nth, nth + 1], distance_upper_bound=limit_um, workers=-1
            )
            distances[rest] = np.where(chosen[rest], both[:, 1], both[:, 0])
        return np.minimum(distances, np.float32(limit_um))

    def with_neighbours(self, chosen: Mask) -> Mask:
        """Those that `smooth` reads for the `chosen`."""
        wider = np.append(chosen, False)
        wider[self.neighbours.take(np.flatnonzero(chosen), axis=1)] = True
        return wider[:-1]

    @cached_property
    def _company(self) -> NDArray[np.uint8]:
        """How many each nucleus and its neighbours are."""
        return np.asarray(1 + (self.neighbours < len(self.nuclei)).sum(axis=0, dtype=np.uint8))

    def _sum(self, values: Floats) -> Floats:
        total = values.astype(np.float32)
        padded = np.append(total, np.float32(0))

        def add(part: slice) -> None:
            for rows in self.neighbours[:, part]:
                total[part] += padded.take(rows)

        spread(add, slices(len(total)))
        return total


def _tree(points: Floats) -> "scipy.spatial.KDTree":
    return scipy.spatial.KDTree(points, balanced_tree=False, compact_nodes=False)
