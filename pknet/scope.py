"""What the shipped weights were trained to find. Anything else is refused.

For `compact`, that is one cell type, dense or not, or dense nuclei of any type; near, among or
without another type; in a part of the image. `regions` adds necrosis, fat, and small or large.
"""

from contextlib import suppress

from pknet.cell_maps import CLASSES
from pknet.config import Config
from pknet.errors import ExpressionError, UnmeasurableError
from pknet.knowledge import (
    Arrangement,
    CellType,
    Degree,
    Link,
    Population,
    Reading,
    Relation,
    Target,
    Zone,
    read_expression,
)
from pknet.knowledge.glossary import Role
from pknet.knowledge.words import find_words

LINKS = Link.NEAR, Link.AMONG, Link.WITHOUT
NEAR_UM = 40.0
SMALL_UM2, LARGE_UM2 = 8_000.0, 20_000.0
"""A small region is at most the first, and a large one at least the second."""
_TYPE_OF = dict(zip(CLASSES, CellType, strict=False))
_LOOKS = {
    "size": "nuclear size",
    "elongation": "nuclear shape",
    "darkness": "nuclear darkness",
    "variation": "variation among nuclei",
}
_TYPICAL = {
    CellType.LYMPHOCYTE: {"size": -1, "elongation": -1, "darkness": 1, "variation": -1},
    CellType.STROMAL: {"elongation": 1},
}
"""Looks that only restate a type, as in "small dark lymphocytes"."""


def read_in_scope(config: Config, text: str) -> tuple[Reading, Target]:
    """Read a text as shipped weights of this kind do. Raises if they were not trained for it."""
    if not config.features:
        reading = read_expression(text)
        return reading, trained_target(reading)
    reading = _read_with_tissue(text)
    try:
        return reading, _region_target(reading)
    except ExpressionError:
        with suppress(ExpressionError):  # Read as of nuclei alone, it may be within the scope.
            plain = read_expression(text)
            if set(plain.unused) <= set(reading.unused):
                return plain, _region_target(plain)
        raise


def population_of(name: str | None, dense: bool = False) -> Population:
    """The region network's form of one of `CLASSES`, or with None of dense nuclei of any type."""
    types = frozenset([_TYPE_OF[name]] if name in _TYPE_OF else [])
    if dense or name is None:
        return Population(types, Degree.HIGH)
    return Population(types, tissue=frozenset([] if name == "Immune cells" else [name]))


def class_in(population: Population) -> str | None:
    """The reverse of `population_of`."""
    by_type = (name for name, kind in _TYPE_OF.items() if kind in population.types)
    return next(by_type, min(population.tissue, default=None))


def _read_with_tissue(text: str) -> Reading:
    try:
        return read_expression(text, CLASSES)
    except UnmeasurableError:
        # The glossary may know a word as short for a term that is a tissue, such as "comedo".
        for word in reversed(find_words(text)):
            if word.role is Role.FOREIGN:
                text = text[: word.start] + word.entry.term + text[word.end :]
        with suppress(ExpressionError):
            return read_expression(text, CLASSES)
        raise


def _region_target(reading: Reading) -> Target:
    targets = set()
    for target in reading.targets:
        if target.states_size or target.hottest_mm2:
            raise _refusal("a measured size")
        own, relations = _region_population(target.population), []
        for relation in target.relations:
            link, other, distance = relation.link, relation.other, relation.distance_um
            if link is Link.AMONG and other.zone is Zone.BULK:
                other = population_of("Epithelium")
            other = _region_population(other)
            plain = class_in(own) not in (None, class_in(other)) and not other.density
            if link is Link.OUTSIDE and plain:
                continue  # Each place has one class, so this always holds.
            if link not in LINKS or (distance and distance.least):
                raise _refusal("shares of tissue" if relation.share else "long distances")
            if not plain:
                raise _refusal("a relation other than one between two plain tissues")
            relations.append(Relation(link, other))
        if len(relations) > 1:
            raise _refusal("more than one relation")
        targets.add(Target(own, tuple(relations), target.position, target.extent))
    if len(targets) > 1:
        raise _refusal("several things at once", "Ask for each in turn")
    return targets.pop()


def _region_population(population: Population) -> Population:
    if population.zone:
        raise _refusal("all tissue, or the bulk, margin or core of a tumour")
    acellular = population.tissue - set(_TYPE_OF)
    if not acellular:
        cells = _population(population)
        return population_of(class_in(cells), bool(cells.density))
    if len(population.tissue) > 1 or population.types:
        raise _refusal("several things at once", "Ask for each in turn")
    if not population.is_compartment:
        raise _refusal(f"the nuclei of {min(acellular).lower()}")
    return population_of(min(acellular))


def trained_target(reading: Reading) -> Target:
    """The reading in the terms of `compact`'s labels. Raises if it has no such form."""
    if len(reading.targets) > 1:
        raise _refusal("several things at once", "Ask for each in turn")
    (target,) = reading.targets
    if target.extent or target.cells or target.area_um2 or target.width_um or target.hottest_mm2:
        raise _refusal("the size of a region")
    if len(target.relations) > 1:
        raise _refusal("more than one relation")
    population = _population(target.population)
    relations = []
    for relation in target.relations:
        other = _population(relation.other)
        if relation.link not in LINKS or (relation.distance_um and relation.distance_um.least):
            raise _refusal("long distances")
        if not population.types or other.density or other.types == population.types:
            raise _refusal("a relation other than one between two plain cell types")
        relations.append(Relation(relation.link, other))
    return Target(population, tuple(relations), target.position)


def _population(population: Population) -> Population:
    if len(population.types) > 1:
        raise _refusal("several cell types at once", "Ask for each in turn")
    typical = next((_TYPICAL.get(kind, {}) for kind in population.types), {})
    for feature, name in _LOOKS.items():
        if getattr(population, feature) not in (None, typical.get(feature)):
            raise _refusal(name)
    if population.density is Degree.LOW:
        raise _refusal("sparse cells")
    if population.arrangement not in (None, Arrangement.CLUSTERED):  # every region is a cluster
        raise _refusal(f"{population.arrangement} cells")
    if population.types:
        return Population(population.types, population.density)
    if not (population.density or population.arrangement):
        raise _refusal("nuclei in general", "Name a cell type")
    return Population(density=Degree.HIGH)


def _refusal(what: str, remedy: str = "Leave that out") -> ExpressionError:
    return ExpressionError(
        f"The shipped PKNet weights were not trained on {what}.",
        remedy=f"{remedy}, or set {{grounder}} to cells.",
    )
