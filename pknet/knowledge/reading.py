"""What an expression means, as features that can be measured on nuclei."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum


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


@dataclass(frozen=True)
class Population:
    """A kind of nuclei. A feature left at None is not asked for."""

    types: frozenset[CellType] = frozenset()
    """Any of these. Empty means nuclei of every type."""
    density: Degree | None = None
    size: Degree | None = None
    elongation: Degree | None = None
    darkness: Degree | None = None
    variation: Degree | None = None
    """Spread of nuclear size among neighbours: high is pleomorphic, low is uniform."""
    arrangement: Arrangement | None = None


class Link(StrEnum):
    NEAR = "near"
    """Beside, around, or together with the other population."""
    AMONG = "among"
    """Inside the other population, or surrounded by it."""
    WITHOUT = "without"
    """The other population is absent from the place."""
    FAR = "far"
    """Well away from the other population."""


@dataclass(frozen=True)
class Relation:
    link: Link
    other: Population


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
