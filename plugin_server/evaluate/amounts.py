"""What a figure is made of. Amounts add up over regions and slides, and give its interval."""

from dataclasses import dataclass
from enum import StrEnum, auto

import scipy

from plugin_server.evaluate.places import places_in
from plugin_server.query import nodes as q
from plugin_server.query.definitions import stroma_share_of

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2


class Rule(StrEnum):
    """How a figure follows from its amounts."""

    AREA = auto()
    COUNT = auto()
    DENSITY = auto()
    """A count over an area."""
    COVER = auto()
    """The same, up to 1."""
    PROPORTION = auto()
    """Some nuclei among others."""
    QUOTIENT = auto()
    """Any other, such as a share by area or a mean."""
    GREATEST = auto()
    LEAST = auto()
    """These two do not add up: of several rows, one has the figure."""


@dataclass(frozen=True)
class Amounts:
    """A figure's numerator and denominator, and the Unknown that may belong to them."""

    over: float = 0
    under: float = 0
    """In the unit that makes the figure `over / under`. A count or an area has none."""
    unknown: float = 0
    """What may belong to `over`, and would leave `under` as it is."""
    unknown_over: float = 0
    unknown_under: float = 0
    """What may belong to `under`, and the most that this would bring to `over`."""

    def value(self, rule: Rule) -> float | None:
        """None if there is nothing to divide by."""
        if rule in (Rule.AREA, Rule.COUNT):
            return self.over
        if not self.under:
            return None
        return min(self.over / self.under, 1) if rule is Rule.COVER else self.over / self.under

    def interval(self, rule: Rule) -> tuple[float, float]:
        """From none of the Unknown to all of it, widened by the exact limits of a count.

        Those are Garwood's for a count and Clopper and Pearson's for a proportion.
        """
        under = 1 if rule in (Rule.AREA, Rule.COUNT) else self.under
        most, wider = self.over + self.unknown, under + self.unknown_under
        high = max(_upper(most, under, rule), _upper(most + self.unknown_over, wider, rule))
        return _lower(self.over, wider, rule), high

    def extremes(self, rule: Rule) -> tuple[float, float]:
        """The figure with none of the Unknown and with all of it, without counting error."""
        most, wider = self.over + self.unknown, self.under + self.unknown_under
        ends = (self.over, wider), (most, self.under), (most + self.unknown_over, wider)
        values = [Amounts(*each).value(rule) or 0 for each in ends]
        return min(values), max(values)


def rule_of(quantity: q.Quantity) -> Rule | None:
    """None for a figure that cannot be pooled, such as a median."""
    match quantity:
        case q.Count(q.Hotspot()) | q.Density(q.Hotspot()) | q.Extent():
            return Rule.GREATEST
        case q.Gap(end=end):
            return Rule(end)
        case _ if isinstance((stroma_share_of(quantity) or [None])[0], q.StromaField):
            return Rule.GREATEST
        case _ if places_in(quantity) or any(getattr(it, "largest", 0) for it in q.walk(quantity)):
            return None
        case q.Score(q.Hotspot(), _):
            return Rule.GREATEST
        case q.Score(_, "H-score"):
            return Rule.QUOTIENT
        case q.Count():
            return Rule.COUNT
        case q.Area():
            return Rule.AREA
        case q.Density():
            return Rule.DENSITY
        case q.Cover():
            return Rule.COVER
        case q.Share(q.Nuclei()):
            return Rule.PROPORTION
        case q.Share() | q.Statistic(average="mean") | q.Distance(average="mean"):
            return Rule.QUOTIENT
        case q.Ratio(over, under) if {rule_of(over), rule_of(under)} <= {Rule.AREA, Rule.COUNT}:
            return Rule.QUOTIENT
    return None


def _lower(over: float, under: float, rule: Rule) -> float:
    if rule in (Rule.AREA, Rule.QUOTIENT) or not over:
        return over / under
    if rule is Rule.PROPORTION:
        return float(scipy.special.betaincinv(over, under - over + 1, _TAIL))
    density = float(scipy.special.gammaincinv(over, _TAIL)) / under
    return min(density, 1) if rule is Rule.COVER else density


def _upper(over: float, under: float, rule: Rule) -> float:
    if rule is Rule.AREA:
        return over
    if rule is Rule.QUOTIENT or (rule is Rule.PROPORTION and over >= under):
        return min(over / under, 1)
    if rule is Rule.PROPORTION:
        return float(scipy.special.betaincinv(over + 1, under - over, 1 - _TAIL))
    density = float(scipy.special.gammaincinv(over + 1, 1 - _TAIL)) / under
    return min(density, 1) if rule is Rule.COVER else density
