"""Which nuclei make up the regions of a query, and the groups that they form on the map's grid."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pathrag.nuclei.table import Floats
from plugin_server.core.classes import Role
from plugin_server.core.geometry import Points
from plugin_server.core.raster import CellMap
from plugin_server.evaluate.masks import disc_sums
from plugin_server.evaluate.parts import Parts
from plugin_server.evaluate.selector import Selector
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.query import nodes as q
from plugin_server.query.definitions import SMALLEST_UM2

LEAST_SCORE = 0.3
_FEWEST = 4
_HALF_SCORE_AT = 3
"""The number of members at which a region's score is half of its mean fit."""
_JOINING_UM = 20.0
"""Nuclei whose discs of this radius touch are outlined together."""
_NUCLEUS_UM = 9.0


@dataclass(frozen=True)
class Grouping:
    """How a query's nuclei form regions.

    Nuclei that are sought in a place, by their grade or as scattered ones, each count by
    themselves. Any others form regions only where they prevail.
    """

    node: q.Nuclei

    @property
    def each(self) -> bool:
        """Whether every chosen nucleus lies in a region, even if it is the only one there."""
        node = self.node
        placed = any(not isinstance(zone, q.Half) for zone in q.conjuncts(node.inside))
        # Sparse stroma is still stroma, not the odd stromal nucleus in something else.
        scattered = q.Trait.SPARSE in node.where and node.role is not Role.STROMA
        limited = any(isinstance(each, q.Limit) for each in node.where)
        return (
            placed
            or scattered
            or limited
            or bool(node.grade and not node.where)
            or q.Trait.SINGLE in node.where
        )

    @property
    def among_others(self) -> bool:
        """Whether nuclei of other classes may lie in a region without counting against it."""
        return self.each or q.Trait.LINEAR in self.node.where

    @property
    def fewest(self) -> int:
        """The fewest members that make a region."""
        return 1 if self.each else 2 if self.among_others else _FEWEST

    def fit(self, selector: Selector, graph: NeighbourGraph) -> Floats:
        """For each nucleus of a band. From 0.5 up, it is a member."""
        kind = selector.probability(graph.nuclei, self.node)
        if self.among_others:
            return np.asarray(np.maximum(kind, 0.5) * selector.chosen_in(graph, self.node))
        fit = selector.fit(graph, self.node, kind, prevailing=True)
        return np.asarray(fit * selector.narrowed(fit > 0, graph.nuclei.xy_um, self.node.inside))

    def score(self, mean_fit: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The scores of regions, which rise with their fit and with their size."""
        return np.asarray(mean_fit * members / (members + (0.5 if self.each else _HALF_SCORE_AT)))


def groups_of(selector: Selector, node: q.Nuclei) -> tuple[Parts, np.ndarray]:
    """The groups of some nuclei, and how many members each has."""
    grouping, grid, xy_um = Grouping(node), selector.map, selector.census.xy_um
    fits = [grouping.fit(selector, it)[own] for it, own in selector.bands() if len(it.nuclei)]
    fit = np.concatenate([np.empty(0, np.float32), *fits])
    members = fit >= 0.5
    others_um = None if grouping.among_others else xy_um[~members]
    parts = Parts.of(grid, _mask_around(grid, xy_um[members], others_um))
    counts = parts.sum_at(xy_um[members])
    scores = grouping.score(parts.sum_at(xy_um[members], fit[members]) / counts.clip(1), counts)
    good = (counts >= grouping.fewest) & (scores >= LEAST_SCORE)
    return replace(parts, scores=scores).keeping(good), counts


def _mask_around(grid: CellMap, xy_um: Points, others_um: Points | None) -> Mask:
    """The cells of some nuclei, with the gaps between them where `others_um` do not prevail."""
    own, others = np.zeros((2, *grid.labels.shape), np.int16)
    np.add.at(own, grid.cells_of(xy_um), 1)
    near = disc_sums(own, _JOINING_UM, grid.cell_um)
    beyond = (near == 0).astype(np.int16)
    if others_um is None:
        between = disc_sums(beyond, _JOINING_UM, grid.cell_um) == 0
        return np.asarray(between | (disc_sums(own, _NUCLEUS_UM, grid.cell_um) > 0))
    mask = disc_sums(beyond, _JOINING_UM - _NUCLEUS_UM, grid.cell_um) == 0
    np.add.at(others, grid.cells_of(others_um), 1)
    mask = (mask & (near >= disc_sums(others, _JOINING_UM, grid.cell_um))) | (own > 0)
    holes, _ = scipy.ndimage.label(~mask)
    small = np.bincount(holes.ravel()) * grid.cell_mm2 * 1e6 < SMALLEST_UM2
    return np.asarray(mask | small[holes])
