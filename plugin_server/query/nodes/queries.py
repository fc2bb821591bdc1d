"""The roots of a query: regions to find, figures to measure, or a question for a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from plugin_server.query.nodes.quantities import Quantity
from plugin_server.query.nodes.targets import Target
from plugin_server.query.nodes.tree import Amount, Node, Whole

Comparison = Literal["at least", "more than", "at most", "less than"]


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
