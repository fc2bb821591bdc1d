"""What the nuclei index says about a query: where PKNet should look, and what is in its boxes."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pathrag.nuclei import Nuclei
from plugin_server.core.area import Area
from plugin_server.core.classes import Role, class_named
from plugin_server.core.geometry import BoxPx, BoxUm, Points
from plugin_server.evaluate.traits import trait_fit
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.index.layer import CELLS
from plugin_server.operations.find.figures import measurements
from plugin_server.query.definitions import CELL_ROLES
from plugin_server.slides.ground import Ground
from plugin_server.study.study import Study

_SHORTLIST_FIT = 0.35
"""Well under the 0.5 at which `cells` would draw a box: the network has the last word."""
_FULL_SUPPORT = 0.5
_HALF_SURE_AT = 2
_GROUND_CELL_UM = 8.0


class IndexEvidence:
    """Only the `roles` of a query's subjects are used. The rest is for the network to judge."""

    def __init__(self, study: Study, roles: Collection[Role | None] = ()) -> None:
        self._study, self._size = study, study.slide.pixel_size
        self._nuclei = study.nuclei_of_tiles()
        self._graph = NeighbourGraph(self._nuclei)
        self.names_cells = bool(roles) and all(role in CELL_ROLES for role in roles)
        self._fit = np.zeros(len(self._nuclei), np.float32)
        if self.names_cells and len(self._nuclei):
            named = [class_named(name).role in roles for name in self._nuclei.names]
            kind = self._nuclei.probability_of(named)
            role = next(iter(roles)) if len(roles) == 1 else None
            self._fit = trait_fit(self._graph, kind, role, (), kind >= 0.5, prevailing=True)
        self._tissue: KDTree | None = None

    def places(self, area: Area, all_tissue: bool) -> Points:
        """Points of the area, in QuPath's pixels, that are worth showing to the network."""
        if self.names_cells and not all_tissue:
            points = self._size.points_px(self._nuclei.xy_um[self._fit >= _SHORTLIST_FIT])
        else:
            points = self._tissue_tree().data
        return points[area.holds(points)]

    def support(self, box: BoxPx) -> float:
        """From 0 to 1: how far the box holds the cells that were named, or else any tissue."""
        if self.names_cells:
            fit = self._fit[self._rows(box)]
            share = fit.sum() / (len(fit) + _HALF_SURE_AT)
        else:
            core = self._study.layers.grid.core(self._study.layers.tiles[0])
            cell_px2 = core.width * core.height / CELLS**2
            share = len(_within(self._tissue_tree(), box)) * cell_px2 / (box.width * box.height)
        return min(float(share) / _FULL_SUPPORT, 1.0)

    def on_tissue(self, points_px: Points) -> NDArray[np.bool_]:
        self._study.job.check()
        reach_px = _GROUND_CELL_UM / min(self._size.x_um, self._size.y_um)
        return np.asarray(
            self._tissue_tree().query(points_px, distance_upper_bound=reach_px)[0] < np.inf
        )

    def measured(self, box: BoxPx) -> dict[str, float]:
        inside: Nuclei = self._nuclei[self._rows(box)]
        return measurements(inside, self._size.box_um(box))

    def _rows(self, box: BoxPx) -> np.ndarray:
        return _within(self._graph.tree, self._size.box_um(box))

    def _tissue_tree(self) -> KDTree:
        if self._tissue is None:
            points = [np.empty((0, 2))]
            for tile, ground in self._study.layers.read(self._study.ground_layer).items():
                core = self._study.layers.grid.core(tile)
                cells = (np.argwhere(ground == Ground.TISSUE)[:, ::-1] + 0.5) / CELLS
                points.append(cells * [core.width, core.height] + [core.x, core.y])
            self._tissue = KDTree(np.concatenate(points), balanced_tree=False, compact_nodes=False)
        return self._tissue


def _within(tree: KDTree, box: BoxPx | BoxUm) -> np.ndarray:
    centre = box.x + box.width / 2, box.y + box.height / 2
    near = np.array(tree.query_ball_point(centre, max(box.width, box.height) / 2, p=np.inf), int)
    return near[box.holds(tree.data[near])]
