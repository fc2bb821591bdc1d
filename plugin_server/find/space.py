"""What one search looks through, and the part of it that each word of a target stands for."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from pknet.knowledge import Bounds, Link, Population, Relation, Target, Zone
from pknet.knowledge.reading import SHARE_RADIUS_UM
from plugin_server.core.area import Area
from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.core.raster import CellMap
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.study import matching
from plugin_server.study.distances import Edge
from plugin_server.study.matching import FAR_UM, NEAR_UM, WITHOUT_UM, Match
from plugin_server.study.selection import CONTEXT_UM, Compartments, TissueZone
from plugin_server.study.tissue_map import TissueMap

Band = tuple[float, float]
"""The range of y, in µm, that a graph answers for. It sees a little more."""
_SIZED_CONTEXT_UM = 500.0
_SHARE_BLOCK = 4
"""Shares of the surrounding tissue are taken on blocks of this many cells a side."""


def is_placed(relation: Relation) -> bool:
    """Whether a relation marks out a part of the slide, and is not judged on the cell graph."""
    return bool(relation.distance_um) or relation.other.is_compartment


def context_um(target: Target) -> float:
    """How far beyond the searched area the slide must be known, to judge `target` within it."""
    reaches = [_SIZED_CONTEXT_UM if target.states_size else 0]
    for relation in filter(is_placed, target.relations):
        stated = relation.distance_um or Bounds(SHARE_RADIUS_UM if relation.share else FAR_UM)
        reaches.append(max(stated.least or 0, stated.most or 0))
    of_tumour = any(each.zone not in (None, Zone.TISSUE) for each in target.populations)
    return max(reaches) + CONTEXT_UM * of_tumour


@dataclass
class SearchSpace:
    """An area with its surroundings. Positions are µm from QuPath's origin."""

    area: Area
    cells: CellMap
    """The grid of all masks. It is the tissue map, if any target names tissue."""
    read_graphs: Callable[[], Iterable[tuple[NeighbourGraph, Band]]]
    check: Callable[[], None] = lambda: None
    _only_graph: list[tuple[NeighbourGraph, Band]] = field(default_factory=list)
    _zones: dict[Population | Relation, TissueZone] = field(default_factory=dict)

    def graphs(self) -> Iterator[tuple[NeighbourGraph, Band]]:
        """The cell graph in bands. A graph that is the only one is read once."""
        for graph, band in self._only_graph or self.read_graphs():
            self.check()
            if band == (-math.inf, math.inf):
                self._only_graph = [(graph, band)]
            yield graph, band

    def in_area(self, xy_um: Points, band: Band = (-math.inf, math.inf)) -> Mask:
        """Which points lie in the searched area, and in `band`."""
        inside = self.area.holds(self.cells.pixel_size.points_px(xy_um))
        return inside & (xy_um[:, 1] >= band[0]) & (xy_um[:, 1] < band[1])

    @cached_property
    def area_mask(self) -> Mask:
        """The cells that the searched area touches."""
        window, shares = self.cells.cover(self.area)
        mask = np.zeros(self.cells.labels.shape, bool)
        mask[window] = shares > 0
        return mask

    def match(self, graph: NeighbourGraph, target: Target) -> Match:
        """Score each nucleus for a target whose subject is nuclei."""
        xy_um, placed = graph.nuclei.xy_um, list(filter(is_placed, target.relations))
        zones = [self._zone_of_relation(relation) for relation in placed]
        zones += [self.zone_of(target.population)] if target.population.tissue else []
        allowed = (
            matching.kind_of(graph.nuclei, target.population) > matching.TRACE if zones else None
        )
        for zone in zones:
            assert allowed is not None
            allowed[allowed] = zone.holds(xy_um[allowed])
        rest = replace(target, relations=tuple(r for r in target.relations if r not in placed))
        each = bool(target.hottest_mm2) or any(relation.distance_um for relation in placed)
        hosted = any(r.link is Link.AMONG and not r.other.zone for r in placed)
        frame = self.cells.pixel_size.box_um(self.area.box)
        return matching.match(graph, rest, frame, allowed, hosted=hosted, each=each)

    def mask_of(self, target: Target) -> Mask:
        """The cells of the map that fit a target whose subject is a compartment."""
        own = mask = self.zone_of(target.population).mask
        for relation in target.relations:
            self.check()
            allowed = self._zone_of_relation(relation).mask
            if relation.link is Link.AMONG and relation.other.is_compartment:
                allowed = allowed | _enclosed(own, allowed, self._parts.tissue.mask)
            mask = mask & allowed
        if target.position:
            frame = self.cells.pixel_size.box_um(self.area.box)
            centres = (np.argwhere(mask)[:, ::-1] + 0.5) * self.cells.cell_um + self.cells.origin_um
            mask = mask.copy()
            mask[mask] = matching.at_position(centres, target.position, frame)
        return mask

    def zone_of(self, population: Population) -> TissueZone:
        """The tissue that a population names, or within which its nuclei lie."""
        if population not in self._zones:
            parts = self._parts
            if population.zone in (None, Zone.TISSUE):
                self._zones[population] = parts.of(*sorted(population.tissue))
            else:
                parts.tumour_classes = tuple(sorted(population.tissue))
                margin, core = parts.margin(), parts.bulk - parts.margin()
                by_zone = {Zone.BULK: parts.bulk, Zone.MARGIN: margin, Zone.CORE: core}
                self._zones[population] = by_zone[population.zone]
        return self._zones[population]

    def points_of(self, population: Population, link: Link = Link.NEAR) -> Points:
        """The nuclei of a population, in and around the area, that count for a relation."""
        found = [np.empty((0, 2), np.float32)]
        for graph, (top, bottom) in self.graphs():
            xy_um = graph.nuclei.xy_um[matching.present(graph, population, link)]
            found.append(xy_um[(xy_um[:, 1] >= top) & (xy_um[:, 1] < bottom)])
        xy_um = np.concatenate(found)
        return xy_um[self.zone_of(population).holds(xy_um)] if population.tissue else xy_um

    @cached_property
    def _parts(self) -> Compartments:
        assert isinstance(self.cells, TissueMap)
        return Compartments(self.cells)

    def _zone_of_relation(self, relation: Relation) -> TissueZone:
        if relation not in self._zones:
            self._zones[relation] = self._where_it_holds(relation)
        return self._zones[relation]

    def _where_it_holds(self, relation: Relation) -> TissueZone:
        link, other = relation.link, relation.other
        if relation.distance_um:
            least, most = relation.distance_um.least, relation.distance_um.most
            within = self._within(other)
            if most is None:
                return ~within(least or 0)
            return within(most) - within(least) if least else within(most)
        if not other.is_compartment:
            return self._by_count(relation)
        zone = self.zone_of(other)
        if relation.share:
            return self._by_share(zone.mask, relation.share)
        if link in (Link.AMONG, Link.OUTSIDE):
            return zone if link is Link.AMONG else ~zone
        if link is Link.NEAR:
            return zone.within(NEAR_UM)
        return zone.beyond(FAR_UM if link is Link.FAR else WITHOUT_UM)

    def _within(self, other: Population) -> Callable[[float], TissueZone]:
        """For each distance, all that is at most that far from `other`."""
        if other.is_compartment:
            zone = self.zone_of(other)
            # A distance from the invasive margin is one from the border along which it runs.
            return (
                (lambda um: self._parts.margin(um, um))
                if other.zone is Zone.MARGIN
                else zone.within
            )
        cells = self.cells
        points = self.points_of(other, Link.WITHOUT) - cells.origin_um
        size = np.multiply(cells.labels.shape[::-1], cells.cell_um)
        edge = Edge(points.clip(0, size - 1e-3), cells.labels.shape, cells.cell_um)
        return lambda um: TissueZone(
            cells, lambda: edge.near(um), lambda xy: edge.distances(xy - cells.origin_um, um) <= um
        )

    def _by_count(self, relation: Relation) -> TissueZone:
        """Where there are enough of the other nuclei, or few enough, as on the cell graph."""
        absent = relation.link in (Link.WITHOUT, Link.FAR)
        radius_um = {Link.WITHOUT: WITHOUT_UM, Link.FAR: FAR_UM}.get(relation.link, NEAR_UM)
        counts = np.zeros(self.cells.labels.shape, np.int16)
        np.add.at(counts, self.cells.cells_of(self.points_of(relation.other, relation.link)), 1)
        around = disc_sums(counts, radius_um, self.cells.cell_um)
        mask = around < matching.SPOILING if absent else around >= matching.ENOUGH_NEAR
        return TissueZone.of_mask(self.cells, mask)

    def _by_share(self, mask: Mask, share: Bounds) -> TissueZone:
        step, (height, width) = _SHARE_BLOCK, mask.shape
        block_um = step * self.cells.cell_um[0], step * self.cells.cell_um[1]
        part, whole = (
            disc_sums(_block_sums(each, step), SHARE_RADIUS_UM, block_um)
            for each in (mask, self._parts.tissue.mask)
        )
        holds = share.holds(part / np.maximum(whole, 1))
        return TissueZone.of_mask(
            self.cells, holds.repeat(step, 0).repeat(step, 1)[:height, :width].copy()
        )


