"""The figure that a quantity has in one region, or the reason that it has none."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from plugin_server.core.area import Area
from plugin_server.core.classes import UNKNOWN, Role
from plugin_server.core.lazy import cached_property
from plugin_server.evaluate.census import Rows
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.hotspots import RoundField, hottest_fields
from plugin_server.evaluate.masks import Plot
from plugin_server.evaluate.parts import Parts
from plugin_server.query import nodes as q
from plugin_server.query.definitions import LYMPHOCYTE_UM2, TISSUE
from plugin_server.query.printer import describe
from plugin_server.query.vocabulary import Vocabulary

NOTABLE_UNKNOWN = 0.05
"""A result says how much of the tissue is Unknown from this share on."""
MOST_UNKNOWN = 0.25
"""Where more of the tissue than this is Unknown, a shipped model does not speak for it.

Unknown takes more stroma than epithelium: with a third of it, the stroma has read half its area.
"""
_LEAST_MM2 = 0.001
"""On less tissue than this, a density or a share would be noise."""


@dataclass(frozen=True)
class Figure:
    """A quantity's value. A quotient also has the two amounts that it was made of."""

    value: float | None
    over: float = 0
    under: float = 0
    reason: str = ""
    """Why there is no value."""


class _NoFigureError(Exception):
    """Carries the reason."""


