"""What an expression means, as features that can be measured on nuclei and on a tissue map."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum
from typing import Any


class CellType(StrEnum):
    EPITHELIAL = "Epithelial"
    LYMPHOCYTE = "Lymphocyte"
    STROMAL = "Stromal"


class Degree(IntEnum):
    LOW = -1
    HIGH = 1


class Arrangement(StrEnum):
    CLUSTERED = "clustered"
    """Nuclei touch or nearly touch others of their kind."""
    SINGLE = "single"
    """Nuclei stand apart from others of their kind."""
    ALIGNED = "aligned"
    """Long axes run parallel, as in fascicles."""
    LINEAR = "linear"
    """Centres lie along a line, as in cords and single files."""


class Zone(StrEnum):
    """A part of the slide, whatever class of tissue lies there."""

    TISSUE = "tissue"
    """All of it."""
    BULK = "bulk"
    """A tumour's nests, and what lies between them."""
    MARGIN = "margin"
    """A band on both sides of the bulk's border."""
    CORE = "core"
    """The bulk without its margin."""


@dataclass(frozen=True)
class Bounds:
    """A range with both of its ends. An end left at None is open."""

    least: float | None = None
    most: float | None = None

    def holds(self, values: Any) -> Any:
        """Whether a number, or each of an array's, is in the range."""
        most = math.inf if self.most is None else self.most
        return (values >= (self.least or 0)) & (values <= most)

    def __and__(self, other: "Bounds | None") -> "Bounds":
        both = (self, other or self)
        return Bounds(
            max((each.least for each in both if each.least is not None), default=None),
            min((each.most for each in both if each.most is not None), default=None),
        )


@dataclass(frozen=True)
class Population:
    """A kind of nuclei or of tissue. A feature left at None is not asked for.

    "Lymphocytes" has only `types`, "necrosis" only `tissue`, and "stroma" both.
    """

    types: frozenset[CellType] = frozenset()
    """Any of these. Empty means nuclei of every type."""
    density: Degree | None = None
    size: Degree | None = None
    elongation: Degree | None = None
    darkness: Degree | None = None
    variation: Degree | None = None
    """Spread of nuclear size among neighbours: high is pleomorphic, low is uniform."""
    arrangement: Arrangement | None = None
    tissue: frozenset[str] = frozenset()
    """Any of these classes of the tissue model. Empty means anywhere."""
    zone: Zone | None = None
    """With a zone of a tumour, `tissue` holds the classes that count as tumour."""
    classes: frozenset[str] = frozenset()
    """Any of these classes of a user's own nuclei, in place of `types`."""

    @property
    def is_plain(self) -> bool:
        """Whether it asks for no look, density or arrangement."""
        looks = (self.density, self.size, self.elongation, self.darkness, self.variation)
        return not (any(looks) or self.arrangement)

    @property
    def is_compartment(self) -> bool:
        """Whether the tissue map alone shows it. Each part of the map is a cluster already."""
        clustered = self.arrangement is Arrangement.CLUSTERED
        return (
            bool(self.tissue) and (replace(self, arrangement=None) if clustered else self).is_plain
        )


class Link(StrEnum):
    NEAR = "near"
    """Beside, around, or together with the other population."""
    AMONG = "among"
    """Inside the other population, or surrounded by it."""
    WITHOUT = "without"
    """The other population is absent from the place."""
    FAR = "far"
    """Well away from the other population."""
    OUTSIDE = "outside"
    """Anywhere but in the other, which is a part of the tissue map."""
    SHARE = "share"
    """The other makes up a stated share of the tissue within `SHARE_RADIUS_UM`."""


SHARE_RADIUS_UM = 250


@dataclass(frozen=True)
class Relation:
    link: Link
    other: Population
    distance_um: Bounds | None = None
    """To the other's edge, or to its nearest nucleus. It goes with `NEAR` or `FAR`."""
    share: Bounds | None = None
    """From 0 to 1. It goes with `SHARE`."""


@dataclass(frozen=True)
class Position:
    """A part of the searched area. On each axis -1 is left or top, 0 the middle, 1 the far end."""

    x: int | None = None
    y: int | None = None


@dataclass(frozen=True)
class Target:
    """One thing to find. Everything in it must hold together."""

    population: Population
    relations: tuple[Relation, ...] = ()
    position: Position | None = None
    extent: Degree | None = None
    """Size of the region itself: "small cluster" is low, "large sheet" is high."""
    cells: Bounds | None = None
    """How many of its nuclei a region holds."""
    area_um2: Bounds | None = None
    width_um: Bounds | None = None
    """The greatest distance across a region."""
    hottest_mm2: float | None = None
    """Asks for the field of this area that holds the most of the population."""

    @property
    def states_size(self) -> bool:
        """Whether it bounds the cells, area or width of a region."""
        return bool(self.cells or self.area_um2 or self.width_um)

    @property
    def populations(self) -> tuple[Population, ...]:
        """Its own, and then those of its relations."""
        return (self.population, *(relation.other for relation in self.relations))


@dataclass(frozen=True)
class Knowledge:
    """A term of the expression, and one sentence on how it looks on a slide."""

    term: str
    looks: str
    source: str = "glossary"
    """"glossary", or the name of the language model that wrote `looks`."""

    def __str__(self) -> str:
        return f"{self.term} - {self.looks}"


@dataclass(frozen=True)
class Reading:
    """All that was made of an expression. A place matches when any one target does."""

    expression: str
    targets: tuple[Target, ...]
    unused: tuple[str, ...] = ()
    """Words and phrases, as typed, that carry meaning but had no effect on `targets`."""
    notes: tuple[str, ...] = ()
    """Limits that the user must see, such as that tumour is not told from benign epithelium."""
    knowledge: tuple[Knowledge, ...] = ()
