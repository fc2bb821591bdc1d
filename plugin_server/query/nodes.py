"""The typed query: what to find or to measure, whichever words asked for it.

A query is a tree of frozen values. Lengths are in µm, and shares run from 0 to 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from enum import StrEnum, auto
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field

from plugin_server.core.classes import Role

FARTHEST_UM = 20_000
MOST_HOTSPOT_CELLS = 5000
SMALLEST_FIELD_MM2, LARGEST_DISSECTION_MM2 = 0.05, 400
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Length = Annotated[float, Field(ge=0, le=FARTHEST_UM)]
FieldArea = Annotated[float, Field(ge=0.001, le=100)]
Whole = Annotated[int, Field(gt=0, le=100_000)]
Side = Literal[-1, 0, 1]
Column = Literal["area_um2", "diameter_um", "elongation", "darkness"]
"""A figure that each nucleus has."""
Average = Literal["mean", "median"]
Nests = Literal["tumour", "epithelium"]
"""What a bulk is made of."""
Grade = Literal["", "negative", "positive", "1+", "2+", "3+"]
ScoreName = Literal["positive share", "H-score", "Allred score"]
Comparison = Literal["at least", "more than", "at most", "less than"]


@dataclass(frozen=True)
class Node:
    """Base of every part of a query."""

    __pydantic_config__ = ConfigDict(extra="forbid")


N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class Bounds(Node):
    """A range with both of its ends. An end left at None is open."""

    least: Amount | None = None
    most: Amount | None = None

    def holds(self, values: Any) -> Any:
        """Whether a number, or each of an array's, is in the range."""
        most = math.inf if self.most is None else self.most
        return (values >= (self.least or 0)) & (values <= most)

    def __and__(self, other: Bounds | None) -> Bounds:
        both = (self, other or self)
        return Bounds(
            max((each.least for each in both if each.least is not None), default=None),
            min((each.most for each in both if each.most is not None), default=None),
        )


@dataclass(frozen=True)
class Tissue(Node):
    """The classes of the tissue map that have a role, or a name. With neither, all tissue."""

    role: Role | None = None
    name: str = ""
    exactly: bool = False
    """The name leaves out its subclasses: "Tumor" is not "Tumor: Solid"."""
    kind: Literal["tissue"] = "tissue"


@dataclass(frozen=True)
class Bulk(Node):
    """A tumour's nests, with all the tissue that lies between them."""

    nests: Nests = "tumour"
    kind: Literal["bulk"] = "bulk"


@dataclass(frozen=True)
class Margin(Node):
    """The tissue in a band along the border of the bulk."""

    inside_um: Length = 500
    outside_um: Length = 500
    nests: Nests = "tumour"
    kind: Literal["margin"] = "margin"


@dataclass(frozen=True)
class Fault(Node):
    """Where the image is out of focus, or weakly stained."""

    fault: Literal["blur", "fading"]
    kind: Literal["fault"] = "fault"


@dataclass(frozen=True)
class Stained(Node):
    """Where the DAB of an immunostain reaches the threshold of 1+."""

    kind: Literal["stained"] = "stained"


@dataclass(frozen=True)
class Within(Node):
    """All that is more than `from_um` and up to `to_um` away. Inside a zone, the distance is 0."""

    of: Zone | Nuclei
    from_um: Length | None = None
    to_um: Length | None = None
    nth: Annotated[int, Field(gt=0, le=100)] = 1
    """A distance to nuclei is to the nth nearest."""
    kind: Literal["within"] = "within"


@dataclass(frozen=True)
class Rich(Node):
    """Where a zone makes up a share of the tissue within 250 µm."""

    of: Zone
    share: Bounds
    kind: Literal["rich"] = "rich"


@dataclass(frozen=True)
class Half(Node):
    """A half of the searched area. On each axis -1 is left or top, and 0 the central half."""

    x: Side | None = None
    y: Side | None = None
    kind: Literal["half"] = "half"


@dataclass(frozen=True)
class And(Node):
    """What lies in every one of the zones."""

    zones: Annotated[tuple[Zone, ...], Field(min_length=2)]
    kind: Literal["and"] = "and"


@dataclass(frozen=True)
class Or(Node):
    """What lies in any of the zones."""

    zones: Annotated[tuple[Zone, ...], Field(min_length=2)]
    kind: Literal["or"] = "or"


@dataclass(frozen=True)
class Not(Node):
    """What lies outside a zone. Unknown tissue is not known to lie outside a class."""

    zone: Zone
    kind: Literal["not"] = "not"