class Figures:
    """The figures of one region within an evaluator's area. What regions share is found once."""

    def __init__(self, evaluator: Evaluator, region: Area | None = None) -> None:
        self._evaluator, self._region = evaluator, region or evaluator.area
        self._fields: dict[q.Hotspot, RoundField | None] = {}

    def of(self, quantity: q.Quantity) -> Figure:
        """Shares run from 0 to 1. Areas are in mm² unless they say otherwise, and extents in mm."""
        try:
            if _compares_parts(quantity, self._evaluator.vocabulary) and self.is_too_unknown:
                raise _NoFigureError(
                    f"The map leaves {self.unknown_share:.0%} of the tissue Unknown, which is too "
                    "much for this figure."
                )
            return self._figure(quantity)
        except _NoFigureError as reason:
            return Figure(None, reason=str(reason))

    @cached_property
    def class_mm2(self) -> dict[str, float]:
        """The area of each class of the map, with Unknown."""
        return self._evaluator.map.areas_mm2(self._region)

    @cached_property
    def unknown_share(self) -> float:
        """Of the region's tissue."""
        return self.class_mm2[UNKNOWN] / (self.mm2(TISSUE) or 1)

    @property
    def is_too_unknown(self) -> bool:
        """Whether too much is Unknown. A taught model may name only some tissue, and is exempt."""
        return self.unknown_share > MOST_UNKNOWN and not self._evaluator.vocabulary.taught

    def mm2(self, zone: q.Zone) -> float:
        """The area of a zone's tissue."""
        if isinstance(zone, q.Tissue) and not self._evaluator.vocabulary.is_part_of_epithelium(
            zone
        ):
            return sum(self.class_mm2[it] for it in self._evaluator.vocabulary.tissue_classes(zone))
        return self._plot.mm2(self._evaluator.tissue_in(zone))

    def rows(self, nuclei: q.Nuclei) -> Rows:
        """The census's rows of those that lie in the region."""
        return self._rows[self._evaluator.chosen(nuclei)[self._rows]]

    def field(self, hotspot: q.Hotspot) -> RoundField | None:
        """None if there are no such nuclei, or less tissue than would fill it."""
        if hotspot not in self._fields:
            xy_um = self._evaluator.census.xy_um[self.rows(hotspot.of)]
            fields = hottest_fields(xy_um, hotspot.mm2) if self.mm2(TISSUE) >= hotspot.mm2 else []
            self._fields[hotspot] = fields[0] if fields else None
        return self._fields[hotspot]

    def structures(self, node: q.Structures) -> Parts:
        """Those that reach into the region."""
        parts = self._evaluator.structures(node)
        window, shares = parts.grid.cover(self._region)
        return parts.keeping(
            np.bincount(parts.numbers[window][shares > 0], None, len(parts.kept)) > 0
        )

    def _figure(self, quantity: q.Quantity) -> Figure:
        match quantity:
            case q.Count(objects):
                return Figure(self._count(objects))
            case q.Area(zone, unit):
                return Figure(self.mm2(zone) * (1e6 if unit == "µm²" else 1))
            case q.Density(q.Hotspot() as hotspot, per_mm2):
                return _quotient(self._count(hotspot), hotspot.mm2, per_mm2)
            case q.Density(q.Nuclei() | q.Structures() as objects, per_mm2):
                return _quotient(self._count(objects), self._enough(objects.inside), per_mm2)
            case q.Cover(nuclei):
                found = _quotient(
                    self._count(nuclei), self._enough(nuclei.inside), LYMPHOCYTE_UM2 / 1e6
                )
                return Figure(min(found.value or 0, 1), found.over, found.under)
            case q.Share(q.Nuclei() as part, q.Nuclei() as whole):
                rows = self._some(whole)
                return _quotient(int(self._evaluator.chosen(part)[rows].sum()), len(rows))
            case q.Share(part, whole):
                assert not (isinstance(part, q.Nuclei) or isinstance(whole, q.Nuclei))
                under = self._enough(whole)
                return _quotient(
                    min(self.mm2(part if whole == TISSUE else q.both(part, whole)), under), under
                )
            case q.Ratio(over, under, per):
                first, second = (self._figure(each).value or 0 for each in (over, under))
                if second < (_LEAST_MM2 if isinstance(under, q.Area) else 1e-12):
                    raise _NoFigureError(f"Here {describe(under)} is too small to divide by.")
                return _quotient(first, second, per)
            case q.Statistic(nuclei, column, average):
                return _average(self._evaluator.column(column)[self._some(nuclei)], average)
            case q.Distance(nuclei, other, average):
                xy_um = self._evaluator.census.xy_um[self._some(nuclei)]
                return _average(self._evaluator.distances(xy_um, other), average)
        assert isinstance(quantity, q.Extent)
        self._enough(quantity.of)
        mask = self._plot.mask(self._evaluator.tissue_in(quantity.of))
        return Figure(float(Parts.of(self._evaluator.map, mask).widths_um().max()) / 1000)

    def _count(self, objects: q.Nuclei | q.Structures | q.Hotspot) -> int:
        if isinstance(objects, q.Nuclei):
            return int(np.count_nonzero(self._evaluator.chosen(objects)[self._rows]))
        if isinstance(objects, q.Structures):
            return int(self.structures(objects).kept.sum())
        if (tissue_mm2 := self.mm2(TISSUE)) < objects.mm2:
            raise _NoFigureError(
                f"The {tissue_mm2:.3g} mm² of tissue here do not fill a field of {objects.mm2:g} "
                'mm². Ask for a smaller one, as in "the hottest 0.05 mm²".'
            )
        return field.count if (field := self.field(objects)) else 0

    def _enough(self, zone: q.Zone | None) -> float:
        if (mm2 := self.mm2(zone or TISSUE)) < _LEAST_MM2:
            raise _NoFigureError(f"The map has too little here of {describe(zone or TISSUE)}.")
        return mm2

    def _some(self, nuclei: q.Nuclei) -> Rows:
        if not len(rows := self.rows(nuclei)):
            raise _NoFigureError(f"There are no {describe(nuclei)} here.")
        return rows

    @cached_property
    def _rows(self) -> Rows:
        return self._evaluator.census.rows_in(self._region)

    @cached_property
    def _plot(self) -> Plot:
        is_whole = self._region is self._evaluator.area
        return self._evaluator.plot if is_whole else Plot(self._evaluator.map, self._region)


def _quotient(over: float, under: float, scale: float = 1) -> Figure:
    return Figure(scale * over / under, over, under)


def _average(values: np.ndarray, average: q.Average) -> Figure:
    if not np.isfinite(values).all():
        raise _NoFigureError(
            "Not every such nucleus has that figure, or anything to measure it to."
        )
    value = values.mean(dtype=np.float64) if average == "mean" else np.median(values)
    return Figure(float(value), under=len(values))


@lru_cache(256)
def _compares_parts(quantity: q.Quantity, vocabulary: Vocabulary) -> bool:
    """Whether it compares parts of the map. Counts, areas and shares of all tissue do not."""
    if isinstance(quantity, q.Count | q.Area) or getattr(quantity, "whole", None) == TISSUE:
        return False
    of_areas = isinstance(quantity, q.Share) and not isinstance(quantity.whole, q.Nuclei)
    to_tissue = isinstance(quantity, q.Distance) and not isinstance(quantity.to, q.Nuclei)
    return (
        of_areas
        or to_tissue
        or any(
            isinstance(node, q.Bulk | q.Margin | q.Area)
            or node == q.Tissue(Role.TUMOUR)
            or (isinstance(node, q.Nuclei) and vocabulary.is_told_by_map(node))
            for node in q.walk(quantity)
        )
    )
