"""The statistics of a tissue map: areas, their shares and ratios, and what is present."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pathrag.gauge import UnmeasuredError
from pathrag.measured import describe_tissue, figure, percent, tissue_word
from pathrag.parts import SMALLEST_GROUND_MM2, Asked, Place, Places, Site
from pathrag.selecting import NOT_MEASURED, Selector, as_bulk, mm2_words

ALIKE = f"{NOT_MEASURED} The two things that it compares are not told apart."
_SPECK_MM2 = 0.01
_SPECK_SHARE = 0.05
"""A class with no piece of `_SPECK_MM2` and less than this share is not said to be present."""


class Statement(NamedTuple):
    """A sentence, and its number if it has just one."""

    text: str
    value: float | None = None
    unit: str = ""


def area(asked: Asked, selector: Selector) -> Statement:
    """The area of each tissue that is named, or of all tissue."""
    scene, total = selector.scene, selector.mm2(())
    words = asked.words
    in_microns = words & {"um2", "μm2"} or ("square" in words and "microns" in words)
    scale, unit = (1e6, "µm²") if in_microns else (1, "mm²")
    if not asked.tissues:
        width, height = np.array([scene.box.width, scene.box.height]) * scene.um_per_px / 1000
        text = (
            f"Tissue covers {figure(total * scale)} {unit}, within a region that spans "
            f"{figure(width)} × {figure(height)} mm."
        )
        return Statement(text, total * scale, unit)
    sentences = []
    for places in map(_as_named, asked.tissues):
        mm2 = _measured(places, selector)
        sentences.append(
            f"The area of {selector.noun(places)} is {figure(mm2 * scale)} {unit}, "
            f"{percent(_share(mm2, total))} of the tissue."
        )
        if places == (Place(Site.TUMOUR),):
            sentences.append(_of_bulk(selector, total))
    return Statement(" ".join(sentences), None if asked.tissues[1:] else mm2 * scale, unit)


def area_share(asked: Asked, selector: Selector) -> Statement:
    """The share that each tissue takes of `asked.within`."""
    sentences = []
    for places in map(_as_named, asked.tissues):
        # "How much of the tumour is near fat?" is of its nests, "... is necrotic?" of its bulk.
        of_itself = asked.tissues[0][:1] == asked.within[:1]
        if of_itself and len(places) == 1:
            raise UnmeasuredError(ALIKE)
        within = _as_named(asked.within) if of_itself else as_bulk(asked.within)
        _refuse_twins(places, asked.within if not of_itself else (), selector)
        whole = _ground(within, selector)
        part = _measured(tuple(dict.fromkeys(places + within)), selector)
        share = _share(part, whole)
        what = selector.words(places[len(within) :]) if of_itself else selector.noun(places)
        sentences.append(
            f"By area, {percent(share)} of the {selector.noun(within).removeprefix('the ')} is "
            f"{what}: {figure(part)} of {mm2_words(whole)}."
        )
        if places == (Place(Site.TUMOUR),) and not within:
            sentences.append(_of_bulk(selector, whole))
    return Statement(" ".join(sentences), None if asked.tissues[1:] else 100 * share, "%")


def area_ratio(asked: Asked, selector: Selector) -> Statement:
    """The first tissue's area over the second's. The tumour-stroma ratio is within the bulk."""
    first, second = asked.tissues
    _refuse_twins(first, second, selector)
    epithelium = (Place(Site.CLASSES, selector.gauge.tumour_classes),)
    sites = {
        Site.TUMOUR if places == epithelium else places[0].site
        for places in asked.tissues
        if len(places) == 1 and places[0].is_plain
    }
    if sites != {Site.TUMOUR, Site.STROMA} or asked.leans or "more" in asked.words:
        return _ratio(_as_named(first), _as_named(second), selector)
    bulk = (Place(Site.BULK),)
    everywhere = " to ".join(figure(selector.mm2(places)) for places in asked.tissues)
    selector.remarks.append(f"With all that lies outside the bulk, the areas are {everywhere} mm².")
    statement = _ratio(first + bulk, second + bulk, selector)
    tumour, stroma = (selector.mm2((Place(site), *bulk)) for site in (Site.TUMOUR, Site.STROMA))
    if statement.value is None:
        return statement
    share = f" Stroma is {percent(stroma / (tumour + stroma))} of the two together."
    return statement._replace(text=statement.text + share)


def presence(asked: Asked, selector: Selector) -> Statement:
    """Whether the map shows a tissue, beyond the specks that any map has."""
    places = _as_named(asked.tissues[0])
    require_tumour_for_a_yes([places[0].site], selector)
    noun, mm2, total = selector.noun(places), _measured(places, selector), selector.mm2(())
    if mm2 < 1e-6:
        return Statement(f"No {noun} is on the tissue map.{_unknown(selector)}", 0, "mm²")
    largest = float(selector.gauge.pieces(places, np.empty((0, 2)))[0].max(initial=0))
    amount = f"{mm2_words(mm2)}, {percent(_share(mm2, total))} of the tissue"
    if selector.limits:
        text = f"The map has {noun} on {amount}."
    elif largest < _SPECK_MM2 and mm2 < _SPECK_SHARE * total:
        text = f"The map has only specks of {noun} ({amount}), which may be errors."
    else:
        text = (
            f"Yes, by the tissue map: {noun} takes {amount}, and its largest piece is "
            f"{mm2_words(min(largest, mm2))}. Check it on the patches."
        )
    return Statement(text, mm2, "mm²")


def composition(_asked: Asked, selector: Selector) -> Statement:
    """Every class's share of the tissue."""
    areas, total = selector.gauge.composition(), selector.mm2(())
    for name, mm2 in areas.items():
        if mm2 >= 0.01 * total:
            selector.zones[tissue_word(name)] = (Place(Site.CLASSES, (name,)),)
    if areas.get("Epithelium"):
        selector.remarks.append("The map cannot tell whether the epithelium is tumour or benign.")
    return Statement(
        f"By the tissue map, its {mm2_words(total)} of tissue are {describe_tissue(areas)}."
    )


