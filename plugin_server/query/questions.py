"""Question frames over the reader of noun phrases.

A frame is a pattern on a question's folded words. Its slots `a` and `b` go to that reader, so a
number is given only if every word has found a place.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from plugin_server.core.classes import Role
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.frames import Builder, Frames, nuclei_inside
from plugin_server.query.patterns import patterns, words_in
from plugin_server.query.question_text import Question, Slots
from plugin_server.query.refusals import Cause, WordingError, quoted, refusal
from plugin_server.query.relations import narrowed
from plugin_server.query.score_questions import read_score
from plugin_server.query.share_questions import SHARE_FRAMES
from plugin_server.query.size_questions import SIZE_FRAMES
from plugin_server.query.subjects import nuclei_of

_FRAMES = Frames()


def frames() -> Iterator[tuple[re.Pattern[str], Builder]]:
    """Every frame, in the order in which they are tried."""
    return ((each, builder) for form, builder in _FRAMES for each in patterns(form))


def read_quantities(question: Question) -> list[q.Quantity]:
    """By the first frame that fits. Raises the first refusal of a slot if none does."""
    if scores := read_score(question):
        return scores
    refused: WordingError | None = None
    for pattern, builder in frames():
        if found := pattern.fullmatch(question.text):
            try:
                return builder(Slots(question, found))
            except WordingError as error:
                refused = refused or error
    raise refused or no_frame(question)


def no_frame(question: Question) -> WordingError:
    """The refusal of a question whose words are known, and whose form is not."""
    return refusal(
        Cause.UNCLEAR,
        f"Cannot tell which figure {quoted(question.typed)} asks for.",
        remedy='Ask like "How many lymphocytes are in the stroma?" or "What is the area of fat?".',
    )


def _placed(quantity: q.Quantity, slots: Slots) -> list[q.Quantity]:
    """A named quantity, within the place that may follow its name."""
    if not slots["place"] or slots["place"] in ("of tumor", "in tumor"):
        return [quantity]
    relations = slots.relations("place")
    match quantity:
        case q.Share(part, whole):
            return [q.Share(part, narrowed(whole, relations, slots.vocabulary))]
        case q.Cover(nuclei):
            in_stroma = replace(nuclei, inside=defined.INFILTRATED_STROMA)
            by_margin = any(isinstance(it.other, q.Margin) for each in relations for it in each)
            return [
                q.Cover(narrowed(in_stroma if by_margin else nuclei, relations, slots.vocabulary))
            ]
    raise slots.unclear("place")


@_FRAMES.add(
    r"TUMOUR (?:cell |nucleus )?(?:cellularity|purity|content)IN",
    r"(?:cellularity|purity) of TUMOUR",
    r"(?:percent|%) TUMOUR (?:nucleus|cell)",
)
def _cellularity(slots: Slots) -> list[q.Quantity]:
    return _placed(defined.QUANTITIES["cellularity"], slots)


@_FRAMES.add(r"(?:tsr|tumor (?:TO )?stromal? ratio(?: tsr)?|tumor : stroma)IN")
def _tumour_stroma_ratio(slots: Slots) -> list[q.Quantity]:
    if named := re.fullmatch(r"(?:of|in|within) (?P<a>.+)", slots["place"]):
        place, *more = Slots(slots.question_of("place"), named).targets("a")
        if isinstance(place, q.StromaField | q.Bulk) and not more:
            return [defined.stroma_share(place, q.Tissue(Role(place.nests)))]
    return _placed(defined.STROMA_SHARE, slots)


@_FRAMES.add(r"stroma(?:l| s)? share beside epithelium in A")
def _beside_epithelium(slots: Slots) -> list[q.Quantity]:
    return [defined.stroma_share(slots.zone("a"), q.Tissue(Role.EPITHELIUM))]


@_FRAMES.add(
    r"(?:s|stromal )?til (?:score|SHARE|level)SALGADOIN",
    r"SHARE (?:of )?(?:s|stromal )?tilSALGADOIN",
    r"(?:s|stromal )tilSALGADO",
    r"til(?= according)SALGADO",
    r"salgado (?:(?:s|stromal )?til )?score",
)
def _til_score(slots: Slots) -> list[q.Quantity]:
    return _placed(defined.QUANTITIES["TIL score"], slots)


@_FRAMES.add(r"area SHARE covered by A", r"A score")
def _cover(slots: Slots) -> list[q.Quantity]:
    nuclei = slots.nuclei("a")
    if nuclei.role is not Role.IMMUNE or nuclei.others or not nuclei.inside:
        raise slots.unclear("a")
    return [q.Cover(nuclei)]


@_FRAMES.add(r"is (?:it |tissue )?(?:in focus|out of focus|blurred|blurry|sharp)")
def _focus(_slots: Slots) -> list[q.Quantity]:
    return [q.Share(q.Fault("blur"), defined.TISSUE)]


@_FRAMES.add(
    r"COUNT A(?: is)?(?: PER)? (?:in|at|within) HOT",
    r"(?P<dense>density of) A(?: PER)? (?:in|at|within) HOT",
    r"A (?:count|(?P<dense>density)|PER) (?:in|at|within) HOT",
    r"PEAK (?:(?P<dense>density)|count|number) of A(?: PER)?IN",
    r"PEAK A (?:(?P<dense>density)|count)(?: PER)?IN",
    r"PEAK A PERIN",
    r"A hot ?spot (?:(?P<dense>density)|count)",
)
def _peak(slots: Slots) -> list[q.Quantity]:
    per = slots.field_mm2("field")
    field = slots.field_mm2("field2") or slots.field_mm2("field3")
    hotspot = q.Hotspot(
        slots.nuclei("a", "place"), field or (per if per and per != 1 else defined.HPF_MM2)
    )
    if (
        hotspot.of.grade
        and not (field or per or slots["dense"])
        and slots.question.says("hot ?spot")
    ):
        hotspot = defined.positive_hotspot(hotspot.of)
    return [q.Density(hotspot, per or 1) if per or slots["dense"] else q.Count(hotspot)]


@_FRAMES.add(
    r"(?:average |mean )?density of A(?:(?: in cell)? PER)?IN",
    r"(?:average |mean )?A density(?:(?: in cell)? PER)?IN",
    r"(?:average |mean )?(?:COUNT )?A(?: count)?(?: is)? PERIN",
    r"how dense(?:ly packed)? (?:is )?A",
)
def _density(slots: Slots) -> list[q.Quantity]:
    per_mm2 = slots.field_mm2("field") or 1
    return [q.Density(each, per_mm2) for each in slots.objects("a", "place")]


@_FRAMES.add(r"(?:how cellular(?: is)?|cellularity(?: of)?)(?: A)?", r"A cellularity")
def _all_nuclei(slots: Slots) -> list[q.Quantity]:
    zone = slots.zone("a") if slots["a"] else defined.TISSUE
    return [q.Density(nuclei_inside(defined.NUCLEI, zone, slots))]


@_FRAMES.add(
    r"(?:COUNT )?A(?: count)?(?: is)? (?:per|for) (?P<per>\d{1,5})(?: of)? B",
    r"ratio (?:of|between) A TO B",
    r"A (?:to|:|/|over) B(?: area)? ratioIN",
    r"A B ratioIN",
    r"(?:COUNT )?A (?:per|for) B",
    r"A (?:over|divided by) B",
    r"A (?:/|:) (?P<b>(?:area|number|count) of .+|.+ (?:area|count))",
    r"how many time more A (?:is )?than B(?: is)?",
)
def _ratio(slots: Slots) -> list[q.Quantity]:
    over, under = compared(slots)
    if not int(slots["per"] or 1):
        raise slots.unclear("per")
    areas = [each.of for each in (over, under) if isinstance(each, q.Area)]
    if areas == [defined.STROMA, defined.TUMOUR] or areas == [defined.TUMOUR, defined.STROMA]:
        ratio = defined.QUANTITIES["tumour over stroma"]
        assert isinstance(ratio, q.Ratio)
        if slots.found.re.pattern.count("ratio"):
            return [ratio if areas[0] == defined.TUMOUR else q.Ratio(ratio.under, ratio.over)]
    return [q.Ratio(over, under, int(slots["per"] or 1))]


@_FRAMES.add(
    r"(?:which )?(?:is )?more (?:abundant|common|numerous|frequent) (?:, |: )?A or B",
    r"is more A or B",
)
def _both(slots: Slots) -> list[q.Quantity]:
    return list(compared(slots))


def compared(slots: Slots) -> tuple[q.Quantity, q.Quantity]:
    """The two sides of a ratio, each a quantity or a thing whose number or area is meant."""
    sides: list[q.Quantity] = []
    things: dict[str, q.Target] = {}
    for name in "ab":
        try:
            things[name] = slots.target(name, "place")
        except WordingError as error:
            if not re.search(r"\b(?:number|area|count|density|share|mean|median)\b", slots[name]):
                raise error from None
            [quantity] = read_quantities(slots.question_of(name))[:1]
            sides.append(quantity)
            continue
        sides.append(q.Count(defined.NUCLEI))
    of_cells = any(isinstance(each, q.Nuclei) for each in things.values())
    of_cells |= bool(re.match("how many (?!time)|number|count", slots.found[0]))
    for name, thing in things.items():
        if of_cells and slots[name].endswith(("al", "ic")):  # "lymphocyte-to-epithelial ratio"
            thing = nuclei_of(thing, slots.vocabulary) or thing
        sides["ab".index(name)] = amount = amount_of(thing)
        if of_cells and isinstance(amount, q.Area):
            raise slots.unclear(name)
    return sides[0], sides[1]


def amount_of(thing: q.Target) -> q.Count | q.Area:
    """The number of what can be counted, and the area of the rest."""
    if isinstance(thing, q.Nuclei | q.Hotspot):
        return q.Count(thing)
    return (
        q.Count(thing) if isinstance(thing, q.Structures) and not thing.largest else q.Area(thing)
    )


_FRAMES.extend([*SHARE_FRAMES, *SIZE_FRAMES])


@_FRAMES.add(r"COUNT A(?: is)?", r"A (?:count|number)IN", r"of A , how many (?:is )?(?P<place>.+)")
def _count(slots: Slots) -> list[q.Quantity]:
    return [q.Count(each) for each in slots.objects("a", "place")]


@_FRAMES.add(r"how many (?:of )?(?P<b>cell|nucleus) is A")
def _count_of_cells(slots: Slots) -> list[q.Quantity]:
    return [q.Count(each) for each in slots.each_nuclei("a")]


@_FRAMES.add(
    r"(?:which )?cell type (?:is )?(?:most (?:common|frequent|numerous|abundant)|commonest)",
    r"(?:which )?cell type (?:pre)?dominate",
    r"break ?down (?:of )?cell type(?: (?:as|by|in) SHARE)?",
    r"(?:most (?:common|frequent|numerous|abundant)|commonest|(?:pre)?dominant) cell type",
    r"(?:cell (?:composition|breakdown)|(?:composition|breakdown) of cell(?: type)?)IN",
)
def _each_share(slots: Slots) -> list[q.Quantity]:
    shares = [q.Share(each, defined.NUCLEI) for each in slots.question.each_class()]
    if slots["place"]:
        whole = narrowed(defined.NUCLEI, slots.relations("place"), slots.vocabulary)
        return [replace(each, whole=whole) for each in shares]
    return list(shares)


@cache
def frame_words(more: str) -> frozenset[str]:
    """The words that the frames themselves account for, with those of `more` patterns."""
    return words_in(more, *(form for form, _ in _FRAMES))
