"""What the shipped weights were trained to find. Anything else is refused.

That is one cell type, dense or not, or dense nuclei of any type; near, among or without another
type; in a part of the image.
"""

from pknet.errors import ExpressionError
from pknet.knowledge import (
    Arrangement,
    CellType,
    Degree,
    Link,
    Population,
    Reading,
    Relation,
    Target,
)

LINKS = Link.NEAR, Link.AMONG, Link.WITHOUT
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


def trained_target(reading: Reading) -> Target:
    """The reading in the terms of the training labels. Raises if it has no such form."""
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
        f"The compact PKNet weights were not trained on {what}. {remedy}, use --grounder cells, "
        "or train weights for it with `slidequery train`."
    )