def require_tumour_for_a_yes(sites: Iterable[Site], selector: Selector) -> None:
    """A figure for all epithelium can stand for the tumour's, but cannot say that there is one."""
    if not set(sites) - {Site.CLASSES, Site.STROMA}:
        return
    if selector.gauge.knows_tumour:
        selector.remarks.append(
            "That is the tissue model's reading and no diagnosis. It holds only for the kind of "
            "tissue that the model learned from."
        )
    else:
        selector.limits.append(
            "Whether there is tumour is not measured: this tissue model cannot tell it from "
            "benign epithelium."
        )


def _share(part: float, whole: float) -> float:
    """The two are summed in different ways, so a part that is the whole may differ by a trace."""
    return 1.0 if part > whole * (1 - 1e-4) else part / whole


def _as_named(places: Places) -> Places:
    """As a thing, stroma is its class alone, and it lies in the tumour's bulk, not in its nests."""
    if not places:
        return places
    first = places[0]
    if first.site is Site.STROMA and first.classes and first.is_plain:
        first = Place(Site.CLASSES, first.classes)
    return tuple(
        dict.fromkeys((first, *(places[1:] if first.site is Site.TUMOUR else as_bulk(places[1:]))))
    )


def _measured(places: Places, selector: Selector) -> float:
    mm2 = selector.mm2(places)
    selector.show(places)
    return mm2


def _ground(places: Places, selector: Selector) -> float:
    mm2 = _measured(places, selector)
    if mm2 < SMALLEST_GROUND_MM2:
        raise UnmeasuredError(
            f"The map shows nothing of {selector.noun(places)} here, or too little to measure in, "
            "so no number is given."
        )
    return mm2


def _ratio(first: Places, second: Places, selector: Selector) -> Statement:
    over, under = _measured(first, selector), _measured(second, selector)
    areas = (
        f"{mm2_words(over)} of {selector.noun(first)} to "
        f"{mm2_words(under)} of {selector.noun(second)}"
    )
    if under < SMALLEST_GROUND_MM2:
        selector.limits.append(f"There is too little {selector.noun(second)} to give a ratio.")
        return Statement(f"The map has {areas}.")
    unit = f"{selector.noun(first[:1])} to {selector.noun(second[:1])}, by area"
    return Statement(f"A ratio of {figure(over / under)}: {areas}.", over / under, unit)


def _refuse_twins(first: Places, second: Places, selector: Selector) -> None:
    """Without a class for tumour, "what share of the epithelium is tumour" would be all of it."""

    def classes(places: Places) -> object:
        tumour = places == (Place(Site.TUMOUR),)
        return Place(Site.CLASSES, selector.gauge.tumour_classes) if tumour else places[0]

    if len(first) == len(second) == 1 and classes(first) == classes(second):
        raise UnmeasuredError(ALIKE)


def _of_bulk(selector: Selector, total: float) -> str:
    bulk = selector.mm2((Place(Site.BULK),))
    share = percent(_share(bulk, total))
    return f"With what lies between its nests, its bulk is {mm2_words(bulk)} ({share})."


def _unknown(selector: Selector) -> str:
    areas = selector.gauge.composition()
    share = areas.get("Unknown", 0) / (sum(areas.values()) or 1)
    return f" But {percent(share)} of the tissue is unknown to the model." if share >= 0.05 else ""
