"""What one region holds, and what is too uncertain there to be measured."""

import math
from functools import lru_cache

import numpy as np

from plugin_server.core.area import Area
from plugin_server.core.classes import UNKNOWN
from plugin_server.core.lazy import cached_property
from plugin_server.evaluate import scores
from plugin_server.evaluate.census import Rows
from plugin_server.evaluate.coverage import MOST_UNCOVERED
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.masks import Plot
from plugin_server.evaluate.miscounts import why_miscounted, why_understated
from plugin_server.evaluate.parts import Parts
from plugin_server.evaluate.unknown_nuclei import why_untyped
from plugin_server.evaluate.unknown_tissue import MOST_UNKNOWN, Part, compared_parts
from plugin_server.query import nodes as q
from plugin_server.query.definitions import TISSUE
from plugin_server.query.printer import describe
from plugin_server.query.vocabulary import Vocabulary

LEAST_MM2 = 0.001
"""On less tissue than this, a density or a share would be noise."""


class Region:
    """One region within an evaluator's area. What regions share is found once."""

    def __init__(self, evaluator: Evaluator, region: Area | None = None) -> None:
        self._evaluator, self._region = evaluator, region or evaluator.area
        self._why_untyped: dict[q.Nuclei, str] = {}

    @property
    def evaluator(self) -> Evaluator:
        """What selects the zones and the nuclei."""
        return self._evaluator

    @cached_property
    def plot(self) -> Plot:
        """The region on the map."""
        is_whole = self._region is self._evaluator.area
        return self._evaluator.plot if is_whole else Plot(self._evaluator.map, self._region)

    @cached_property
    def class_mm2(self) -> dict[str, float]:
        """The area of each class of the map, with Unknown."""
        return self._evaluator.map.areas_mm2(self._region)

    @cached_property
    def unknown_share(self) -> float:
        """Of the region's tissue."""
        return self.class_mm2[UNKNOWN] / (self.mm2(TISSUE) or 1)

    @property
    def has_unknown_nuclei(self) -> bool:
        """Whether the cell model left any nucleus of the evaluator's area Unknown."""
        return self._evaluator.census.has_unknown

    def mm2(self, zone: q.Zone) -> float:
        """The area of a zone's tissue."""
        if isinstance(zone, q.Tissue) and not self._evaluator.vocabulary.is_part_of_epithelium(
            zone
        ):
            return sum(self.class_mm2[it] for it in self._evaluator.vocabulary.tissue_classes(zone))
        return self.plot.mm2(self._evaluator.tissue_in(zone))

    def rows(self, nuclei: q.Nuclei) -> Rows:
        """The census's rows of those that lie in the region."""
        return self._rows.compress(self._evaluator.chosen(nuclei).take(self._rows))

    def structures(self, node: q.Structures) -> Parts:
        """Those that reach into the region."""
        parts = self._evaluator.structures(node)
        window, shares = parts.grid.cover(self._region)
        return parts.keeping(
            np.bincount(parts.numbers[window][shares > 0], None, len(parts.kept)) > 0
        )

    def typed_nuclei(self, query: q.Node) -> tuple[q.Nuclei, ...]:
        """The nuclei of some types that a query rests on."""
        return _typed_nuclei(query, self._evaluator.vocabulary)

    def why_miscounted(self, query: q.Node) -> str:
        """Why the model cannot count the query's nuclei in its tissue, or else ""."""
        return why_miscounted(query, self._evaluator.vocabulary, self.mm2)

    def why_understated(self, sought: q.Node) -> str:
        """Why the map's amount of that tissue is only the least that there is, or else ""."""
        return why_understated(sought, self._evaluator.vocabulary)

    def why_untyped(self, query: q.Node) -> str:
        """Why too many nuclei are Unknown to say anything of the query's types, or else ""."""
        for node in self.typed_nuclei(query):
            if node not in self._why_untyped:
                self._why_untyped[node] = why_untyped(self._evaluator, node, self._rows)
            if self._why_untyped[node]:
                return self._why_untyped[node]
        return ""

    def why_undecided(self, query: q.Node) -> str:
        """Why too much epithelium is Unknown to say anything of the query's kinds, or else ""."""
        undecided = self._evaluator.undecided(query)
        if not undecided or (mm2 := self.plot.mm2(undecided)) < LEAST_MM2:
            return ""
        share = mm2 / self.plot.mm2(self._evaluator.epithelium)
        reason = f"The model leaves the kind of {share:.0%} of the epithelium Unknown."
        return reason if share > MOST_UNKNOWN else ""

    def why_uncovered(self, zone: q.Zone) -> str:
        """Why the user's own nuclei can give no density in a zone, or else ""."""
        evaluator = self._evaluator
        if not evaluator.vocabulary.given:
            return ""
        mask = self.plot.mask(evaluator.tissue_in(zone))
        if (share := evaluator.coverage.uncovered_share(evaluator.map, mask)) <= MOST_UNCOVERED:
            return ""
        return (
            f"The nuclei given do not reach {share:.0%} of this tissue. "
            "Give the region in which they were detected."
        )

    def _why_unmapped(self, quantity: q.Quantity) -> str:
        parts = compared_parts(quantity, self._evaluator.vocabulary)
        if parts is None or not self.unknown_share:
            return ""
        if self._unnamed_share > MOST_UNKNOWN:
            return (
                f"The map leaves {self.unknown_share:.0%} of the tissue Unknown, which is too much "
                "for this figure."
            )
        for part in parts:
            zone, frame_mm2 = q.both(part.classes, part.frame), self.mm2(part.frame)
            unknown, named = self._may_be_mm2(part), self.mm2(zone)
            floor = math.inf if part.twofold_from is None else part.twofold_from
            too_much = part.most_of_frame and unknown > MOST_UNKNOWN * frame_mm2
            if too_much or (unknown > named and unknown > floor * frame_mm2):
                return (
                    f"Beside {named:.2g} mm² of {describe(zone)}, the map leaves {unknown:.2g} mm² "
                    "Unknown that may be more of it, which could overturn this figure."
                )
        return ""

    def may_miss(self, query: q.Node) -> bool:
        """Whether much of the tissue is Unknown, and may belong to the classes that it names."""
        known = self._evaluator.vocabulary
        nodes = (
            q.Tissue(it.role) if isinstance(it, q.Nuclei) and known.is_told_by_map(it) else it
            for it in q.walk(query)
        )
        zones = (it for it in nodes if isinstance(it, q.Tissue | q.Bulk | q.Margin))
        return any(it != TISSUE and self._may_read_low(it) for it in zones)

    def _may_read_low(self, zone: q.Zone) -> bool:
        if self._unnamed_share > MOST_UNKNOWN:
            return True
        mm2 = self._may_be_mm2(Part(zone, TISSUE)) if isinstance(zone, q.Tissue) else 0
        return mm2 > MOST_UNKNOWN * self.mm2(TISSUE)

    def _may_be_mm2(self, part: Part) -> float:
        return self.plot.mm2(self._evaluator.may_be(part))

    @cached_property
    def _unnamed_share(self) -> float:
        """Of the region's tissue, that which the default map does not name either."""
        return self.plot.mm2(self._evaluator.unnamed) / (self.mm2(TISSUE) or 1)

    @cached_property
    def _rows(self) -> Rows:
        return self._evaluator.census.rows_in(self._region)


@lru_cache(256)
def _typed_nuclei(query: q.Node, vocabulary: Vocabulary) -> tuple[q.Nuclei, ...]:
    nodes = scores.nuclei_named(query)
    return tuple(it for it in nodes if vocabulary.is_typed(it))
