"""The figures that can be measured of zones and objects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from plugin_server.query.nodes.targets import Column, Hotspot, Ink, Nuclei, Objects, Zone
from plugin_server.query.nodes.tree import FieldArea, Node, Whole

Average = Literal["mean", "median"]
ScoreName = Literal["positive share", "H-score", "Allred score"]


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
