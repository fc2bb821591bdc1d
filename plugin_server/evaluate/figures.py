"""The figure that a quantity has in one region, or the reason that it has none."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pathrag.immunostain.scores import allred_score, h_score
from pathrag.quality.counts import MOST_UNKNOWN_NUCLEI
from plugin_server.core.area import Area
from plugin_server.core.notes import Code
from plugin_server.evaluate import scores
from plugin_server.evaluate.census import Rows
from plugin_server.evaluate.coarse_tumour import why_too_coarse
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.hotspots import RoundField, hottest_fields
from plugin_server.evaluate.miscounts import why_incomparable
from plugin_server.evaluate.places import (
    Place,
    chosen_by,
    find_place,
    nests_of,
    places_in,
    taken_within,
    why_none,
)
from plugin_server.evaluate.region import LEAST_MM2, Region
from plugin_server.evaluate.spans import (
    Spans,
    gap_span,
    lengths_um,
    spans_to,
    why_no_gap,
    widest_span,
)
from plugin_server.evaluate.unknown_nuclei import FEWEST_TO_DIVIDE, share_unknown
from plugin_server.query import nodes as q
from plugin_server.query.definitions import LYMPHOCYTE_UM2, TISSUE, stroma_share
from plugin_server.query.printer import describe

LEAST_TYPED_MM2 = 0.01
"""The density of a type needs this much tissue, or else `FEWEST_TO_DIVIDE` nuclei of any type."""
FEWEST_TO_AVERAGE = 20


@dataclass(frozen=True)
class Figure:
    """A quantity's value. A quotient also has the two amounts that it was made of."""

    value: float | None
    over: float = 0
    under: float = 0
    reason: str = ""
    """Why there is no value."""
    code: Code | None = None
    """Set if the value is withheld because it could not be trusted."""
    withheld_zero: "Figure | None" = None
    """It proves no absence, but a pool that left it out would read high."""


class _NoFigureError(Exception):
    def __init__(self, reason: str, code: Code | None = None) -> None:
        self.reason, self.code = reason, code


