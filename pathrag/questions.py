"""Recognising questions that measurements answer.

The grammar is closed on purpose. A question is answered with a number only if every word of it
is accounted for, since any other word may change what is asked: "plasma", "dividing", "near".
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from pathrag.forms import FILLER, read_form
from pathrag.parts import Asked, Cells, Lexicon, Places, Quantity, Site
from pathrag.slots import FARTHEST_UM, STROMAL, TUMOUR_CELLS, Slots, plain

_OF_LOOKS = re.compile(r"^how (?:are|is) |what(?:s| is) th(?:is|at) area$")
_EACH = re.compile(r" (?:by|per|(?:of|in|for) (?:each|every)) (?:cell )?(?:type|class|kind)\b")
_HOW = r"how (?:many|much|large|big|small|dense|densely|thick|deep|wide|long|far|numerous)"
_WANTS_A_NUMBER = re.compile(
    rf"\b(?:{_HOW}|"
    r"counts?|number of|percent(?:age)?|fraction|proportion|ratio|share of|density|cellularity|"
    r"per (?:\d+ )?(?:mm|square|hpf|high power)\w*|diameter|thickness|"
    r"(?:size|area|depth|distance|length|width) (?:of|to|from|between)|"
    r"(?:tumou?r|tumou?r bed|lesion|cell|nuclear|epithelial|stromal)s? "
    r"(?:size|area|purity|content|volume|burden)|"
    r"(?:mitotic|proliferation|ki ?67|labell?ing) (?:rate|index)|[si]?tils? score|tsr)\b|%"
)
_COMPARES = re.compile(r"^(?:is|are) there (?:at least |at most |(?:more|fewer|less) than )?\d")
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
_OF_ONE_PLACE = Quantity.COUNT, Quantity.DENSITY, Quantity.SIZE, Quantity.PEAK, Quantity.ANY_CELLS
_CELLS_OF = {Site.TUMOUR: TUMOUR_CELLS, Site.STROMA: STROMAL}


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
    per = re.search(r"per (F\d+)", slots.text)  # for a follow-up, such as "And lymphocytes?"
    wants_more = bool(_WANTS_WORDS.search(text) or not direct)
    return Asked(per_field=slots[per[1]] if per else None, wants_more=wants_more)


def _continued(before: Asked, slots: Slots) -> Asked | None:
    """`before` with the one part replaced that a fragment such as "in the stroma" names."""
    text = re.sub(r"^(?:of |the )+", "", slots.text)
    quantities, subjects = before.quantities, before.subjects
    of_cells = len(subjects) <= 1 and set(quantities) <= set(_OF_CELLS)
    if text and (found := re.fullmatch(r"([SNT]\d+)?((?: ?L\d+)*)", text)):
        places = tuple(place for slot in found[2].split() for place in slots[slot])
        if not found[1]:
            return _with_places(before, places) if quantities else None
        change = _with_tissue if found[1].startswith("T") else _with_cells
        return change(before, slots[found[1]], places)
    if not quantities:
        return None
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


def _with_tissue(before: Asked, tissue: Places, places: Places) -> Asked | None:
    """After a question on cells, "And tumour?" means its cells, and "And fat?" its area."""
    if len(before.tissues) == 1:
        return replace(before, tissues=((*tissue, *(places or before.tissues[0][1:])),))
    if before.is_open:
        return Asked((Quantity.ANY_TISSUE,), tissues=((*tissue, *places),))
    if (
        before.subjects
        and len(tissue) == 1
        and tissue[0].is_plain
        and (cells := _CELLS_OF.get(tissue[0].site))
    ):
        return _with_cells(before, cells, places)
    return Asked((Quantity.AREA,), tissues=((*tissue, *places),), whole=before.whole)


def _with_cells(before: Asked, cells: Cells, places: Places) -> Asked:
    cells = replace(cells, places=(*cells.places, *places))
    if before.is_open:
        return Asked((Quantity.ANY_CELLS,), (cells,))
    if before.tissues or before.quantities in ((), (Quantity.AREA,), (Quantity.COMMONEST,)):
        quantity = Quantity.DENSITY if before.per_field else Quantity.COUNT
        quantity = Quantity.SHARE if Quantity.AREA_SHARE in before.quantities else quantity
        return Asked((quantity,), (cells,), per_field=before.per_field, whole=before.whole)
    first, *others = before.subjects or [before.among]
    cells = replace(cells, places=cells.places or first.places)
    kept = others if Quantity.RATIO in before.quantities else []
    among = before.among if Quantity.SHARE in before.quantities else Cells()
    return replace(before, subjects=(cells, *kept), among=among, by_class=False)


def _with_places(before: Asked, places: Places) -> Asked | None:
    quantity = before.quantities[0]
    if len(before.tissues) == 1 and quantity in (Quantity.AREA, Quantity.ANY_TISSUE):
        return replace(before, tissues=((before.tissues[0][0], *places),))
    if before.tissues or quantity not in _OF_ONE_PLACE:
        return None  # it is not clear whether the new place holds for the divisor too
    subjects = tuple(replace(cells, places=places) for cells in before.subjects)
    return replace(before, subjects=subjects, among=Cells(places=() if subjects else places))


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
