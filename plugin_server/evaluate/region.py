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
from plugin_server.evaluate.places import places_in
from plugin_server.evaluate.unknown_nuclei import why_untyped
from plugin_server.evaluate.unknown_tissue import MOST_UNKNOWN, Part, compared_parts, reads_map
from plugin_server.evaluate.widest import widest_of
from plugin_server.query import nodes as q
from plugin_server.query.definitions import TISSUE
from plugin_server.query.printer import describe
from plugin_server.query.vocabulary import Vocabulary

LEAST_MM2 = 0.001
"""On less tissue than this, a density or a share would be noise."""
FEWEST_TO_AFFIRM = 10
_SPECK_UM2, _SPECK_SHARE = 10_000, 0.05
"""A tissue with no piece of this area, and less than this share, is not said to be present."""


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
        """Why a model's card says that it cannot measure what the query names, or else ""."""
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

    def why_hidden(self, sought: q.Target, any_shown: bool = True) -> str:
        """Why Unknown tissue may hold what seems to be absent, or most of what is "far". Or "".

        Without `any_shown`, the little that there may be counts as none.
        """
        if isinstance(sought, q.Hotspot):
            sought = sought.of
        known = self._evaluator.vocabulary
        if places_in(sought) or not reads_map(sought, known):
            return ""
        found = self.amount(sought) if any_shown else 0
        if found and not _shuns(sought):
            return ""
        if not self._evaluator.map.mask(UNKNOWN).any() or not self.widest.affirms(sought):
            return ""
        if self.widest.amount(sought) <= 2 * self.amount(sought):
            return ""
        if found:
            return f"The map's Unknown tissue could more than double the {describe(sought)}."
        return f"The map leaves tissue Unknown, so there may be {describe(sought)}."

    def amount(self, sought: q.Zone | q.Nuclei) -> float:
        """How many nuclei or structures there are, or the mm² of any other zone."""
        if isinstance(sought, q.Nuclei):
            return int(np.count_nonzero(self._evaluator.chosen(sought).take(self._rows)))
        if isinstance(sought, q.Structures):
            return int(self.structures(sought).kept.sum())
        return self.mm2(sought)

    def affirms(self, sought: q.Zone | q.Nuclei) -> bool:
        """Whether it is there, beyond the specks and stray nuclei that any slide has."""
        if isinstance(sought, q.Nuclei | q.Structures):
            return self.amount(sought) >= (FEWEST_TO_AFFIRM if isinstance(sought, q.Nuclei) else 1)
        if (mm2 := self.mm2(sought)) and mm2 >= _SPECK_SHARE * self.mm2(TISSUE):
            return True
        pieces = q.Structures(sought, area_um2=q.Bounds(_SPECK_UM2))
        return bool(self.structures(pieces).kept.any())

    @cached_property
    def widest(self) -> "Region":
        """The same region, if its Unknown tissue were whatever suits a query."""
        return _WidestRegion(widest_of(self._evaluator), self._region)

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


class _WidestRegion(Region):
    def mm2(self, zone: q.Zone) -> float:
        """A class has more here than the map's own area of it."""
        return self.plot.mm2(self._evaluator.tissue_in(zone))


def _shuns(sought: q.Node) -> bool:
    """Whether it must lie far from something."""
    return any(
        (isinstance(it, q.Within) and bool(it.from_um))
        or (isinstance(it, q.Not) and isinstance(it.zone, q.Within))
        for it in q.walk(sought)
    )


@lru_cache(256)
def _typed_nuclei(query: q.Node, vocabulary: Vocabulary) -> tuple[q.Nuclei, ...]:
    nodes = scores.nuclei_named(query)
    return tuple(it for it in nodes if vocabulary.is_typed(it))
