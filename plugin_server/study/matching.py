"""How well each nucleus, in its surroundings, fits a target. Every score runs from 0 to 1.

The figures that give words such as "large" and "dense" their meaning are here, and are
explained in docs/find.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from pathrag.nuclei import CLASSES, Nuclei
from pathrag.nuclei.table import Floats
from pknet.knowledge import (
    Arrangement,
    CellType,
    Degree,
    Link,
    Population,
    Position,
    Relation,
    Target,
    cell_type_of,
)
from plugin_server.core.geometry import BoxUm, Points
from plugin_server.index.cell_graph import Mask, NeighbourGraph

Cuts = tuple[float, float]
"""A value below the first is low, and one above the second high."""

# By class, in the order of CLASSES, then for nuclei of any type.
_AREA_UM2: tuple[Cuts, ...] = ((32, 55), (16, 24), (19, 35), (22, 45))
_PER_MM2: tuple[Cuts, ...] = ((3300, 5500), (2500, 5000), (1100, 2500), (3500, 6500))
_MAJORITY = (0.56, 0.48, 0.47, 0.5)
_ELONGATION: Cuts = (1.3, 1.6)
_DARKNESS_OVER_MEDIAN: Cuts = (0.92, 1.08)
_SIZE_VARIATION: Cuts = (0.29, 0.42)
NEAR_UM = 50.0
WITHOUT_UM = 40.0
FAR_UM = 100.0
ENOUGH_NEAR = 3
"""So many nuclei make a neighbour."""
SPOILING = 2
"""So many nuclei spoil an absence."""
_DENSITY_FROM = 6
TRACE = 0.25
"""A nucleus that fits less than this fails, and the slower conditions are not worked out for it."""
_FEWEST = 4
_HALF_SURE_AT = 3
"""Members at which a region's score is half of what its fit alone would give."""


