"""Works out the zones and the nuclei that a query names. Each is worked out once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from weakref import proxy

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Floats
from plugin_server.core.classes import UNKNOWN, Role
from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.evaluate.bulk import TumourBulk
from plugin_server.evaluate.census import Census, in_area
from plugin_server.evaluate.distances import Edge
from plugin_server.evaluate.lines import near_points, points_along
from plugin_server.evaluate.masks import Plot, TissueZone, disc_sums
from plugin_server.evaluate.parts import Parts
from plugin_server.evaluate.source import EVERYWHERE, Band, Source
from plugin_server.evaluate.traits import trait_fit
from plugin_server.evaluate.tumour import (
    among_tumour_nuclei,
    among_unknown_nuclei,
    drawn_zone,
    needs_votes,
)
from plugin_server.evaluate.unknown_tissue import epithelium_of, rests_on_epithelium
from plugin_server.evaluate.zones import half_of, near_nuclei, rich_in
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.query import nodes as q
from plugin_server.query.binding import bound
from plugin_server.query.definitions import TISSUE, TUMOUR
from plugin_server.query.vocabulary import TumourSource
from plugin_server.study.tissue_map import TissueMap

COLUMNS: dict[str, Callable[[Nuclei], Floats]] = {
    "area_um2": lambda nuclei: nuclei.area_um2,
    "diameter_um": lambda nuclei: 2 * np.sqrt(nuclei.area_um2 / np.float32(np.pi)),
    "elongation": lambda nuclei: nuclei.elongation,
    "darkness": lambda nuclei: nuclei.darkness,
}
"""The figures that each nucleus has, by their names in a query."""


class Selector(ABC):
    """A nucleus is chosen by its likeliest class, its own traits, and where its centre lies."""

    def __init__(self, source: Source) -> None:
        self.source, self.area, self.vocabulary = source, source.area, source.vocabulary
        self._zones: dict[q.Node, TissueZone] = {}
        self._chosen: dict[q.Nuclei, Mask] = {}
        self._bulks: dict[q.Tissue, TumourBulk] = {}
        # Zones that held their selector would keep a slide's arrays until cycles are next sought.
        weak: Selector = proxy(self)
        self._weak = weak
        self._grid: Callable[[], TissueMap] = lambda: weak.map
        self._only_band: dict[bool, list[tuple[NeighbourGraph, Band]]] = {}

    @cached_property
    def map(self) -> TissueMap:
        """The tissue map of the area and its surroundings."""
        return self.source.read_map()

    @cached_property
    def default_map(self) -> TissueMap:
        """The default model's map, on the grid of `map`."""
        return self.source.read_default_map() if self.source.read_default_map else self.map

    @cached_property
    def plot(self) -> Plot:
        """The area on the map."""
        return Plot(self.map, self.area)

    @cached_property
    def area_mask(self) -> Mask:
        """The cells of the map that the area touches."""
        window, shares = self.map.cover(self.area)
        mask = np.zeros(self.map.labels.shape, bool)
        mask[window] = shares > 0
        return mask

    @cached_property
    def census(self) -> Census:
        """The nuclei of the area, and some around it."""
        return Census.of(self._tables(), self.source.size)

    def graphs(self, linked: bool = True) -> Iterator[tuple[NeighbourGraph, Band]]:
        """The cell graph in bands. An only band is read once."""
        for graph, band in self._only_band.get(linked) or self.source.read_bands(linked):
            self.source.check()
            if band == EVERYWHERE:
                self._only_band[linked] = self._only_band[False] = [(graph, band)]
            yield graph, band

    def bands(self, linked: bool = True) -> Iterator[tuple[NeighbourGraph, Mask]]:
        """Each band's graph, and which of its nuclei are its own."""
        for graph, (top, bottom) in self.graphs(linked):
            y = graph.nuclei.xy_um[:, 1]
            yield graph, (y >= top) & (y < bottom)

    def in_area(self, xy_um: Points) -> Mask:
        """Which of the points lie in the area."""
        return in_area(self.area, self.source.size, xy_um)

    def column(self, name: str) -> Floats:
        """One of `COLUMNS` for each row of the census."""
        return np.concatenate([COLUMNS[name](nuclei)[own] for nuclei, own in self._tables()])

    def chosen(self, node: q.Nuclei) -> Mask:
        """Which rows of the census `node` names."""
        if node not in self._chosen:
            xy_um = self.census.xy_um
            if node.inside and (every := q.Nuclei(inside=node.inside)) in self._chosen:
                mask = self._chosen[every] & self.chosen(replace(node, inside=None))
            elif node.inside:
                *wider, last = q.conjuncts(node.inside)
                before = self.chosen(replace(node, inside=q.both(*wider) if wider else None))
                mask = self.narrowed(before, xy_um, last)
            elif node.where:
                mask = np.concatenate([self._alike(it, node)[own] for it, own in self.bands()])
            else:
                mask = self._of_class(node, self.census.labels, xy_um)
            self._chosen[node] = mask
        return self._chosen[node]

    def chosen_in(self, graph: NeighbourGraph, node: q.Nuclei) -> Mask:
        """Which nuclei of one band `node` names."""
        if any(graph is it for it, _ in self._only_band.get(False, ())):
            return self.chosen(node)
        return self.narrowed(self._alike(graph, node), graph.nuclei.xy_um, node.inside)

    def _alike(self, graph: NeighbourGraph, node: q.Nuclei) -> Mask:
        """The same, wherever they lie."""
        nuclei = graph.nuclei
        mask = self._of_class(node, nuclei.classes, nuclei.xy_um)
        if any(isinstance(each, q.Trait) for each in node.where) and len(nuclei):
            mask &= self.fit(graph, node, mask.astype(np.float32), prevailing=False) >= 0.5
        for limit in (each for each in node.where if isinstance(each, q.Limit)):
            mask &= limit.bounds.holds(COLUMNS[limit.column](nuclei))
        return mask

    def probability(self, nuclei: Nuclei, node: q.Nuclei) -> Floats:
        """That each nucleus has a class of `node`."""
        kind = nuclei.probability_of(self.named(node))
        if self.vocabulary.is_told_by_tissue(node):
            kind *= self._in_own_tissue(node, kind > 0, nuclei.xy_um)
        if node.others:
            return nuclei.probability_of(self._has_type) - kind * (node.name != UNKNOWN)
        return kind

    def fit(
        self, graph: NeighbourGraph, node: q.Nuclei, kind: Floats, *, prevailing: bool
    ) -> Floats:
        """How well each nucleus, with `kind` for its class, has the traits of `node`."""
        traits = [each for each in node.where if isinstance(each, q.Trait)]
        role = None if node.others else self.vocabulary.role_of(node)
        peers = kind >= 0.5
        if {q.Trait.DARK, q.Trait.PALE} & set(traits):
            peers &= self.in_area(graph.nuclei.xy_um)
        return trait_fit(graph, kind, role, traits, peers, prevailing=prevailing)

    def narrowed(self, mask: Mask, xy_um: Points, zone: q.Zone | None) -> Mask:
        """Those of the points in `mask` that lie in `zone`."""
        for part in q.conjuncts(zone):
            if mask.all():
                mask = self.zone(part).holds(xy_um)
                continue
            rows, mask = np.flatnonzero(mask), np.zeros_like(mask)
            mask[rows] = self.zone(part).holds(xy_um.take(rows, axis=0))
        return mask

    def zone(self, node: q.Zone) -> TissueZone:
        """Where `node` holds. A distance reaches over glass too."""
        if node not in self._zones:
            self.source.check()
            self._zones[node] = self._zone(node)
        return self._zones[node]

    def tissue_in(self, node: q.Zone) -> TissueZone:
        """What has an area in `node`: its tissue, or all of it if it names an artefact."""
        named = any(isinstance(each, q.Tissue) for each in q.conjuncts(node))
        return self.zone(node if named else q.And((node, TISSUE)))

    @cached_property
    def pigmented(self) -> TissueZone:
        """The tissue of an immunostain whose brown may be a pigment, and so is not "stained"."""
        return self._stained(pigment=True) & self.zone(TISSUE)

    def undecided(self, query: q.Node) -> TissueZone | None:
        """The epithelium, if any, whose kind a query needs to know and no model could tell."""
        if not rests_on_epithelium(query, self.vocabulary):
            return None
        return self._unvoted if needs_votes(query, self.vocabulary) else self._unmapped

    @abstractmethod
    def near_unseen(self, zone: q.Zone) -> TissueZone | None:
        """Where a zone near some class or type of nuclei may hold, for all that can be seen."""

    @abstractmethod
    def structures(self, node: q.Structures) -> Parts:
        """The structures that fit `node`."""

    @abstractmethod
    def _sought(self, node: q.StromaField | q.Dissection) -> TissueZone:
        """Where it lies in the area."""

    def enclosed_by(self, node: q.Bulk) -> TissueZone:
        """The bulk with the lumina in it, which gives its outline."""
        return self._bulk(node).enclosed

    def points_along(self, node: q.Margin | q.Line) -> Points:
        """On the bulk's border, or on the user's lines."""
        if isinstance(node, q.Margin):
            return self._bulk(node).border_um
        return points_along(self.source.lines, node.name, self.source.size)

    def distances(
        self, xy_um: Points, to: q.Zone | q.Nuclei, reach_um: float = math.inf, nth: int = 1
    ) -> NDArray[np.float64]:
        """To a zone's edge, or to the nth nearest other nucleus. Infinite beyond `reach_um`."""
        if isinstance(to, q.Margin):  # A distance from it is one from the line that it runs along.
            return self._bulk(to).border_distances(xy_um, reach_um)
        if isinstance(to, q.Line):
            return Edge(self.points_along(to), (0, 0), (1, 1)).distances(xy_um, reach_um)
        if not isinstance(to, q.Nuclei):
            return self.tissue_in(to).distances(xy_um, reach_um)
        tree = scipy.spatial.KDTree(
            self.census.xy_um[self.chosen(to)], balanced_tree=False, compact_nodes=False
        )
        ranks, bound_um = [1, nth, nth + 1], reach_um + 1e-6
        found = np.asarray(tree.query(xy_um, ranks, distance_upper_bound=bound_um, workers=-1)[0])
        return np.where(found[:, 0] == 0, found[:, 2], found[:, 1])

    def _zone(self, node: q.Zone) -> TissueZone:
        match node:
            case q.Tissue():
                mask = self.map.mask(*self.vocabulary.tissue_classes(node))
                is_marked = self.vocabulary.is_part_of_epithelium(node)
                return self._masked(mask & self._marked_tumour.mask if is_marked else mask)
            case q.Bulk():
                return self._bulk(node).zone
            case q.Margin(inside_um, outside_um):
                return self._bulk(node).margin(inside_um, outside_um)
            case q.StromaField() | q.Dissection():
                return self._sought(node)
            case q.Fault(fault):
                return self._masked(self.source.read_faults()[fault])
            case q.Stained():
                return self._stained(pigment=False)
            case q.Within(_, from_um, to_um):
                near = self._within(node, to_um) if to_um is not None else None
                if from_um is None and near:
                    return near
                inner = self._within(node, from_um or 0)
                if unseen := self.near_unseen(replace(node, from_um=None, to_um=from_um)):
                    inner |= unseen
                return near - inner if near else ~inner
            case q.Rich(of, share):
                return self._masked(rich_in(self.map, self.zone(of), self.zone(TISSUE), share))
            case q.Half():
                return half_of(self._grid, self.source.size.box_um(self.area.box), node)
            case q.And(zones) | q.Or(zones):
                return reduce(and_ if isinstance(node, q.And) else or_, map(self.zone, zones))
            case q.Not(zone):
                of_classes = all(isinstance(it, q.Tissue | q.Or) for it in q.walk(zone))
                inner = self.zone(q.either(zone, q.Tissue(name=UNKNOWN)) if of_classes else zone)
                if of_classes and (undecided := self.undecided(zone)):
                    inner |= undecided
                return ~(inner | unseen) if (unseen := self.near_unseen(zone)) else ~inner
        assert isinstance(node, q.Structures)
        return self._masked(self.structures(node).mask)

    def _within(self, node: q.Within, um: float) -> TissueZone:
        other, weak = node.of, self._weak
        if isinstance(other, q.Margin):
            return self._bulk(other).along_border(um)
        if isinstance(other, q.Line):
            return near_points(self._grid, self.points_along(other), um)
        if not isinstance(other, q.Nuclei):
            return self.tissue_in(other).within(um) if um else self.tissue_in(other)

        def shares() -> NDArray[np.uint8]:
            cells, xy_um = weak.map, weak.census.xy_um[weak.chosen(other)]
            if node.nth == 1:
                return near_nuclei(cells, xy_um, um)
            counts = np.zeros(cells.labels.shape, np.int16)
            np.add.at(counts, cells.cells_of(xy_um), 1)
            return weak._masked(disc_sums(counts, um, cells.cell_um) >= node.nth).shares

        return TissueZone(
            self._grid, shares, lambda xy: weak.distances(xy, other, um, node.nth) <= um
        )

    def _bulk(self, node: q.Bulk | q.Margin) -> TumourBulk:
        nests = bound(q.Tissue(Role(node.nests)), self.vocabulary)
        if nests not in self._bulks:
            masks = self.zone(nests).mask, self._necrosis.mask
            self._bulks[nests] = TumourBulk(self._grid, *masks, self.zone(TISSUE))
        return self._bulks[nests]

    @property
    def _necrosis(self) -> TissueZone:
        return self.zone(q.Tissue(Role.NECROSIS))

    @cached_property
    def _marked_tumour(self) -> TissueZone:
        """Where epithelium is tumour, by the user's regions or else by the nuclei."""
        if self.vocabulary.tumour_source is not TumourSource.REGIONS:
            return self._masked(among_tumour_nuclei(self.map, self.census, self.vocabulary))
        assert self.source.tumour_regions
        return drawn_zone(self._grid, self.source.tumour_regions, self.source.size)

    @cached_property
    def _unmapped(self) -> TissueZone | None:
        """The default map's epithelium that `map` leaves Unknown."""
        if self.default_map is self.map:
            return None
        mask = self.map.mask(UNKNOWN) & epithelium_of(self.default_map)
        return self._masked(mask) if mask.any() else None

    @cached_property
    def _unvoted(self) -> TissueZone | None:
        """That, and the epithelium that is no tumour only because its nuclei are Unknown."""
        mask = among_unknown_nuclei(self.map, self.census, self.vocabulary)
        mask &= self.map.mask(*self.vocabulary.tissue_classes(TUMOUR)) & ~self._marked_tumour.mask
        mask |= self._unmapped.mask if self._unmapped else False
        return self._masked(mask) if mask.any() else None

    def _stained(self, pigment: bool) -> TissueZone:
        assert self.source.read_stained
        shares = np.rint(255 * self.source.read_stained(pigment)).astype(np.uint8)
        return TissueZone(self._grid, lambda: shares)

    def _masked(self, mask: Mask) -> TissueZone:
        return TissueZone.of_mask(self._grid, mask)

    def _tables(self) -> Iterator[tuple[Nuclei, Mask]]:
        return ((graph.nuclei, own) for graph, own in self.bands(linked=False))

    def named(self, node: q.Nuclei) -> Mask:
        """Which labels of the census `node` names, whatever its `others`."""
        names = self.vocabulary.cell_classes(node)
        return np.array([card.name in names for card in self.vocabulary.cell_labels], bool)

    @cached_property
    def _has_type(self) -> Mask:
        """An Unknown nucleus is not known to lie outside any class."""
        return ~self.named(q.Nuclei(name=UNKNOWN))

    def _of_class(self, node: q.Nuclei, labels: NDArray[np.integer], xy_um: Points) -> Mask:
        mask: Mask = self.named(node)[labels]
        others: Mask = (self._has_type & ~self.named(node))[labels] if node.others else mask
        if not self.vocabulary.is_told_by_tissue(node):
            return others
        if not node.others:
            return self._in_own_tissue(node, mask, xy_um)
        if not self.vocabulary.is_told_by_map(node):
            return others | (mask & ~self._marked_tumour.holds(xy_um))
        return others | self.narrowed(mask, xy_um, q.Not(q.Tissue(node.role)))

    def _in_own_tissue(self, node: q.Nuclei, mask: Mask, xy_um: Points) -> Mask:
        """Those of the points in `mask` that lie in the tissue of the node's role."""
        if self.vocabulary.is_told_by_map(node):
            return self.narrowed(mask, xy_um, q.Tissue(node.role))
        return mask & self._marked_tumour.holds(xy_um)
