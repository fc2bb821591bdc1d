"""The evaluator: zones and nuclei, and the structures that are made of them."""

from dataclasses import replace
from functools import partial, reduce
from operator import or_

import numpy as np

from plugin_server.core.area import Area
from plugin_server.core.classes import UNKNOWN, Role
from plugin_server.core.lazy import cached_property
from plugin_server.evaluate.coverage import Coverage
from plugin_server.evaluate.distances import Mask
from plugin_server.evaluate.groups import groups_of
from plugin_server.evaluate.masks import TissueZone
from plugin_server.evaluate.parts import Parts
from plugin_server.evaluate.places import Place, find_place
from plugin_server.evaluate.selector import Selector
from plugin_server.evaluate.source import Source
from plugin_server.evaluate.tumour import drawn_zone
from plugin_server.evaluate.unknown_tissue import Part, epithelium_of, may_belong, part_of
from plugin_server.evaluate.zones import near_nuclei
from plugin_server.query import nodes as q
from plugin_server.query.binding import bound
from plugin_server.query.definitions import CELL_ROLES, NUCLEI, SMALLEST_UM2, TISSUE
from plugin_server.query.vocabulary import TumourSource

_HALF_SCORE_AT_UM2 = 1000.0
"""The area at which a structure's score is half of the model's confidence in it."""


class Evaluator(Selector):
    """All that `find`, `ask` and `measure` select, they select through this."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._structures: dict[q.Structures, Parts] = {}
        self._may_be: dict[tuple[q.Zone, q.Zone], TissueZone] = {}
        self._places: dict[Place, Area | None] = {}
        self._may_widen: dict[q.Zone | None, TissueZone | None] = {}
        self._may_be_chosen: dict[q.Nuclei, tuple[Mask, Mask]] = {}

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

    def place(self, node: Place) -> Area | None:
        """Where it lies in the whole area, if anywhere."""
        if node not in self._places:
            self._places[node] = find_place(self, self.plot, node)
        return self._places[node]

    def may_be(self, part: Part) -> TissueZone:
        """The Unknown tissue in the part's frame that may belong to its classes."""
        if (key := (part.classes, part.frame)) not in self._may_be:
            named = (it for it in q.walk(part.classes) if isinstance(it, q.Tissue))
            names = {name for it in named for name in self.vocabulary.tissue_classes(it)}
            mask = may_belong(self.map, self.default_map, names - {UNKNOWN})
            is_drawn = self.vocabulary.tumour_source is TumourSource.REGIONS
            if is_drawn and self.vocabulary.is_part_of_epithelium(part.classes):
                mask = mask & self._marked_tumour.mask
            self._may_be[key] = self._masked(mask) & self.zone(part.frame)
        return self._may_be[key]

    def may_widen(self, zone: q.Zone | None) -> TissueZone | None:
        """The tissue that is outside `zone` only because its class or its kind is Unknown."""
        if zone not in self._may_widen:
            self._may_widen[zone] = None
            for part in part_of(zone):
                unknown, undecided = self.may_be(part), self.undecided(part.classes)
                if undecided:
                    unknown |= undecided & self.zone(part.frame)
                self._may_widen[zone] = unknown
        return self._may_widen[zone]

    def near_unseen(self, zone: q.Zone) -> TissueZone | None:
        """No type is known to be absent from blurred, faded or Unknown tissue.

        Nor is a class from Unknown tissue, or tumour from `undecided` epithelium.
        """
        near = []
        for node in q.walk(zone):
            if not (isinstance(node, q.Within) and (um := node.to_um)):
                continue
            if isinstance(of := node.of, q.Nuclei) and self.vocabulary.is_typed(of):
                unseen = self.chosen(q.Nuclei(inside=of.inside)) & self.census.is_unseen
                if len(xy_um := self.census.xy_um[unseen]):
                    near.append(TissueZone(self._grid, partial(near_nuclei, self.map, xy_um, um)))
            hiding = self.undecided(of), self.may_widen(self._mapped_as(of))
            if hidden := [each for each in hiding if each]:
                near.append(reduce(or_, hidden).within(um))
        return reduce(or_, near) if near else None

    def _mapped_as(self, target: q.Zone | q.Nuclei) -> q.Zone | None:
        """The zone whose classes make it up, or hold it."""
        match target:
            case q.Structures(of):
                return self._mapped_as(of)
            case q.Bulk(nests):
                return bound(q.Tissue(Role(nests)), self.vocabulary)
            case q.Nuclei():
                return target.inside
        return target

    def may_be_chosen(self, node: q.Nuclei) -> tuple[Mask, Mask]:
        """The census's other rows that `node` may name: in its zone, and where that may reach."""
        if node not in self._may_be_chosen:
            known, census, anywhere = self.vocabulary, self.census, replace(node, inside=None)
            untyped = (census.flags > 0) & known.is_typed(node)
            if known.is_told_by_tissue(node) and not node.others:
                alike = untyped | self.named(node)[census.labels]
                untyped = self._in_own_tissue(node, untyped, census.xy_um)
                if known.is_told_by_map(node) and (unknown := self.may_widen(q.Tissue(node.role))):
                    untyped |= alike & unknown.holds(census.xy_um)
            inside = self.chosen(q.Nuclei(inside=node.inside))
            beyond = (untyped | self.chosen(anywhere)) & ~inside
            unknown = self.may_widen(node.inside)
            beyond[beyond] = unknown.holds(census.xy_um[beyond]) if unknown else False
            self._may_be_chosen[node] = untyped & inside & ~self.chosen(node), beyond
        return self._may_be_chosen[node]

    @cached_property
    def epithelium(self) -> TissueZone:
        """What the map or the default one calls epithelium of any kind."""
        return self._masked(epithelium_of(self.map) | epithelium_of(self.default_map))

    @cached_property
    def coverage(self) -> Coverage:
        """Where the user's own nuclei were detected."""
        return Coverage(self.census.xy_um)

    @cached_property
    def unnamed(self) -> TissueZone:
        """The tissue that neither the map nor the default one names."""
        return self._masked(self.map.mask(UNKNOWN) & self.default_map.mask(UNKNOWN))

    def _sought(self, node: Place) -> TissueZone:
        if area := self.place(node):
            return drawn_zone(self._grid, area, self.source.size)
        return self._masked(np.zeros(self.map.labels.shape, bool))

    def _touch_unseen(self, parts: Parts, zone: q.Zone) -> Mask:
        unseen = self.near_unseen(zone)
        return parts.cells_in(unseen.mask) > 0 if unseen else np.zeros_like(parts.kept)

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
                return ~(self._placed(parts, inner) | self._touch_unseen(parts, inner))
            case q.Within(_, from_um, to_um):
                near, nearer = (
                    None
                    if um is None
                    else parts.cells_in(self.zone(replace(zone, from_um=None, to_um=um)).mask) > 0
                    for um in (to_um, from_um or None)
                )
                placed = parts.kept if near is None else near
                if nearer is None:
                    return placed
                return placed & ~nearer & ~self._touch_unseen(parts, replace(zone, to_um=from_um))
        mask = self.zone(zone).mask
        held = parts.cells_in(mask)
        surrounded = isinstance(zone, q.Tissue) and parts.bordering_on(mask, self.zone(TISSUE).mask)
        return np.asarray((2 * held > parts.cells) | surrounded)