class Trait(StrEnum):
    """A look or an arrangement of nuclei. `evaluate.traits` has the figure behind each."""

    DENSE = auto()
    SPARSE = auto()
    CLUSTERED = auto()
    SINGLE = auto()
    ALIGNED = auto()
    LINEAR = auto()
    LARGE = auto()
    SMALL = auto()
    ELONGATED = auto()
    ROUND = auto()
    DARK = auto()
    PALE = auto()
    PLEOMORPHIC = auto()
    UNIFORM = auto()


@dataclass(frozen=True)
class Limit(Node):
    """A range for one figure of a nucleus."""

    column: Column
    bounds: Bounds


@dataclass(frozen=True)
class Nuclei(Node):
    """The nuclei whose class has a role, or a name. With neither, those of every class."""

    role: Role | None = None
    name: str = ""
    others: bool = False
    """The nuclei of all other classes are meant."""
    where: tuple[Trait | Limit, ...] = ()
    inside: Zone | None = None
    exactly: bool = False
    """The name leaves out its subclasses: "Tumor" is not "Tumor: Positive"."""
    grade: Grade = ""
    """Only those with this grade of a marker."""
    kind: Literal["nuclei"] = "nuclei"


@dataclass(frozen=True)
class Structures(Node):
    """The connected parts of a zone, or the groups of some nuclei. Each is taken whole or not."""

    of: Zone | Nuclei
    cells: Bounds | None = None
    area_um2: Bounds | None = None
    width_um: Bounds | None = None
    """The greatest distance across."""
    inside: Zone | None = None
    """Its distances are from a structure's nearest point. Any other zone must hold most of it."""
    largest: Whole | None = None
    """Keep only so many, by area."""
    kind: Literal["structures"] = "structures"

    @property
    def is_sized(self) -> bool:
        """Whether it bounds the cells, area or width of a structure."""
        return bool(self.cells or self.area_um2 or self.width_um)


@dataclass(frozen=True)
class Hotspot(Node):
    """The round field of an area that holds the most of some nuclei."""

    of: Nuclei
    mm2: FieldArea
    cells: Annotated[int, Field(gt=0, le=MOST_HOTSPOT_CELLS)] | None = None
    """If set, the field is just wide enough for so many cells of any grade, and `mm2` at most."""
    kind: Literal["hotspot"] = "hotspot"


@dataclass(frozen=True)
class StromaField(Node):
    """The round field that is richest in stroma, of those with tumour at all four borders."""

    mm2: Annotated[float, Field(ge=SMALLEST_FIELD_MM2, le=100)] = 3.1
    nests: Nests = "tumour"
    kind: Literal["stroma_field"] = "stroma_field"


@dataclass(frozen=True)
class Dissection(Node):
    """The compact outline of so much tissue with the most of some nuclei, if they reach a share."""

    of: Nuclei = Nuclei(Role.TUMOUR)
    mm2: Annotated[float, Field(ge=SMALLEST_FIELD_MM2, le=LARGEST_DISSECTION_MM2)] = 5
    share: Annotated[float, Field(ge=0, le=1)] = 0.2
    kind: Literal["dissection"] = "dissection"


@dataclass(frozen=True)
class Line(Node):
    """The lines of the ROI, or those with a name or class. Only distances to it are taken."""

    name: str = ""
    kind: Literal["line"] = "line"


@dataclass(frozen=True)
class Ink(Node):
    """Artefact and pen at the tissue's surface, which stand for the ink of a margin."""

    kind: Literal["ink"] = "ink"


Zone = Annotated[
    (Tissue | Bulk | Margin | Fault | Within | Rich | Half | And | Or | Not | Structures)
    | (StromaField | Dissection | Line | Stained),
    Field(discriminator="kind"),
]
Objects = Annotated[Nuclei | Structures | Hotspot, Field(discriminator="kind")]
Target = Zone | Nuclei | Hotspot


@dataclass(frozen=True)
class Count(Node):
    """How many nuclei or structures there are, or how many nuclei a hotspot holds."""

    of: Objects
    kind: Literal["count"] = "count"


@dataclass(frozen=True)
class Density(Node):
    """A count for so many mm² of the tissue that the objects were sought in."""

    of: Objects
    per_mm2: FieldArea = 1
    kind: Literal["density"] = "density"


@dataclass(frozen=True)
class Area(Node):
    """How much tissue a zone holds."""

    of: Zone
    unit: Literal["mm²", "µm²"] = "mm²"
    kind: Literal["area"] = "area"


@dataclass(frozen=True)
class Share(Node):
    """The share of `whole` that is also `part`: by number for nuclei, and by area for zones."""

    part: Zone | Nuclei
    whole: Zone | Nuclei
    kind: Literal["share"] = "share"