def disc_sums(counts: np.ndarray, radius_um: float, cell_um: tuple[float, float]) -> np.ndarray:
    """For each cell, the total of `counts` over the cells whose centres are within `radius_um`."""
    height, width = counts.shape
    across, down = (int(radius_um / side) for side in cell_um)
    # The running totals may wrap around, but the differences between them stay right.
    running = np.pad(counts, ((down, down), (across + 1, across))).cumsum(axis=1, dtype=np.int16)
    total = np.zeros(counts.shape, np.int16)
    for row in range(2 * down + 1):
        half = int(math.sqrt(radius_um**2 - ((row - down) * cell_um[1]) ** 2) / cell_um[0])
        rows = running[row : row + height]
        total += rows[:, across + half + 1 :][:, :width]
        total -= rows[:, across - half :][:, :width]
    return total


def _block_sums(mask: Mask, step: int) -> np.ndarray:
    cells = np.pad(mask, [(0, -side % step) for side in mask.shape]).view(np.uint8)
    rows = np.add.reduce([cells[start::step] for start in range(step)], dtype=np.int16)
    return np.asarray(np.add.reduce([rows[:, at::step] for at in range(step)], dtype=np.int16))


def _enclosed(own: Mask, host: Mask, tissue: Mask) -> Mask:
    """The parts of `own` that mostly border on `host`, of all the tissue that they border on."""
    parts, count = ndimage.label(own & ~host)
    hosts, all_sides = np.zeros((2, count + 1))
    for here, there in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        for inner, outer in ((here, there), (there, here)):
            rim = (parts[inner] > 0) & (parts[outer] == 0) & tissue[outer]
            all_sides += np.bincount(parts[inner][rim], minlength=count + 1)
            hosts += np.bincount(parts[inner][rim], host[outer][rim], count + 1)
    split = own & host
    # A part that reaches out of the host is cut at its border, and not taken whole.
    hosts[parts[ndimage.binary_dilation(split)] if split.any() else 0] = 0
    return np.asarray((hosts > 0.5 * all_sides)[parts])
