"""The figures of a question, in a sentence or two."""

from pathrag.answering import Finding
from pathrag.measured import describe_tissue, figure
from plugin_server.core.classes import Role
from plugin_server.evaluate.figures import Figure, Figures
from plugin_server.evaluate.intervals import adds_up, extremes_of, interval_of
from plugin_server.evaluate.region import FEWEST_TO_AFFIRM
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.printer import COLUMN_WORDS, UNITS, cells, describe, field_words

_NONE_SHOWN = "The map shows none, which proves nothing."
_UNMAPPED = Finding("The measurements cannot tell. The map leaves too much of the tissue Unknown.")


def measured(query: q.Measure, figures: Figures, assumes_tumour: bool) -> Finding:
    """The answer to a question of number. Several figures are no single value."""
    found = [figures.of(quantity) for quantity in query.quantities]
    first, other = query.quantities[0], _other_score(query, figures)
    outline = first.of if isinstance(first, q.Area) else None
    asks_where = isinstance(outline, q.Dissection) and query == defined.dissection_figures(outline)
    if asks_where and isinstance(outline, q.Dissection) and not found[0].code:
        return _dissection(outline, found, figures)
    if reason := next((each.reason for each in found if each.value is None), ""):
        return Finding(f"No number is given. {reason}{other}", settles=True)
    said = [_stated(*pair, figures) for pair in zip(query.quantities, found, strict=True)]
    text = " ".join(sentence for sentence, _, _ in said)
    understated = next(filter(None, map(figures.why_understated, query.quantities)), "")
    if understated and not any(each.value for each in found):
        return Finding(f"{_NONE_SHOWN} {understated}", settles=True)
    interval = None if found[1:] else interval_of(figures, first, found[0])
    text = f"{text}{_interval(first, interval)}{other} {understated}".strip()
    if query.verdict and len(set(map(query.verdict.of, extremes_of(figures, first)))) > 1:
        text = f"{'The map' if understated else 'What is Unknown'} leaves that open. {text}"
    elif query.verdict and (understated or not _may_read_low(first, figures)):
        verdict = query.verdict.of(found[0].value or 0)
        if assumes_tumour:
            verdict = f"If all the epithelium here is tumour, {verdict.lower()}"
        text = f"{verdict}. {text}"
    _, value, unit = said[0] if len(said) == 1 else ("", None, None)
    return Finding(text, True, None if value is None else float(f"{value:.8g}"), unit, settles=True)


def field_of(query: q.Measure) -> q.StromaField | None:
    """The field whose tumour-stroma ratio is given beside that of the bulk."""
    scored = None if query.quantities[1:] else defined.stroma_share_of(query.quantities[0])
    return (
        q.StromaField(nests=scored[0].nests) if scored and isinstance(scored[0], q.Bulk) else None
    )


def presence(target: q.Target, figures: Figures, assumes_tumour: bool) -> Finding:
    """Whether something is there, beyond the specks and stray nuclei that any slide has."""
    if assumes_tumour and Role.IMMUNE not in (getattr(it, "role", None) for it in q.walk(target)):
        return Finding("Whether there is tumour is not measured.")
    words = describe(target)
    doubts = figures.why_miscounted, figures.why_undecided, figures.why_untyped
    if reason := next(filter(None, (why(target) for why in doubts)), ""):
        return Finding(f"The measurements cannot tell. {reason}")
    sought = target.of if isinstance(target, q.Hotspot) else target
    if figures.amount(sought) < 1e-6:
        if understated := figures.why_understated(target):
            return Finding(f"{_NONE_SHOWN} {understated}")
        if figures.may_miss(target):
            return _UNMAPPED
        if reason := figures.why_hidden(target):
            return Finding(f"The measurements cannot tell. {reason}")
    if isinstance(target, q.Nuclei | q.Structures | q.Hotspot):
        counted = figures.of(q.Count(target)).value
        count = int(figures.amount(sought) if counted is None else counted)
        text = f"Yes: {count:,} {words} were counted." if count else f"No {words} were found."
        if isinstance(target, q.Nuclei) and 0 < count < FEWEST_TO_AFFIRM:
            text = f"Only {count} {words}, so few that they may be errors of the detector."
        return Finding(text, True, count, _counted(target))
    mm2 = figures.mm2(target)
    text = f"Yes, by the tissue map: there is {figure(mm2)} mm² of {words}."
    if not figures.affirms(target):
        text = f"The map has only specks of {words} ({figure(mm2)} mm²), which may be errors."
    return Finding(text if mm2 >= 1e-6 else f"No {words} is on the tissue map.", True, mm2, "mm²")