@dataclass(frozen=True)
class Match:
    """How each nucleus of a graph fits one target."""

    own: Floats
    """The nucleus's own type and looks."""
    fit: Floats
    """The nucleus in its surroundings. From 0.5 up, it belongs to a region."""
    candidates: Mask
    """The nuclei of the type and place that were asked for, whatever their looks."""
    sparse: bool
    """The target is of nuclei that lie among others, so those do not count against a box."""
    alone: bool
    """One nucleus is enough for a box."""
    each: bool
    """Every nucleus is judged by its own class and place, as when it is counted."""

    @property
    def fewest(self) -> int:
        """The fewest members that make a region."""
        return 1 if self.alone else 2 if self.sparse else _FEWEST

    def score(self, mean_fit: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The scores of regions, which rise with their fit and with their size."""
        return np.asarray(mean_fit * members / (members + (0.5 if self.alone else _HALF_SURE_AT)))


def match(
    graph: NeighbourGraph,
    target: Target,
    frame: BoxUm,
    allowed: Mask | None = None,
    *,
    hosted: bool = False,
    each: bool = False,
) -> Match:
    """Score every nucleus. Position words refer to `frame`.

    Only `allowed` nuclei can fit. `hosted` ones lie within a tissue, and need not be the majority
    there. With `each`, every nucleus of the class counts, even one that stands alone.
    """
    population = target.population
    hosts = [r.other.types for r in target.relations if r.link is Link.AMONG]
    embedded = bool(population.types) and any(h and not h & population.types for h in hosts)
    embedded |= bool(population.types or population.classes) and (hosted or each)
    alone = _is_sparse(population) and population.arrangement is not Arrangement.LINEAR
    each = each and population.is_plain
    kind = kind_of(graph.nuclei, population)
    if each:
        own = fit = np.where(_of_class(graph.nuclei, population), np.maximum(kind, 0.5), 0)
    else:
        own, fit = _population(graph, population, minority=embedded)
    candidates = kind >= 0.5
    if allowed is not None:
        fit, candidates = fit * allowed, candidates & allowed
    for relation in target.relations:
        guests = population.types if embedded and relation.link is Link.AMONG else frozenset()
        asked = fit >= TRACE
        fit = np.minimum(fit, _relation(graph, relation, guests, asked)) * asked
    if target.position:
        placed = at_position(graph.nuclei.xy_um, target.position, frame)
        fit, candidates = fit * placed, candidates & placed
    sparse = each or embedded or _is_sparse(population)
    return Match(own, fit, candidates, sparse, alone or each, each)


def present(
    graph: NeighbourGraph, other: Population, link: Link, guests: frozenset[CellType] = frozenset()
) -> Mask:
    """The nuclei that count as `other` in a relation of this kind."""
    if other.is_plain and link is Link.WITHOUT:
        # Absence is strict: a few of the others, too few to form a region, already spoil it.
        return (
            _of_class(graph.nuclei, other) if other.classes else kind_of(graph.nuclei, other) >= 0.5
        )
    if other.is_plain and (other.classes or other.types == {CellType.LYMPHOCYTE}):
        # Lymphocytes count as present well before they are the majority.
        return kind_of(graph.nuclei, other) >= 0.6
    own, fit = _population(graph, other, guests=guests)
    return np.asarray(np.minimum(own, fit) >= 0.5)


def kind_of(nuclei: Nuclei, population: Population) -> Floats:
    """Each nucleus's probability of having a class that the population names."""
    return nuclei.probabilities @ _named(nuclei, population).astype(np.float32)


def _of_class(nuclei: Nuclei, population: Population) -> Mask:
    return np.asarray(_named(nuclei, population)[nuclei.classes])


def _named(nuclei: Nuclei, population: Population) -> Mask:
    """Which of the nuclei's classes the population names. With none named, that is all."""
    types, classes = population.types, population.classes
    named = [name in classes or cell_type_of(name) in types for name in nuclei.class_names]
    return np.array(named, bool) if types or classes else np.ones(len(named), bool)


def _is_sparse(population: Population) -> bool:
    """Sparse stroma is still stroma, not the odd stromal nucleus in something else."""
    thin = population.density is Degree.LOW and population.types - {CellType.STROMAL}
    return bool(thin) or population.arrangement in (Arrangement.SINGLE, Arrangement.LINEAR)


def _row(population: Population) -> int:
    return CLASSES.index(next(iter(population.types))) if len(population.types) == 1 else -1


def _above(values: Floats, cut: float, softness: float) -> Floats:
    scores: Floats = expit((values - np.float32(cut)) / np.float32(softness))
    return scores


def _graded(values: Floats, degree: Degree, cuts: Cuts) -> Floats:
    softness = (cuts[1] - cuts[0]) / 5
    return (
        _above(values, cuts[1], softness) if degree > 0 else 1 - _above(values, cuts[0], softness)
    )


def _looks(graph: NeighbourGraph, population: Population, kind: Floats) -> list[Floats]:
    nuclei, looks = graph.nuclei, []
    if population.size:
        looks.append(_graded(nuclei.area_um2, population.size, _AREA_UM2[_row(population)]))
    if population.elongation:
        looks.append(_graded(nuclei.elongation, population.elongation, _ELONGATION))
    if population.darkness:
        peers = nuclei.darkness[kind >= 0.5]
        usual = max(float(np.median(peers)), 0.01) if len(peers) else 1.0
        looks.append(_graded(nuclei.darkness / usual, population.darkness, _DARKNESS_OVER_MEDIAN))
    return looks


def _population(
    graph: NeighbourGraph,
    population: Population,
    *,
    minority: bool = False,
    guests: frozenset[CellType] = frozenset(),
) -> tuple[Floats, Floats]:
    """Each nucleus's own match, and its match with its neighbours taken into account.

    A `minority` need not dominate its neighbourhood, and `guests` do not count in one.
    """
    kind = kind_of(graph.nuclei, population)
    looks = _looks(graph, population, kind)
    own = np.minimum.reduce([kind, *looks])
    if minority or _is_sparse(population):
        conditions = [own]
    else:
        residents = (
            np.maximum(1 - kind_of(graph.nuclei, Population(guests)), 0) ** 2 if guests else None
        )
        share = 0.85 * graph.smooth(kind, residents) + 0.15 * kind
        majority = _MAJORITY[_row(population)]
        conditions = [np.interp(share, [0, majority, 1], [0, 0.5, 1]).astype(np.float32)]
        conditions += [graph.smooth(look, kind) for look in looks]
    asked = np.minimum.reduce(conditions) >= TRACE
    if population.density:
        around = graph.with_neighbours(asked)
        radius_mm = graph.distance_to(kind >= 0.5, _DENSITY_FROM, 200, around) / 1000
        density = _DENSITY_FROM / (np.pi * np.maximum(radius_mm, 1e-3) ** 2)
        cuts = _PER_MM2[_row(population)]
        conditions.append(_graded(graph.smooth(density, kind), population.density, cuts) * asked)
    if population.variation:
        area = graph.nuclei.area_um2
        mean = graph.smooth(area, kind)
        spread = np.sqrt(np.maximum(graph.smooth(area**2, kind) - mean**2, 0)) / mean
        conditions.append(_graded(spread, population.variation, _SIZE_VARIATION))
    if population.arrangement:
        conditions.append(_arrangement(graph, population.arrangement, kind, asked) * asked)
    return own, np.minimum.reduce(conditions)


def _arrangement(
    graph: NeighbourGraph, arrangement: Arrangement, kind: Floats, asked: Mask
) -> Floats:
    if arrangement is Arrangement.CLUSTERED:
        return 1 - _above(graph.distance_to(kind >= 0.5, 2, 100, asked), 26, 3)
    if arrangement is Arrangement.SINGLE:
        return _above(graph.distance_to(kind >= 0.5, 1, 100, asked), 22, 3)
    nuclei = graph.nuclei
    if arrangement is Arrangement.ALIGNED:
        # Doubled angles, since an axis has no head or tail; a round nucleus has no say.
        say = np.clip((nuclei.elongation - 1) * 2.5, 0, 1)
        x, y = (graph.smooth(say * part(2 * nuclei.angle_rad), kind) for part in (np.cos, np.sin))
        company = 1 - _above(graph.distance_to(kind >= 0.5, 3, 100, asked), 36, 3)
        return np.minimum(_above(np.hypot(x, y), 0.6, 0.06), company)
    rows = np.vstack([np.arange(len(kind), dtype=np.int32), graph.neighbours])
    places = np.append(nuclei.xy_um @ np.array([1, 1j], np.complex64), np.complex64(0))
    offsets = places[rows] - places[:-1]
    counted = np.append(kind >= 0.5, False)[rows] & (np.abs(offsets) <= 25)
    count = counted.sum(axis=0, dtype=np.float32)
    centre = (offsets * counted).sum(axis=0) / np.maximum(count, 1)
    squares = ((offsets - centre) * counted) ** 2
    straightness = np.abs(squares.sum(axis=0)) / (np.abs(squares).sum(axis=0) + 1e-6)
    return _above(straightness * (count >= 4), 0.88, 0.025)


def _relation(
    graph: NeighbourGraph, relation: Relation, guests: frozenset[CellType], asked: Mask
) -> Floats:
    others = present(graph, relation.other, relation.link, guests)
    if relation.link is Link.WITHOUT:
        return _above(graph.distance_to(others, SPOILING, 100, asked), WITHOUT_UM, 4) * ~others
    if relation.link is Link.FAR:
        return _above(graph.distance_to(others, SPOILING, 2 * FAR_UM, asked), FAR_UM, 10)
    near = 1 - _above(graph.distance_to(others, ENOUGH_NEAR, 2 * NEAR_UM, asked), NEAR_UM, 6)
    if relation.link is Link.NEAR:
        return near
    return np.minimum(near, _surrounded(graph, others, near >= 0.5))


def _surrounded(graph: NeighbourGraph, others: Mask, asked: Mask) -> Floats:
    """High where the nearest of `others` lie on several sides rather than on one."""
    scores = np.zeros(len(asked), np.float32)
    if not asked.any():
        return scores
    here, there = graph.nuclei.xy_um[asked], graph.nuclei.xy_um[others]
    distances, found = KDTree(there).query(here, 12, distance_upper_bound=FAR_UM, workers=-1)
    seen = np.isfinite(distances) & (distances > 0)
    offsets = there[np.minimum(found, len(there) - 1)] - here[:, None]
    directions = offsets / np.maximum(distances, 1e-3)[..., None] * seen[..., None]
    lopsided = np.linalg.norm(directions.sum(axis=1), axis=1) / np.maximum(seen.sum(axis=1), 1)
    scores[asked] = 1 - _above(lopsided, 0.6, 0.06)
    return scores


def at_position(xy_um: Points, position: Position, frame: BoxUm) -> Mask:
    """A side is that half of the frame; the middle is its central half."""
    shares = (xy_um - [frame.x, frame.y]) / [frame.width, frame.height] - 0.5
    inside = np.ones(len(xy_um), bool)
    for along, wanted in zip(shares.T, (position.x, position.y), strict=True):
        if wanted is not None:
            inside &= along * wanted >= 0 if wanted else np.abs(along) <= 0.25
    return inside
