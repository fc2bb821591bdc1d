"""The amounts behind one region's figure, with the Unknown that may belong to them."""

import math
from dataclasses import replace

import numpy as np

from plugin_server.core.classes import UNKNOWN
from plugin_server.core.notes import Code
from plugin_server.evaluate.amounts import Amounts, Rule, rule_of
from plugin_server.evaluate.coarse_tumour import why_too_coarse
from plugin_server.evaluate.figures import Figure, Figures
from plugin_server.evaluate.places import places_in, taken_within
from plugin_server.evaluate.scores import graded, grades_of
from plugin_server.evaluate.spans import gap_span, lengths_um
from plugin_server.evaluate.unknown_tissue import part_of, reads_map
from plugin_server.query import nodes as q
from plugin_server.query.definitions import LYMPHOCYTE_UM2, NUCLEI, TISSUE


def has_interval(quantity: q.Quantity) -> bool:
    """Whether it counts nuclei or adds up classes, in a zone that Unknown tissue can only widen."""
    for place in places_in(quantity):
        within = taken_within(quantity, place)
        return bool(within and has_interval(within))
    for node in q.walk(quantity):
        outside = isinstance(node, q.Not) and any(isinstance(it, q.Tissue) for it in q.walk(node))
        to_others = isinstance(node, q.Within | q.Rich | q.Structures | q.Hotspot)
        if outside or to_others or getattr(node, "name", "") == UNKNOWN:
            return False
    match quantity:
        case q.Count() | q.Density() | q.Cover() | q.Share(q.Nuclei()):
            return True
        case q.Gap(of) if not isinstance(of, q.Bulk | q.Margin):
            return True
        case q.Area(zone) | q.Share(zone):
            return not isinstance(zone, q.Nuclei) and bool(part_of(zone))
    return False


def interval_of(
    figures: Figures, quantity: q.Quantity, figure: Figure
) -> tuple[float, float] | None:
    """None if the quantity has no interval, or here no figure."""
    if not has_interval(quantity) or figure.value is None or figures.why_understated(quantity):
        return None
    figures, quantity = figures.narrowed(quantity)
    if isinstance(quantity, q.Gap):
        sides = (True, False), (False, True), (True, True)
        spans = (
            gap_span(figures.evaluator, figures.plot, quantity, wider_of=of, wider_to=to)
            for of, to in sides
        )
        ends = [figure.value, *(float(um) / 1000 for it in spans for um in lengths_um(it))]
        return min(ends), max(ends)
    rule, amounts = rule_of(quantity), amounts_of(figures, quantity, figure, with_unknown=True)
    return amounts.interval(rule) if rule and amounts else None


def extremes_of(figures: Figures, quantity: q.Quantity) -> tuple[float, float]:
    """The least and the most that the Unknown could make of a figure, without counting error.

    Nuclei in a zone that has no interval may still be Unknown, so those are allowed for.
    """
    if (figure := figures.of(quantity)).value is None:
        return 0, math.inf
    if figures.why_understated(quantity):
        return figure.value if adds_up(quantity) else 0, math.inf
    figures, quantity = figures.narrowed(quantity)
    low, high = _extremes(figures, quantity, figure.value, figure)
    return low, max(high, _widest_figure(figures, quantity, figure))


def adds_up(quantity: q.Quantity) -> bool:
    """Whether more of what it names can only raise it."""
    return isinstance(quantity, q.Count | q.Area | q.Share)


def _widest_figure(figures: Figures, quantity: q.Quantity, figure: Figure) -> float:
    """The most of an amount that has no interval, if the Unknown tissue were what it lies by."""
    if has_interval(quantity) or not reads_map(quantity, figures.evaluator.vocabulary):
        return 0
    match quantity:
        case q.Count(q.Nuclei() | q.Structures() as objects):
            return figures.widest.amount(objects)
        case q.Area(zone):
            return figures.widest.mm2(zone) * _scale(quantity)
        case q.Share(q.Nuclei() as part, q.Nuclei(inside=None)):
            return min(figures.widest.amount(part) / figure.under, 1)
        case q.Share(part, whole) if whole == TISSUE and not isinstance(part, q.Nuclei):
            return min(figures.widest.mm2(part) / figure.under, 1)
    return 0


def _extremes(
    figures: Figures, quantity: q.Quantity, value: float, figure: Figure
) -> tuple[float, float]:
    match quantity:
        case q.Ratio(over, under, per):
            (low, high), (least, most) = (extremes_of(figures, it) for it in (over, under))
            return per * low / most, per * high / least if least else math.inf
        case q.Gap():
            return interval_of(figures, quantity, figure) or (value, value)
        case q.Count(q.Nuclei()) | q.Density(q.Nuclei()) | q.Cover() | q.Share(q.Nuclei()):
            pass
        case _ if not has_interval(quantity):
            return value, value
    rule, amounts = rule_of(quantity), amounts_of(figures, quantity, figure, with_unknown=True)
    return amounts.extremes(rule) if rule and amounts else (value, value)