def composition(areas_mm2: dict[str, float]) -> Finding:
    """Every class's share of the tissue."""
    total = figure(sum(areas_mm2.values()))
    return Finding(f"By the tissue map, its {total} mm² are {describe_tissue(areas_mm2)}.", True)


def _stated(quantity: q.Quantity, found: Figure, figures: Figures) -> tuple[str, float, str]:
    """A sentence, with the value and the unit that it gives."""
    value, over, under = found.value or 0, figure(found.over), figure(found.under)
    unit: str
    least = "at least " * _may_read_low(quantity, figures)
    match quantity:
        case q.Score(_, "positive share") | q.Share(defined.POSITIVE, q.Nuclei()):
            words = describe(quantity)
            text = f"{words[0].upper()}{words[1:]} is {figure(100 * value)}%: {over} of {under}."
            return text, 100 * value, "%"
        case q.Score(_, score):
            words, most = describe(quantity), 300 if score == "H-score" else 8
            text = f"{words[0].upper()}{words[1:]} is {figure(value)} of {most}, on {under} cells."
            return text, value, score
        case q.Count(q.Hotspot(nuclei, _, int(count))):
            return f"Of {count} cells, {value:,.0f} are {describe(nuclei)}.", value, cells(nuclei)
        case q.Count(q.Hotspot(nuclei, mm2)):
            text = f"The densest {mm2:g} mm² holds {least}{value:,.0f} {describe(nuclei)}."
            return text, value, cells(nuclei)
        case q.Count(objects):
            return f"Counted: {least}{value:,.0f} {describe(objects)}.", value, _counted(objects)
        case q.Density(objects, per_mm2):
            per, own = (
                field_words(per_mm2),
                objects.of if isinstance(objects, q.Hotspot) else objects,
            )
            where = f"the densest {under}" if own is not objects else under
            text = f"{figure(value)} per {per}: {over} {describe(own)}, in {where} mm²."
            return text, value, f"{_counted(objects)} per {per}"
        case q.Area(zone, unit):
            return f"The area of {describe(zone)} is {least}{figure(value)} {unit}.", value, unit
        case q.Share() if scored := defined.stroma_share_of(quantity):
            place, nests = scored
            where = "the bulk" if isinstance(place, q.Bulk) else describe(place)
            text = (
                f"Stroma is {figure(100 * value)}% of the stroma and {describe(nests)} in {where}"
            )
            return f"{text}: {over} of {under} mm².", 100 * value, "%"
        case q.Share(part, whole):
            verb, unit = ("are", "") if isinstance(whole, q.Nuclei) else ("is", " mm²")
            of = describe(whole).removeprefix("the ")
            text = f"{least}{figure(100 * value)}% of the {of} {verb} {describe(part)}"
            return f"{text[0].upper()}{text[1:]}: {over} of {under}{unit}.", 100 * value, "%"
        case q.Cover(nuclei):
            text = f"{over} {describe(nuclei)} cover {figure(100 * value)}% of its {under} mm²."
            return text, 100 * value, "%"
        case q.Ratio(first, second, per):
            amounts = f"{_amount(first, found.over)} to {_amount(second, found.under)}"
            if per > 1:
                unit = f"{_noun(first)} per {per} {_noun(second)}"
                return f"{figure(value)} {unit}: {amounts}.", value, unit
            unit = f"{_noun(first)} to {_noun(second)}" + ", by area" * isinstance(first, q.Area)
            return f"A ratio of {figure(value)}: {amounts}.", value, unit
        case q.Statistic(nuclei, column, average):
            name, unit = COLUMN_WORDS.get(column, column), UNITS.get(column, "")
            amount = f"{figure(value)} {unit}".strip()
            text = f"The {average} nuclear {name} of {under} {describe(nuclei)} is {amount}."
            return text, value, unit
    unit = "mm" if isinstance(quantity, q.Extent | q.Gap) else "µm"
    words = describe(quantity)
    return f"{words[0].upper()}{words[1:]} is {figure(value)} {unit}.", value, unit