class Figures(Region):
    """A region's figures."""

    def __init__(self, evaluator: Evaluator, region: Area | None = None) -> None:
        super().__init__(evaluator, region)
        self._fields: dict[q.Hotspot, RoundField | None] = {}
        self._places: dict[Place, Figures | Figure] = {}
        self._spans: dict[q.Quantity, Spans] = {}
        self._positive: dict[q.Hotspot, list[tuple[RoundField, Rows]]] = {}

    def of(self, quantity: q.Quantity) -> Figure:
        """Shares run from 0 to 1. Areas are in mm² unless they say otherwise, and extents in mm."""
        try:
            known = self._evaluator.vocabulary
            if reason := self.why_miscounted(quantity) or why_incomparable(quantity, known):
                raise _NoFigureError(reason, Code.MISCOUNTED)
            if (moved := self.narrowed(quantity))[0] is not self:
                return moved[0].of(moved[1])
            if reason := self.why_undecided(quantity) or self._why_unmapped(quantity):
                raise _NoFigureError(reason, Code.TOO_MUCH_UNKNOWN)
            if reason := scores.why_area_pigmented(self._evaluator, quantity, lambda: self.plot):
                raise _NoFigureError(reason, Code.TOO_MUCH_UNKNOWN)
            if reason := self.why_untyped(quantity):
                raise _NoFigureError(reason, Code.TOO_MANY_UNKNOWN)
            if reason := next(filter(None, map(self.why_hidden, _placed_amounts(quantity))), ""):
                raise _NoFigureError(reason, Code.TOO_MUCH_UNKNOWN)
            figure = self._figure(quantity)
            is_nil = not (figure.value or self.why_understated(quantity))
            if is_nil and (part := _part(quantity)) and (reason := self.why_hidden(part)):
                return Figure(None, reason=reason, code=Code.TOO_MUCH_UNKNOWN, withheld_zero=figure)
            return figure
        except _NoFigureError as error:
            return Figure(None, reason=error.reason, code=error.code)

    def narrowed(self, quantity: q.Quantity) -> tuple["Figures", q.Quantity]:
        """A quantity that lies in a field or an outline, as one of that place. It must be there."""
        for place in places_in(quantity):
            if not (inner := self.place(place)):
                raise _NoFigureError((why := self.why_no_place(place)).reason, why.code)
            if rest := taken_within(quantity, place):
                return inner, rest
            if self._region is not self._evaluator.area:
                raise _NoFigureError(f"Only what lies in {describe(place)} is measured by region.")
        return self, quantity

    def place(self, place: Place) -> "Figures | None":
        """The figures of the region's stroma-rich field or dissection, if it has one to trust."""
        if place not in self._places:
            self._places[place] = self._sought(place)
        return found if isinstance(found := self._places[place], Figures) else None

    def why_no_place(self, place: Place) -> Figure:
        """The reason that `place` gave None."""
        found = self._places[place]
        assert isinstance(found, Figure)
        return found

    def spans(self, quantity: q.Distance | q.Extent | q.Gap) -> Spans:
        """The lines that the quantity is measured along, in µm."""
        figures, own = self.narrowed(quantity)
        if own not in figures._spans:
            evaluator, plot = self._evaluator, figures.plot
            if isinstance(own, q.Distance):
                spans = spans_to(evaluator, evaluator.census.xy_um[figures.rows(own.of)], own.to)
            elif isinstance(own, q.Extent):
                spans = widest_span(evaluator, plot, own.of)
            else:
                assert isinstance(own, q.Gap)
                spans = gap_span(evaluator, plot, own)
            figures._spans[own] = spans
        return figures._spans[own]

    def field(self, hotspot: q.Hotspot) -> RoundField | None:
        """None if there are no such nuclei, or less tissue than would fill it."""
        if hotspot.cells:
            return next((field for field, _ in self._positive_field(hotspot)), None)
        if hotspot not in self._fields:
            xy_um = self._evaluator.census.xy_um[self.rows(hotspot.of)]
            fields = hottest_fields(xy_um, hotspot.mm2) if self.mm2(TISSUE) >= hotspot.mm2 else []
            self._fields[hotspot] = fields[0] if fields else None
        return self._fields[hotspot]

    def _figure(self, quantity: q.Quantity) -> Figure:
        if reason := why_too_coarse(quantity, self._evaluator.vocabulary, self.mm2):
            raise _NoFigureError(reason)
        match quantity:
            case q.Count(objects):
                return Figure(self._count(objects))
            case q.Area(zone, unit):
                return Figure(self.mm2(zone) * (1e6 if unit == "µm²" else 1))
            case q.Density(q.Hotspot() as hotspot, per_mm2):
                count, field = self._count(hotspot), self.field(hotspot)
                return _quotient(count, field.area_mm2 if field else hotspot.mm2, per_mm2)
            case q.Score(objects, name):
                return self._score(objects, name, quantity)
            case q.Density(q.Nuclei() | q.Structures() as objects, per_mm2):
                return _quotient(self._count(objects), self._searched_mm2(objects), per_mm2)
            case q.Cover(nuclei):
                found = _quotient(
                    self._count(nuclei), self._searched_mm2(nuclei), LYMPHOCYTE_UM2 / 1e6
                )
                return Figure(min(found.value or 0, 1), found.over, found.under)
            case q.Share(q.Nuclei() as part, q.Nuclei() as whole):
                of_grades = self._evaluator.vocabulary.names_a_grade(part)
                rows = self._graded(whole) if of_grades else self._some(whole)
                self._require(FEWEST_TO_DIVIDE, len(rows), whole, quantity)
                return _quotient(int(self._evaluator.chosen(part)[rows].sum()), len(rows))
            case q.Share(part, whole):
                assert not (isinstance(part, q.Nuclei) or isinstance(whole, q.Nuclei))
                under = self._enough(whole)
                return _quotient(
                    min(self.mm2(part if whole == TISSUE else q.both(part, whole)), under), under
                )
            case q.Ratio(over, under, per):
                first, second = (self._figure(each).value or 0 for each in (over, under))
                if second < (LEAST_MM2 if isinstance(under, q.Area) else 1e-12):
                    raise _NoFigureError(f"Here {describe(under)} is too small to divide by.")
                if isinstance(under, q.Count | q.Density) and isinstance(under.of, q.Nuclei):
                    self._require(FEWEST_TO_DIVIDE, self._count(under.of), under.of, quantity)
                return _quotient(first, second, per)
            case q.Statistic(nuclei, column, average):
                rows = self._some(nuclei)
                self._require(FEWEST_TO_AVERAGE, len(rows), nuclei, quantity)
                return _average(self._evaluator.column(column)[rows], average)
            case q.Distance(nuclei, other, average):
                xy_um = self._evaluator.census.xy_um[self._some(nuclei)]
                self._require(FEWEST_TO_AVERAGE, len(xy_um), nuclei, quantity)
                return _average(self._evaluator.distances(xy_um, other), average)
            case q.Gap():
                spans = self.spans(quantity)
                if reason := why_no_gap(self._evaluator, self.plot, quantity, spans):
                    raise _NoFigureError(reason, Code.TOO_MUCH_UNKNOWN if len(spans) else None)
                return Figure(float(lengths_um(spans)[0]) / 1000)
        assert isinstance(quantity, q.Extent)
        self._enough(quantity.of)
        return Figure(float(lengths_um(self.spans(quantity))[0]) / 1000)

    def _sought(self, place: Place) -> "Figures | Figure":
        evaluator, is_whole = self._evaluator, self._region is self._evaluator.area
        if isinstance(place, q.StromaField):
            # Where Unknown could overturn the bulk's figure, it may hide the richest field too.
            nests = nests_of(place, evaluator.vocabulary)
            if (of_bulk := self.of(stroma_share(q.Bulk(place.nests), nests))).value is None:
                return of_bulk
        if area := evaluator.place(place) if is_whole else find_place(evaluator, self.plot, place):
            inner = Figures(evaluator, area)
            figure = inner.of(chosen_by(place, evaluator.vocabulary))
            return figure if figure.value is None else inner
        if isinstance(place, q.Dissection):
            unknown = np.logical_or(*evaluator.may_be_chosen(place.of))
            if unknown.any() and find_place(evaluator, self.plot, place, unknown):
                reason = "Whether there is such an outline depends on nuclei that are Unknown."
                return Figure(None, reason=reason, code=Code.TOO_MANY_UNKNOWN)
        return Figure(None, reason=why_none(place))

    def _count(self, objects: q.Nuclei | q.Structures | q.Hotspot) -> int:
        if not isinstance(objects, q.Hotspot):
            return int(self.amount(objects))
        if objects.cells:
            return int(self._evaluator.chosen(objects.of)[self._graded(objects)].sum())
        if (tissue_mm2 := self.mm2(TISSUE)) < objects.mm2:
            raise _NoFigureError(
                f"The {tissue_mm2:.3g} mm² of tissue here do not fill a field of {objects.mm2:g} "
                'mm². Ask for a smaller one, as in "the hottest 0.05 mm²".'
            )
        if not (field := self.field(objects)):
            return 0
        if self.typed_nuclei(objects) and self.has_unknown_nuclei:
            census, rows = self._evaluator.census, self.rows(q.Nuclei(inside=objects.of.inside))
            apart_um = np.hypot(*(census.xy_um[rows] - (field.x_um, field.y_um)).T)
            flags = census.flags[rows[np.pi * apart_um**2 <= objects.mm2 * 1e6]]
            if np.count_nonzero(flags) > MOST_UNKNOWN_NUCLEI * len(flags):
                raise _NoFigureError(share_unknown(flags, "in that field"), Code.TOO_MANY_UNKNOWN)
        return field.count

    def _score(self, cells: q.Nuclei | q.Hotspot, name: q.ScoreName, query: q.Node) -> Figure:
        rows = self._graded(cells)
        if isinstance(cells, q.Nuclei):
            self._require(FEWEST_TO_DIVIDE, len(rows), cells, query)
        counts = np.bincount(scores.grades_of(self._evaluator, rows), minlength=4).tolist()
        if name == "positive share":
            return _quotient(sum(counts[1:]), len(rows))
        value = h_score(counts) if name == "H-score" else allred_score(counts)
        return Figure(value, value * len(rows), len(rows))

    def _graded(self, cells: q.Nuclei | q.Hotspot) -> Rows:
        """The cells that a score is over."""
        if isinstance(cells, q.Nuclei):
            rows = scores.graded(self._evaluator, self.rows(cells))
            if not len(rows):
                raise _NoFigureError(f"There are no {describe(cells)} with a grade here.")
            return rows
        for _, rows in self._positive_field(cells):
            return rows
        raise _NoFigureError(
            f"No field of up to {cells.mm2:g} mm² here holds {cells.cells} such cells.",
            Code.TOO_FEW_NUCLEI,
        )

    def _positive_field(self, hotspot: q.Hotspot) -> list[tuple[RoundField, Rows]]:
        if hotspot not in self._positive:
            rows = self.rows(scores.scored_cells(hotspot))
            self._positive[hotspot] = scores.positive_fields(self._evaluator, rows, hotspot)
        return self._positive[hotspot]

    def _searched_mm2(self, objects: q.Nuclei | q.Structures) -> float:
        mm2 = self._enough(objects.inside)
        counts_nuclei = any(isinstance(it, q.Nuclei) for it in q.walk(objects))
        if counts_nuclei and (reason := self.why_uncovered(objects.inside or TISSUE)):
            raise _NoFigureError(reason, Code.UNCOVERED)
        if mm2 < LEAST_TYPED_MM2 and isinstance(objects, q.Nuclei):
            every = q.Nuclei(inside=objects.inside)
            self._require(FEWEST_TO_DIVIDE, len(self.rows(every)), every, objects)
        return mm2

    def _require(self, fewest: int, count: int, nuclei: q.Nuclei, query: q.Node) -> None:
        """A user's own types are taken as they are, however few."""
        if count < fewest and self.typed_nuclei(query) and not self._evaluator.vocabulary.given:
            raise _NoFigureError(
                f"It would rest on only {count} {describe(nuclei)}, and needs {fewest}.",
                Code.TOO_FEW_NUCLEI,
            )

    def _enough(self, zone: q.Zone | None) -> float:
        if (mm2 := self.mm2(zone or TISSUE)) < LEAST_MM2:
            raise _NoFigureError(f"The map has too little here of {describe(zone or TISSUE)}.")
        return mm2

    def _some(self, nuclei: q.Nuclei) -> Rows:
        if not len(rows := self.rows(nuclei)):
            raise _NoFigureError(f"There are no {describe(nuclei)} here.")
        return rows


