"""What a query is about: zones of tissue, and the nuclei and structures in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Annotated, Any, Literal

from pydantic import Field

from plugin_server.core.classes import Role
from plugin_server.query.nodes.tree import Amount, FieldArea, Node, Whole

FARTHEST_UM = 20_000
MOST_HOTSPOT_CELLS = 5000
SMALLEST_FIELD_MM2, LARGEST_DISSECTION_MM2 = 0.05, 400
Length = Annotated[float, Field(ge=0, le=FARTHEST_UM)]
Side = Literal[-1, 0, 1]
Column = Literal["area_um2", "diameter_um", "elongation", "darkness"]
"""A figure that each nucleus has."""
Nests = Literal["tumour", "epithelium"]
"""What a bulk is made of."""
Grade = Literal["", "negative", "positive", "1+", "2+", "3+"]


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
