"""Puts targets back into plain English."""

from pknet.knowledge.reading import (
    Arrangement,
    CellType,
    Degree,
    Link,
    Population,
    Position,
    Target,
)

MAX_NAME = 24

_NOUNS = {
    CellType.EPITHELIAL: "epithelial cells",
    CellType.LYMPHOCYTE: "lymphocytes",
    CellType.STROMAL: "stromal cells",
}
_SHORT_NOUNS = {**_NOUNS, CellType.EPITHELIAL: "epithelium", CellType.STROMAL: "stroma"}
_LINKS = {Link.NEAR: "near", Link.AMONG: "among", Link.WITHOUT: "without", Link.FAR: "far from"}
_ARRANGEMENTS = {
    Arrangement.CLUSTERED: "clustered",
    Arrangement.SINGLE: "single",
    Arrangement.ALIGNED: "aligned",
    Arrangement.LINEAR: "single-file",
}


def describe(target: Target) -> str:
    """What will be measured, such as "dense lymphocytes near epithelial cells, upper left"."""
    text = _population(target.population)
    if target.extent is not None:
        text = f"{'large' if target.extent is Degree.HIGH else 'small'} regions of {text}"
    if target.relations:
        links = (f"{_LINKS[r.link]} {_population(r.other)}" for r in target.relations)
        text += " " + " and ".join(links)
    place = _position(target.position or Position())
    return f"{text}, {place}" if place else text


def short_name(target: Target) -> str:
    """A name of at most 24 characters for an annotation, such as "Dense lymphocytes"."""
    types = target.population.types
    name = " or ".join(noun for kind, noun in _SHORT_NOUNS.items() if kind in types)
    if not name or len(name) > MAX_NAME:
        name = "nuclei" if len(types) != 2 else "mixed cells"
    adjectives = _adjectives(target.population)
    if adjectives and types == {CellType.STROMAL}:
        name = _NOUNS[CellType.STROMAL]  # "dense stroma" would speak of collagen
    for adjective in reversed(adjectives):
        if len(adjective) + 1 + len(name) <= MAX_NAME:
            name = f"{adjective} {name}"
    return name.capitalize()


def _adjectives(population: Population) -> list[str]:
    scales = (
        (population.density, "sparse", "dense"),
        (population.size, "small", "large"),
        (population.elongation, "round", "elongated"),
        (population.darkness, "pale", "dark"),
        (population.variation, "uniform", "pleomorphic"),
    )
    words = [high if value is Degree.HIGH else low for value, low, high in scales if value]
    if population.arrangement:
        words.insert(population.density is not None, _ARRANGEMENTS[population.arrangement])
    return words


def _population(population: Population) -> str:
    noun = " or ".join(noun for kind, noun in _NOUNS.items() if kind in population.types)
    return " ".join([*_adjectives(population), noun or "nuclei"])


def _position(position: Position) -> str:
    if position.x == position.y == 0:
        return "centre"
    row = {None: "", -1: "upper", 0: "middle", 1: "lower"}[position.y]
    column = {None: "", -1: "left", 0: "centre", 1: "right"}[position.x]
    return f"{row} {column}" if row and column else f"{row or column} part" if row or column else ""
