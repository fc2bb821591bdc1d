"""The evaluator: zones and nuclei, and the structures that are made of them."""

from dataclasses import replace

import numpy as np

from plugin_server.evaluate.distances import Mask
from plugin_server.evaluate.groups import groups_of
from plugin_server.evaluate.parts import Parts
from plugin_server.evaluate.selector import Selector
from plugin_server.evaluate.source import Source
from plugin_server.query import nodes as q
from plugin_server.query.definitions import CELL_ROLES, NUCLEI, SMALLEST_UM2, TISSUE

_HALF_SCORE_AT_UM2 = 1000.0
"""The area at which a structure's score is half of the model's confidence in it."""


class Evaluator(Selector):
    """All that `find`, `ask` and `measure` select, they select through this."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._structures: dict[q.Structures, Parts] = {}

    def structures(self, node: q.Structures) -> Parts:
        """The structures that fit `node`. Each is judged whole, even where it leaves the area."""
        if node not in self._structures:
            parts = self._sized(node)
            for zone in q.conjuncts(node.inside):
                parts = parts.keeping(self._placed(parts, zone))
            if node.largest:
                cells = parts.cells_in(self.area_mask) * parts.kept
                ranks = np.argsort(np.argsort(-cells, kind="stable"))
                parts = parts.keeping((ranks < node.largest) & (cells > 0))
            self._structures[node] = parts
        return self._structures[node]

    def _sized(self, node: q.Structures) -> Parts:
        if isinstance(node.of, q.Nuclei):
            parts, counts = groups_of(self, node.of)
        else:
            parts = self._parts_of(node.of)
            parts = parts.keeping(node.is_sized | (parts.areas_um2 >= SMALLEST_UM2))
            own = q.conjuncts(node.of)[0]
            role = self.vocabulary.role_of(own) if isinstance(own, q.Tissue) else None
            cells = q.Nuclei(role) if role in CELL_ROLES else NUCLEI
            counts = (
                parts.sum_at(self.census.xy_um[self.chosen(cells)]) if node.cells else parts.cells
            )
        if node.cells:
            parts = parts.keeping(node.cells.holds(counts) & (counts > 0))
        if node.area_um2:
            parts = parts.keeping(node.area_um2.holds(parts.areas_um2))
        return parts.keeping(node.width_um.holds(parts.widths_um())) if node.width_um else parts

    def _parts_of(self, zone: q.Zone) -> Parts:
        mask = self.tissue_in(zone).mask
        parts = Parts.of(self.map, mask)
        of_classes = any(isinstance(it, q.Tissue) and it != TISSUE for it in q.conjuncts(zone))
        confidence = np.bincount(parts.numbers[mask], self.map.scores[mask], len(parts.cells)) / 255
        mean = confidence / parts.cells.clip(1) if of_classes else 1
        return replace(
            parts, scores=mean * parts.areas_um2 / (parts.areas_um2 + _HALF_SCORE_AT_UM2)
        )

    def _placed(self, parts: Parts, zone: q.Zone) -> Mask:
        """A distance is from a part's nearest cell. Any other zone must hold or surround it."""
        match zone:
            case q.Or(zones):
                return np.logical_or.reduce([self._placed(parts, each) for each in zones])  # type: ignore[no-any-return]
            case q.Not(inner):
                return ~self._placed(parts, inner)
            case q.Within(_, from_um, to_um):
                near, nearer = (
                    None
                    if um is None
                    else parts.cells_in(self.zone(replace(zone, from_um=None, to_um=um)).mask) > 0
                    for um in (to_um, from_um or None)
                )
                placed = parts.kept if near is None else near
                return placed if nearer is None else placed & ~nearer
        mask = self.zone(zone).mask
        held = parts.cells_in(mask)
        surrounded = isinstance(zone, q.Tissue) and parts.bordering_on(mask, self.zone(TISSUE).mask)
        return np.asarray((2 * held > parts.cells) | surrounded)