def amounts_of(
    figures: Figures, quantity: q.Quantity, figure: Figure, *, with_unknown: bool
) -> Amounts | None:
    """None if they cannot be trusted or do not add up. Too little for a figure still has them."""
    if not (rule := rule_of(quantity)):
        return None
    figure = figure.withheld_zero or figure
    if figure.value is None and (
        figure.code not in (None, Code.TOO_FEW_NUCLEI)
        or why_too_coarse(quantity, figures.evaluator.vocabulary, figures.mm2)
    ):
        return None
    if rule in (Rule.GREATEST, Rule.LEAST):
        return Amounts()  # There is nothing to add up, but nothing was withheld either.
    amounts = _known(figures, quantity, figure)
    return _with_unknown(figures, quantity, amounts) if amounts and with_unknown else amounts


def _known(figures: Figures, quantity: q.Quantity, figure: Figure) -> Amounts | None:
    match quantity:
        case q.Count() | q.Area():
            return None if figure.value is None else Amounts(figure.value)
        case q.Statistic() | q.Distance():
            mean = figure.value
            return None if mean is None else Amounts(mean * figure.under, figure.under)
        case _ if figure.value is not None:
            return Amounts(figure.over, figure.under / _scale(quantity))
        case q.Score(q.Nuclei() as cells):
            grades = grades_of(figures.evaluator, graded(figures.evaluator, figures.rows(cells)))
            return Amounts(100 * int(grades.sum()), len(grades))
        case q.Density(q.Nuclei() | q.Structures() as objects) | q.Cover(objects):
            count = figures.of(q.Count(objects)).value
            if count is None:
                return None
            return Amounts(count, figures.mm2(objects.inside or TISSUE) / _scale(quantity))
        case q.Share(q.Nuclei() as part, q.Nuclei() as whole):
            rows = figures.rows(whole)
            if figures.evaluator.vocabulary.names_a_grade(part):
                rows = graded(figures.evaluator, rows)
            return Amounts(int(figures.evaluator.chosen(part)[rows].sum()), len(rows))
        case q.Share(part, whole):
            assert not (isinstance(part, q.Nuclei) or isinstance(whole, q.Nuclei))
            return Amounts(figures.mm2(q.both(part, whole)), figures.mm2(whole))
        case q.Ratio(over, under, per):
            first, second = (figures.of(each).value for each in (over, under))
            return None if first is None or second is None else Amounts(first, second / per)
    return None


def _with_unknown(figures: Figures, quantity: q.Quantity, known: Amounts) -> Amounts:
    evaluator, scale = figures.evaluator, _scale(quantity)
    match quantity:
        case q.Area(zone):
            return replace(known, unknown=_unknown_mm2(figures, zone) * scale)
        case q.Share(q.Nuclei() as part, q.Nuclei() as whole) if evaluator.vocabulary.names_a_grade(
            part
        ):
            ungraded = evaluator.may_be_chosen(replace(whole, grade="positive"))[0]
            may_be = np.logical_or(*evaluator.may_be_chosen(whole)) | ungraded
            more = int(may_be[figures.rows(NUCLEI)].sum())
            return Amounts(known.over, known.under, 0, more, more)
        case q.Share(q.Nuclei() as part, q.Nuclei() as whole):
            may_be = np.logical_or(*evaluator.may_be_chosen(part))[figures.rows(whole)]
            more = int(np.logical_or(*evaluator.may_be_chosen(whole))[figures.rows(NUCLEI)].sum())
            return Amounts(known.over, known.under, int(may_be.sum()), more, more)
        case q.Share(part, whole):
            assert not (isinstance(part, q.Nuclei) or isinstance(whole, q.Nuclei))
            if not part_of(whole):
                return replace(known, unknown=_unknown_mm2(figures, q.both(part, whole)))
            mm2 = _unknown_mm2(figures, whole)
            return replace(known, unknown_over=mm2, unknown_under=mm2)
    assert isinstance(quantity, q.Count | q.Density | q.Cover)
    nuclei = quantity.of
    assert isinstance(nuclei, q.Nuclei)
    rows = figures.rows(NUCLEI)
    untyped, unmapped = (int(each[rows].sum()) for each in evaluator.may_be_chosen(nuclei))
    mm2 = 0 if isinstance(quantity, q.Count) else _unknown_mm2(figures, nuclei.inside)
    return Amounts(known.over, known.under, untyped, unmapped, mm2 / scale)


def _unknown_mm2(figures: Figures, zone: q.Zone | None) -> float:
    unknown = figures.evaluator.may_widen(zone)
    return figures.plot.mm2(unknown) if unknown else 0


def _scale(quantity: q.Quantity) -> float:
    """What the plain amount or quotient is multiplied by."""
    match quantity:
        case q.Area(unit="µm²"):
            return 1e6
        case q.Density(per_mm2=per) | q.Ratio(per=per):
            return per
    return LYMPHOCYTE_UM2 / 1e6 if isinstance(quantity, q.Cover) else 1