@lru_cache(512)
def _placed_amounts(quantity: q.Quantity) -> tuple[q.Target, ...]:
    """What it counts, or adds up by distances or as structures. Unknown tissue may hide that."""
    if isinstance(quantity, q.Count):
        return (quantity.of,)
    amounts: list[q.Target] = []
    for node in q.walk(quantity):
        match node:
            case q.Count(it) | q.Area(it) | q.Share(it) | q.Density(q.Structures() as it):
                if any(isinstance(each, q.Within | q.Rich | q.Structures) for each in q.walk(it)):
                    amounts.append(it)
    return tuple(amounts)


def _part(quantity: q.Quantity) -> q.Target | None:
    """What an area or a share of 0 says there is none of.

    A table's columns of the classes are exempt: with Unknown, they add up to the tissue.
    """
    match quantity:
        case q.Area(q.Tissue(exactly=True)) | q.Share(q.Tissue(exactly=True)):
            return None
        case q.Area(sought):
            return sought
        case q.Share(q.Nuclei() as part, q.Nuclei() as whole):
            inside = q.both(part.inside, whole.inside) if whole.inside else part.inside
            return replace(part, inside=inside)
        case q.Share(part, whole) if not isinstance(part, q.Nuclei):
            assert not isinstance(whole, q.Nuclei)
            return part if whole == TISSUE else q.both(part, whole)
    return None


def _quotient(over: float, under: float, scale: float = 1) -> Figure:
    return Figure(scale * over / under, over, under)


def _average(values: np.ndarray, average: q.Average) -> Figure:
    if not np.isfinite(values).all():
        raise _NoFigureError(
            "Not every such nucleus has that figure, or anything to measure it to."
        )
    value = values.mean(dtype=np.float64) if average == "mean" else np.median(values)
    return Figure(float(value), under=len(values))
