"""Puts targets back into plain English."""

from pknet.knowledge.reading import (
    SHARE_RADIUS_UM,
    Arrangement,
    Bounds,
    CellType,
    Degree,
    Link,
    Population,
    Position,
    Relation,
    Target,
    Zone,
)

MAX_NAME = 24

_NOUNS = {
    CellType.EPITHELIAL: "epithelial cells",
    CellType.LYMPHOCYTE: "lymphocytes",
    CellType.STROMAL: "stromal cells",
}
_SHORT_NOUNS = {**_NOUNS, CellType.EPITHELIAL: "epithelium", CellType.STROMAL: "stroma"}
_ZONES = {
    Zone.TISSUE: "tissue",
    Zone.BULK: "tumour bulk",
    Zone.MARGIN: "invasive margin",
    Zone.CORE: "tumour core",
}
_USUAL_CLASSES = ("Epithelium", "Tumor", "Benign", "Stroma", "Immune cells", "Necrosis", "Fat")
_ARRANGEMENTS = {
    Arrangement.CLUSTERED: "clustered",
    Arrangement.SINGLE: "single",
    Arrangement.ALIGNED: "aligned",
    Arrangement.LINEAR: "single-file",
}


def describe(target: Target) -> str:
    """What will be measured, such as "dense lymphocytes near epithelial cells, upper left"."""
    text = _population(target.population, as_cells=bool(target.hottest_mm2))
    if target.extent is not None:
        text = f"{'large' if target.extent is Degree.HIGH else 'small'} regions of {text}"
    if target.relations:
        text += " " + " and ".join(map(_relation, target.relations))
    sizes = [
        f"of {_range(target.cells)} cells" if target.cells else "",
        f"of {_range(target.area_um2, 1e6)} mm²" if target.area_um2 else "",
        f"{_range(target.width_um)} µm across" if target.width_um else "",
    ]
    if any(sizes):
        text += f", in regions {' and '.join(filter(None, sizes))}"
    if target.hottest_mm2:
        text = f"the round field of {target.hottest_mm2:g} mm² with the most {text}"
    place = _position(target.position or Position())
    return f"{text}, {place}" if place else text


def short_name(target: Target) -> str:
    """A name of at most 24 characters for an annotation, such as "Dense lymphocytes"."""
    population, types = target.population, target.population.types
    if target.hottest_mm2:
        return f"Hottest {target.hottest_mm2:.3g} mm²"
    if population.is_compartment or population.classes:
        name = _ZONES[population.zone] if population.zone else _population(population)
        name = name if len(name) <= MAX_NAME or " or " not in name else "tissue"
        return name[0].upper() + name[1:MAX_NAME]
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


def _population(population: Population, as_cells: bool = False) -> str:
    if population.zone:
        return ("" if population.zone is Zone.TISSUE else "the ") + _ZONES[population.zone]
    if population.tissue == {"Stroma", "Immune cells"}:
        tissue = "stroma"  # with the infiltrate in it
    else:
        tissue = " or ".join(map(_class_name, sorted(population.tissue)))
    if population.is_compartment and not as_cells:
        return tissue
    nouns = [noun for kind, noun in _NOUNS.items() if kind in population.types]
    nouns += [f'"{name}" nuclei' for name in sorted(population.classes)]
    text = " ".join([*_adjectives(population), " or ".join(nouns) or "nuclei"])
    return f"{text} of {tissue}" if population.tissue - {"Epithelium", "Stroma"} else text


def _class_name(name: str) -> str:
    usual = {"Tumor": "tumour", "Benign": "benign epithelium", "Immune cells": "immune infiltrate"}
    return usual.get(name, name.lower()) if name in _USUAL_CLASSES else name


def _relation(relation: Relation) -> str:
    other, distance = _population(relation.other), relation.distance_um
    if relation.share:
        share = _range(relation.share, 0.01)
        return f"where {share}% of the tissue within {SHARE_RADIUS_UM} µm is {other}"
    if distance and distance.most is None:
        return f"more than {distance.least:g} µm from {other}"
    if distance:
        within = f"within {distance.most:g} µm of"
        return f"{f'{_range(distance)} µm from' if distance.least else within} {other}"
    if relation.link is Link.AMONG and relation.other.is_compartment:
        return f"in {other}"
    return f"{'far from' if relation.link is Link.FAR else relation.link} {other}"


def _range(bounds: Bounds, unit: float = 1) -> str:
    least, most = (end and f"{end / unit:g}" for end in (bounds.least, bounds.most))
    if least is None or most is None:
        return f"at most {most}" if least is None else f"at least {least}"
    return str(least) if least == most else f"{least} to {most}"


def _position(position: Position) -> str:
    if position.x == position.y == 0:
        return "centre"
    row = {None: "", -1: "upper", 0: "middle", 1: "lower"}[position.y]
    column = {None: "", -1: "left", 0: "centre", 1: "right"}[position.x]
    return f"{row} {column}" if row and column else f"{row or column} part" if row or column else ""