def _other_score(query: q.Measure, figures: Figures) -> str:
    """Beside the bulk's tumour-stroma ratio that of its field, and the reverse."""
    if query.quantities[1:] or not (scored := defined.stroma_share_of(query.quantities[0])):
        return ""
    field, bulk = field_of(query), q.Bulk(getattr(scored[0], "nests", "tumour"))
    found = figures.of(defined.stroma_share(field or bulk, scored[1]))
    if found.value is None:
        is_own_reason = field and figures.of(query.quantities[0]).value is not None
        opening = " Its stroma-rich field has no figure." * bool(found.code)
        return f"{opening} {found.reason}" if is_own_reason else ""
    where = f"{describe(field)}, where the published score is taken," if field else "the whole bulk"
    return f" In {where} stroma is {figure(100 * found.value)}%."


def _interval(quantity: q.Quantity, interval: tuple[float, float] | None) -> str:
    """A count or an area is given without one."""
    if not interval or isinstance(quantity, q.Count | q.Area):
        return ""
    scale, unit = (100, "%") if isinstance(quantity, q.Share | q.Cover) else (1, "")
    low, high = (figure(scale * end) for end in interval)
    counted = isinstance(quantity.part if isinstance(quantity, q.Share) else None, q.Nuclei)
    counted |= isinstance(quantity, q.Density | q.Cover)
    cause = "counting error and what is Unknown" if counted else "what is Unknown"
    unit = " mm" if isinstance(quantity, q.Gap) else unit
    return f" With {cause}, {low} to {high}{unit}." if low != high else ""


def _dissection(outline: q.Dissection, found: list[Figure], figures: Figures) -> Finding:
    area, share, _ = found
    if area.value is None or share.value is None:
        return Finding(area.reason or share.reason, True, settles=True)
    quantity = defined.dissection_figures(outline).quantities[1]
    text = (
        f"The outline holds {figure(area.value)} mm² of tissue, and {figure(100 * share.value)}% "
        f"of its nuclei are {cells(outline.of)}: {figure(share.over)} of {figure(share.under)}."
    )
    text += _interval(quantity, interval_of(figures, quantity, share))
    return Finding(text, True, float(f"{100 * share.value:.8g}"), "%", settles=True)


def _may_read_low(quantity: q.Quantity, figures: Figures) -> bool:
    """Whether much of what it adds up may lie in the tissue that the map leaves Unknown."""
    figures, quantity = figures.narrowed(quantity)
    return adds_up(quantity) and bool(
        figures.may_miss(quantity) or figures.why_understated(quantity)
    )


def _amount(quantity: q.Quantity, value: float) -> str:
    if isinstance(quantity, q.Area):
        return f"{figure(value)} {quantity.unit} of {describe(quantity.of)}"
    if isinstance(quantity, q.Count):
        return f"{figure(value)} {describe(quantity.of)}"
    return f"{figure(value)} ({describe(quantity)})"


def _noun(quantity: q.Quantity) -> str:
    if isinstance(quantity, q.Area):
        own = q.conjuncts(quantity.of)[0]
        return describe(defined.STROMA if own == defined.INFILTRATED_STROMA else own)
    return _counted(quantity.of) if isinstance(quantity, q.Count) else describe(quantity)


def _counted(objects: q.Nuclei | q.Structures | q.Hotspot) -> str:
    if isinstance(objects, q.Structures):
        return "groups" if isinstance(objects.of, q.Nuclei) else "islands"
    return cells(objects.of if isinstance(objects, q.Hotspot) else objects)
