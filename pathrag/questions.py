"""Recognising questions that measurements answer.

The grammar is closed on purpose. A question is answered with a number only if every word of it
is accounted for, since any other word may change what is asked: "plasma", "dividing", "near".
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from pathrag.forms import FILLER, read_form
from pathrag.parts import Asked, Lexicon, Places, Quantity
from pathrag.slots import FARTHEST_UM, Slots, plain

_OF_LOOKS = re.compile(r"^how (?:are|is) |what(?:s| is) th(?:is|at) area$")
_EACH = re.compile(r" (?:by|per|(?:of|in|for) (?:each|every)) (?:cell )?(?:type|class|kind)\b")
_HOW = r"how (?:many|much|large|big|small|dense|densely|thick|deep|wide|long|far|numerous)"
_WANTS_A_NUMBER = re.compile(
    rf"\b(?:{_HOW}|"
    r"counts?|number of|percent(?:age)?|fraction|proportion|ratio|share of|density|cellularity|"
    r"per (?:\d+ )?(?:mm|square|hpf|high power)\w*|diameter|thickness|"
    r"(?:size|area|depth|distance|length|width) (?:of|to|from|between)|"
    r"(?:tumou?r|lesion|cell|nuclear|epithelial|stromal)s? "
    r"(?:size|area|purity|content|volume|burden)|"
    r"(?:mitotic|proliferation|ki ?67|labell?ing) (?:rate|index)|[si]?tils? score|tsr)\b|%"
)
_COMPARES = re.compile(r"^(?:is|are) there (?:at least|at most|(?:more|fewer|less) than) \d")
# These use the same words without asking for a number: "is there an area of necrosis?"
_OPEN_START = re.compile(
    r"(?:is|are|does|do|where|which|why|any|in|at|how|causes?|shows?|has|have|"
    r"what (?:does|do|could|might)) "
)
_WANTS_WORDS = re.compile(
    r"\b(?:describe|explain|why|comment|discuss|interpret|summari[sz]e|suggests?|indicates?|"
    r"significance|shape|arrangement|appearance|pattern|diagnosis|this area of|that area of)\b"
)
_CONTINUES = re.compile(
    r"^(?:(?:and|now|ok|okay|then|also|,) )*(?:(?:what|how) about |(?:the )?same (?:for )?|for )?"
)
_HAS_A_VERB = re.compile(r"\b(?:is|are|was|does|do|can|could|what|why|how|where|which|any)\b")
_AMOUNTS = {
    r"(?:as an? |in |the )?(?:percent(?:age)?|share|fraction|proportion|%)": Quantity.SHARE,
    r"(?:as an? |the |their )?density": Quantity.DENSITY,
    r"(?:as an? |the |their )?(?:count|number)": Quantity.COUNT,
}
_OF_CELLS = Quantity.COUNT, Quantity.DENSITY, Quantity.SHARE


def read_question(
    question: str,
    own_classes: Sequence[str] = (),
    lexicon: Lexicon | None = None,
    earlier: Sequence[str] = (),
) -> Asked | None:
    """What `question` asks to have measured, or None if it asks for no measurement.

    `own_classes` are the names of a user's classes of nuclei, and `lexicon` knows further words
    for cells and all words for tissues. `earlier` are the questions that this one follows up.
    """
    asked = None
    for text in map(plain, [*earlier, question]):
        rest = _CONTINUES.sub("", text)
        whole = _read_whole(rest or text, own_classes, lexicon, asked)
        if asked and not asked.wants_more and not (whole and whole.quantities):
            slots = Slots(rest, own_classes, lexicon)
            whole = _continued(asked, slots) or whole
            # "And mitoses?" after a count asks for a number, which no model may guess.
            if not whole and rest != text and not _HAS_A_VERB.search(rest):
                whole = None if _WANTS_WORDS.search(rest) or asked.is_open else Asked()
        asked = whole
    return asked


def _read_whole(
    text: str, own_classes: Sequence[str], lexicon: Lexicon | None, before: Asked | None
) -> Asked | None:
    general, each = _EACH.subn("", re.sub(r"of (?:each|every) cell type", "of cells by type", text))
    slots = Slots(general, own_classes, lexicon)
    if before and (before.subjects or before.tissues):
        # After another question, "of them" is no filler.
        only = before.subjects[0] if len(before.subjects) == 1 else None
        them = slots.add("S", only) if only else "some"
        slots.rewrite(r"(?<=of )(?:them|those|these)(?! [SNT]\d)", lambda: them)
        slots.rewrite(r"(?<=how many )of (S\d+)", lambda cells: cells)
    asked = None if _OF_LOOKS.search(text) else read_form(slots, text)
    if asked:
        return replace(asked, words=frozenset(text.split()), by_class=each > 0, whole=_scope(text))
    if _COMPARES.match(text):
        return Asked()
    if not _WANTS_A_NUMBER.search(text):
        return None
    # "What causes the increased number of layers?" only mentions a number.
    start = " ".join(FILLER.sub(" ", text).split()[:5])
    leads = _WANTS_A_NUMBER.search(start) and not _OPEN_START.match(start + " ")
    direct = re.search(rf"\b{_HOW}\b", text) or (leads and not _OPEN_START.match(text))
    return Asked(wants_more=bool(_WANTS_WORDS.search(text) or not direct))


def _continued(before: Asked, slots: Slots) -> Asked | None:
    """`before` with the one part replaced that a fragment such as "in the stroma" names."""
    text = re.sub(r"^(?:of |the )+", "", slots.text)
    quantities, subjects = before.quantities, before.subjects
    of_cells = len(subjects) <= 1 and set(quantities) <= set(_OF_CELLS)
    if not quantities:
        return None
    if found := re.fullmatch(r"([SNT]\d+)?((?: ?L\d+)*)", text):
        places = tuple(place for slot in found[2].split() for place in slots[slot])
        return _with_parts(before, found[1] or "", slots, places) if text else None
    if (found := re.fullmatch(r"per (F\d+)", text)) and quantities == (Quantity.PEAK,):
        return replace(before, per_field=slots[found[1]], bound=None)
    if found and of_cells:
        return replace(
            before, quantities=(Quantity.DENSITY,), per_field=slots[found[1]], bound=None
        )
    if found := re.fullmatch(r"(within|more than|beyond) (D\d+)", text):
        return _with_distance(before, found[1] == "within", slots[found[2]])
    quantity = next(
        (q for pattern, q in _AMOUNTS.items() if re.fullmatch(pattern, slots.text)), None
    )
    if quantity and of_cells:
        return replace(before, quantities=(quantity,), per_field=None, bound=None)
    if quantity is Quantity.SHARE and quantities == (Quantity.AREA,) and before.tissues:
        return replace(before, quantities=(Quantity.AREA_SHARE,), bound=None)
    return None


def _with_parts(before: Asked, slot: str, slots: Slots, places: Places) -> Asked | None:
    quantity = before.quantities[0]
    if slot.startswith("T"):
        if len(before.tissues) == 1 or quantity is Quantity.AREA:
            kept = before.tissues[0][1:] if before.tissues else ()
            return replace(before, tissues=((*slots[slot], *(places or kept)),))
        if quantity is Quantity.ANY_CELLS:
            return replace(
                before,
                quantities=(Quantity.ANY_TISSUE,),
                subjects=(),
                tissues=((*slots[slot], *places),),
            )
        return None
    if before.tissues or quantity in (Quantity.AREA, Quantity.COMPOSITION):
        if slot and quantity is Quantity.ANY_TISSUE:
            cells = replace(slots[slot], places=(*slots[slot].places, *places))
            return replace(before, quantities=(Quantity.ANY_CELLS,), subjects=(cells,), tissues=())
        if not slot and quantity in (Quantity.AREA, Quantity.ANY_TISSUE) and before.tissues:
            return replace(before, tissues=((before.tissues[0][0], *places),))
        return None
    subjects = list(before.subjects) or [before.among]
    if slot:
        new = slots[slot]
        first = replace(new, places=(*new.places, *places) or subjects[0].places)
        subjects = [first, *subjects[1:]] if quantity is Quantity.RATIO else [first]
        return replace(before, subjects=tuple(subjects), by_class=False)
    if quantity in (Quantity.RATIO, Quantity.SHARE) or before.by_class:
        return None  # it is not clear whether the new place holds for the divisor too
    return replace(before, subjects=tuple(replace(cells, places=places) for cells in subjects))


def _with_distance(before: Asked, within: bool, um: float) -> Asked | None:
    if len(before.subjects) != 1 or before.among.places:
        return None
    (cells,) = before.subjects
    far = [place for place in cells.places if (place.least_um, place.most_um) != (None, None)]
    if len(far) != 1 or um > FARTHEST_UM:
        return None
    moved = replace(far[0], least_um=None if within else um, most_um=um if within else None)
    places = tuple(moved if place is far[0] else place for place in cells.places)
    return replace(before, subjects=(replace(cells, places=places),))


def _scope(text: str) -> bool | None:
    if re.search(r"\b(?:selected|selection|annotation|roi|box)\b", text):
        return False
    whole = r"\b(?:slide|wsi|biopsy|specimen|(?:whole|entire) (?:image|section|sample|tissue))\b"
    return True if re.search(whole, text) else None
