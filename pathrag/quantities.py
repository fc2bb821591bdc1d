"""Answering a question from measurements alone, and the statistics of nuclei."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pathrag import tissue_quantities as tissue
from pathrag.gauge import Finding, UnmeasuredError
from pathrag.measured import class_word, figure, nuclei_phrase, percent
from pathrag.parts import (
    LYMPHOCYTE_UM2,
    SMALLEST_GROUND_MM2,
    Asked,
    Field,
    Lexicon,
    Place,
    Quantity,
    Site,
)
from pathrag.scene import Scene
from pathrag.selecting import ALL_EPITHELIUM, NOT_MEASURED, Chosen, Selector, as_bulk, mm2_words
from pathrag.slots import HPF
from pathrag.tissue_quantities import ALIKE, Statement

_NO_SELECTION = "No region was given. What follows is for the whole image."
_ONLY_A_SELECTION = "The whole slide was not measured. What follows is for the given region alone."
_FEWEST_TO_AFFIRM = 10


def answer_quantity(asked: Asked, scene: Scene, lexicon: Lexicon | None = None) -> Finding:
    """Measure what was asked, or say why that cannot be done."""
    selector = Selector(scene, lexicon)
    try:
        if not scene.typed:
            raise UnmeasuredError("Nuclei and tissue are measured only on H&E.")
        statements = [_STATEMENTS[quantity](asked, selector) for quantity in asked.quantities]
        only = statements[0] if len(statements) == 1 else Statement("")
        verdict = _verdict(asked, only)
        if verdict and ALL_EPITHELIUM in selector.remarks:
            verdict = f"If all the epithelium here is tumour, {verdict.lower()}"
    except UnmeasuredError as reason:
        return Finding(str(reason))
    limits = selector.limits
    if asked.whole not in (None, scene.whole):
        limits.append(_NO_SELECTION if scene.whole else _ONLY_A_SELECTION)
    sentences = [*limits, "" if limits else verdict, *(each.text for each in statements)]
    text = " ".join(filter(None, dict.fromkeys([*sentences, *selector.remarks])))
    shown = Finding(text, zones=tuple(selector.zones.items()), field=selector.hotspot)
    if limits:
        return shown
    value = None if only.value is None else float(f"{only.value:.8g}")
    return replace(shown, exact=True, value=value, unit=None if value is None else only.unit)


def _verdict(asked: Asked, statement: Statement) -> str:
    """The yes or no of a question that compares."""
    bound, value = asked.bound, statement.value
    if asked.leans and value is not None:
        return "Yes." if value != 1 and (value > 1) == (asked.leans == "more") else "No."
    if not bound or asked.quantities == (Quantity.ISLANDS,):
        return ""
    unit = statement.unit if statement.unit in ("%", "mm²") else ""
    if value is None or bound.unit != unit or Quantity.SIZE in asked.quantities:
        raise UnmeasuredError(f"{NOT_MEASURED} Ask for the figure itself, without the comparison.")
    return "Yes." if bound.holds(value) else "No."


def _groups(asked: Asked, selector: Selector, *, each: bool = False) -> list[Chosen]:
    """The subjects. Without any: all nuclei, or each class if that was asked for."""
    if asked.subjects:
        return [selector.nuclei(cells) for cells in asked.subjects]
    everything, labels = selector.nuclei(asked.among), selector.scene.labels
    if not (each or asked.by_class):
        return [everything]
    return [
        replace(
            everything,
            mask=everything.mask & (labels.of_nuclei == label),
            names=(name,),
            kind=class_word(name),
        )
        for label, name in enumerate(labels.names)
    ]


def _single(statements: list[Statement], text: str | None = None) -> Statement:
    """Several figures are no single value."""
    text = text or " ".join(statement.text for statement in statements)
    return statements[0]._replace(text=text) if len(statements) == 1 else Statement(text)


def _count(asked: Asked, selector: Selector) -> Statement:
    groups = _groups(asked, selector)
    *others, last = map(str, groups)
    text = f"Counted: {', '.join(others)} and {last}." if others else f"Counted: {last}."
    if len(groups) == 1 and groups[0].places == (Place(Site.TUMOUR),) and asked.subjects:
        bulk = selector.nuclei(
            replace(asked.subjects[0], places=as_bulk(groups[0].places)), show=False
        )
        text += f" There are {bulk}."
    return _single([Statement("", group.count, group.noun) for group in groups], text)


def _ground_mm2(group: Chosen, selector: Selector) -> float:
    mm2 = selector.mm2(group.places)
    if group.places and mm2 < SMALLEST_GROUND_MM2:
        raise UnmeasuredError(
            f"The map shows no {selector.noun(group.places)} here, or too little to measure in, "
            "so no number is given."
        )
    return mm2


def _density(asked: Asked, selector: Selector) -> Statement:
    per, statements = asked.per_field or Field(), []
    for group in _groups(asked, selector):
        mm2 = _ground_mm2(group, selector)
        value = group.count / mm2 * per.mm2
        mean = "" if per == Field() else ", on average"
        text = (
            f"{figure(value)} per {per.words}{mean}: {group.counted} in {mm2_words(mm2)} of "
            f"{selector.noun(group.places)}."
        )
        statements.append(Statement(text, value, f"{group.noun} per {per.words}"))
    return _single(statements)


def _peak(asked: Asked, selector: Selector) -> Statement:
    (group,) = _groups(replace(asked, by_class=False), selector)
    per = asked.per_field
    field = asked.hottest or (per if per and per != Field() else HPF)
    gauge, tissue_mm2 = selector.gauge, selector.mm2(())
    if tissue_mm2 < field.mm2:
        raise UnmeasuredError(
            f"The {mm2_words(tissue_mm2)} of tissue here do not fill a field of "
            f"{mm2_words(field.mm2)}, so no number is given. Ask for a smaller field, as in "
            '"the hottest 0.05 mm²".'
        )
    selector.hotspot = gauge.hottest(selector.scene.nuclei.xy_um[group.mask], field.mm2)
    count = selector.hotspot.nuclei if selector.hotspot else 0
    size = "1 mm²" if field == Field() else field.words
    held = (
        f"the hottest round field ({size}) holds {count:,} of the {group}, "
        f"which is {figure(count / field.mm2)} per mm²."
    )
    if not per and "density" not in asked.words:
        return Statement(held[0].upper() + held[1:], count, group.noun)
    per = per or Field()
    value = count / field.mm2 * per.mm2
    return Statement(
        f"{figure(value)} per {per.words}: {held}", value, f"{group.noun} per {per.words}"
    )


def _share(asked: Asked, selector: Selector) -> Statement:
    whole = selector.nuclei(asked.among)
    if not whole.count:
        raise UnmeasuredError(
            f"No {whole.noun} were found{whole.where}, so there is no share to give."
        )
    parts, statements = [], []
    for group in _groups(asked, selector, each=True):
        if whole.names and group.names and not set(whole.names) & set(group.names):
            raise UnmeasuredError(f"{NOT_MEASURED} A nucleus has one class only; ask for a ratio.")
        if whole.kind and (group.kind, group.places) == (whole.kind, whole.places):
            raise UnmeasuredError(ALIKE)
        group = replace(group, mask=group.mask & whole.mask)
        share = group.count / whole.count
        parts.append(f"{percent(share)} ({group.counted if group.where == whole.where else group})")
        statements.append(Statement("", 100 * share, "%"))
    return _single(
        statements, f"Share of all {whole}, by number and not by area: {', '.join(parts)}."
    )


def _cover(asked: Asked, selector: Selector) -> Statement:
    (group,) = _groups(asked, selector)
    if group.kind.strip('"').casefold().removesuffix("s") not in ("lymphocyte", "til"):
        raise UnmeasuredError(f"{NOT_MEASURED} Only lymphocytes are scored by the area they cover.")
    mm2 = _ground_mm2(group, selector)
    share = min(group.count * LYMPHOCYTE_UM2 / 1e6 / mm2, 1)
    selector.remarks.append(
        "Each lymphocyte counts as a disc 10 µm across, and plasma cells are not told apart. "
        "This figure has not been compared with pathologists' scores."
    )
    return Statement(
        f"Lymphocytes cover {percent(share)} of the {selector.noun(group.places)}: "
        f"{group.counted} in {mm2_words(mm2)}, or {figure(group.count / mm2)} per mm².",
        100 * share,
        "%",
    )


def _ratio(asked: Asked, selector: Selector) -> Statement:
    first, second = _groups(asked, selector)
    if (first.kind, first.places) == (second.kind, second.places):
        raise UnmeasuredError(ALIKE)
    if not second.count:
        selector.limits.append(f"No {second.noun} were found{second.where}, so there is no ratio.")
        return Statement(f"Counted: {first}.")
    value = first.count / second.count * (asked.per_cells or 1)
    if asked.per_cells is None:
        text = f"{first} to {second}: a ratio of {figure(value)}."
        return Statement(text, value, f"{first.noun} to {second.noun}")
    unit = f"{first.noun} per {asked.per_cells:g} {second.noun}"
    return Statement(f"{figure(value)} {unit}: {first} to {second}.", value, unit)


def _size(asked: Asked, selector: Selector) -> Statement:
    if not any(word.startswith("nucle") for word in asked.words):
        selector.limits.append(
            "Whole cells are not measured. What follows is the size of their nuclei."
        )
    scene, statements = selector.scene, []
    average = "mean" if asked.words & {"mean", "average"} else "median"
    across = bool(asked.words & {"diameter", "diameters"}) or (
        bool(asked.words & {"microns", "um", "μm"}) and not asked.words & {"area", "square"}
    )
    for group in _groups(asked, selector):
        areas = scene.nuclei.area_um2[group.mask]
        areas = areas[np.isfinite(areas) & scene.calibrated].astype(np.float64)
        if not len(areas):
            raise UnmeasuredError("No such nucleus has a measured size, so none is given.")
        sizes, unit = (2 * np.sqrt(areas / np.pi), "µm") if across else (areas, "µm²")
        value = float(sizes.mean() if average == "mean" else np.median(sizes))
        low, median, high = np.percentile(areas, [25, 50, 75])
        text = (
            f"The median area of {nuclei_phrase(len(areas), group.kind)}{group.where} is "
            f"{median:.0f} µm², as of a disc {2 * np.sqrt(median / np.pi):.1f} µm across (mean "
            f"{areas.mean():.0f} µm², middle half {low:.0f} to {high:.0f} µm²)."
        )
        if across:
            text = f"The {average} diameter is {figure(value)} µm, each taken as a disc. {text}"
        elif average == "mean":
            text = f"The mean area is {figure(value)} µm². {text}"
        statements.append(Statement(text, value, unit))
    return _single(statements)


def _commonest(asked: Asked, selector: Selector) -> Statement:
    groups = _groups(asked, selector, each=True)
    most = max((group.count for group in groups), default=0)
    if not most:
        raise UnmeasuredError("No nuclei were found, so no class is the commonest.")
    leaders = " and ".join(group.kind for group in groups if group.count == most)
    share = percent(most / sum(group.count for group in groups))
    return Statement(
        f"The commonest of the measured classes{groups[0].where} is {leaders}, "
        f"with {share} of the nuclei."
    )


def _any_cells(asked: Asked, selector: Selector) -> Statement:
    (group,) = _groups(asked, selector)
    if not selector.scene.own_labels:
        tissue.require_tumour_for_a_yes(asked.subjects[0].sites, selector)
    if selector.limits:
        text = f"Counted: {group}."
    elif group.count >= _FEWEST_TO_AFFIRM:
        share = percent(group.count / len(group.mask))
        text = f"Yes: {group} were counted, {share} of all nuclei."
    elif group.count:
        text = f"Only {group}, so few that they may be errors of the detector."
    else:
        text = f"No {group.noun} were found{group.where}."
    return Statement(text, group.count, group.noun)


def _islands(asked: Asked, selector: Selector) -> Statement:
    (places,) = asked.tissues
    gauge, nuclei = selector.gauge, selector.scene.nuclei
    # A user's own classes have a chance of 1 for the detector's class that they stand for.
    epithelial = (nuclei.classes == 0) & (nuclei.probabilities[:, 0] > 0)
    if places[0].site is not Site.TUMOUR and not set(places[0].classes) & {"Epithelium", "Benign"}:
        raise UnmeasuredError(f"{NOT_MEASURED} Only islands of tumour or epithelium are counted.")
    noun = selector.noun(places)
    _, held = gauge.pieces(places, nuclei.xy_um[epithelial])
    bound = asked.bound
    count = sum(1 for n in held[held > 0].tolist() if not bound or bound.holds(n))
    size = (
        f" with {bound.words.replace('less', 'fewer')} {bound.number:g} epithelial nuclei"
        if bound
        else ""
    )
    selector.show(places)
    selector.remarks.append(
        "An island is a connected piece of the tissue map that holds an epithelial nucleus. The "
        "map misses single cells and joins nests that nearly touch, so this is no count of buds."
    )
    return Statement(
        f"Counted: {count:,} island{'s' * (count != 1)} of {noun}{size}.", count, "islands"
    )


_STATEMENTS: dict[Quantity, Callable[[Asked, Selector], Statement]] = {
    Quantity.COUNT: _count,
    Quantity.DENSITY: _density,
    Quantity.SHARE: _share,
    Quantity.RATIO: _ratio,
    Quantity.SIZE: _size,
    Quantity.COMMONEST: _commonest,
    Quantity.COVER: _cover,
    Quantity.PEAK: _peak,
    Quantity.ANY_CELLS: _any_cells,
    Quantity.ISLANDS: _islands,
    Quantity.AREA: tissue.area,
    Quantity.AREA_SHARE: tissue.area_share,
    Quantity.AREA_RATIO: tissue.area_ratio,
    Quantity.ANY_TISSUE: tissue.presence,
    Quantity.COMPOSITION: tissue.composition,
}