@dataclass(frozen=True)
class Ratio(Node):
    """One quantity for each `per` of another."""

    over: Quantity
    under: Quantity
    per: Whole = 1
    kind: Literal["ratio"] = "ratio"


@dataclass(frozen=True)
class Cover(Node):
    """The share of their zone that lymphocytes cover, as in a TIL score."""

    of: Nuclei
    kind: Literal["cover"] = "cover"


@dataclass(frozen=True)
class Statistic(Node):
    """The average of one figure over some nuclei."""

    of: Nuclei
    column: Column
    average: Average = "median"
    kind: Literal["statistic"] = "statistic"


@dataclass(frozen=True)
class Distance(Node):
    """The average distance from some nuclei to a zone, or to the nearest of other nuclei."""

    of: Nuclei
    to: Zone | Nuclei
    average: Average = "median"
    kind: Literal["distance"] = "distance"


@dataclass(frozen=True)
class Extent(Node):
    """The greatest distance across any one connected part of a zone."""

    of: Zone
    kind: Literal["extent"] = "extent"


@dataclass(frozen=True)
class Gap(Node):
    """The least or the greatest distance from any point of one thing to the nearest of another."""

    of: Zone | Nuclei
    to: Zone | Nuclei | Ink
    end: Literal["least", "greatest"] = "least"
    kind: Literal["gap"] = "gap"


@dataclass(frozen=True)
class Score(Node):
    """A score of an immunostain, over some nuclei or over the cells of a hotspot."""

    of: Nuclei | Hotspot
    score: ScoreName
    kind: Literal["score"] = "score"


Quantity = Annotated[
    Count | Density | Area | Share | Ratio | Cover | Statistic | Distance | Extent | Gap | Score,
    Field(discriminator="kind"),
]


@dataclass(frozen=True)
class Verdict(Node):
    """A comparison of a quantity with a number, and the words for each outcome."""

    comparison: Comparison
    number: Amount
    words: tuple[str, str] = ("Yes", "No")

    def of(self, value: float) -> str:
        """The word for `value`."""
        if value == self.number:
            return self.words[not self.comparison.startswith("at ")]
        return self.words[(value > self.number) != (self.comparison in ("at least", "more than"))]


@dataclass(frozen=True)
class Find(Node):
    """The regions that match any of the targets."""

    targets: Annotated[tuple[Target, ...], Field(min_length=1)]
    order: Literal["score", "area"] = "score"
    top: Whole | None = None
    kind: Literal["find"] = "find"


@dataclass(frozen=True)
class Measure(Node):
    """Some figures. With a `verdict`, there is one."""

    quantities: Annotated[tuple[Quantity, ...], Field(min_length=1)]
    verdict: Verdict | None = None
    kind: Literal["measure"] = "measure"


@dataclass(frozen=True)
class Open(Node):
    """A question for a vision-language model, whose patches go where `focus` is."""

    text: str
    focus: tuple[Target, ...] = ()
    measure: Literal["presence", "composition"] | None = None
    """What the measurements can say first: whether `focus` is there, or what is."""
    kind: Literal["open"] = "open"


Query = Annotated[Find | Measure | Open, Field(discriminator="kind")]


def both(*zones: Zone | None) -> Zone:
    """What lies in all of the zones, with no nested or repeated part."""
    parts = tuple(dict.fromkeys(part for zone in zones for part in conjuncts(zone)))
    return And(parts) if parts[1:] else parts[0] if parts else Tissue()


def either(*zones: Zone) -> Zone:
    """What lies in any of the zones, with no nested or repeated part."""
    nested = (zone.zones if isinstance(zone, Or) else (zone,) for zone in zones)
    parts = tuple(dict.fromkeys(part for each in nested for part in each))
    return Or(parts) if parts[1:] else parts[0]


def conjuncts(zone: Zone | None) -> tuple[Zone, ...]:
    """The zones that `both` would make `zone` of."""
    return zone.zones if isinstance(zone, And) else (zone,) if zone else ()


def walk(value: object) -> Iterator[Node]:
    """Every node in a node or in a tuple of them, each before its parts."""
    if isinstance(value, Node):
        yield value
        value = tuple(vars(value).values())
    for part in value if isinstance(value, tuple) else ():
        yield from walk(part)


def rewritten(node: N, rule: Callable[[Any], Any]) -> N:
    """`node` with `rule` applied to each node in it, from the leaves up."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        return rewritten(value, rule) if isinstance(value, Node) else value

    parts = {field.name: visit(getattr(node, field.name)) for field in fields(node)}
    changed: N = rule(replace(node, **parts))
    return changed
