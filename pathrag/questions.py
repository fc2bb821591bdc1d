"""Recognising questions of count, density, share and size.

The grammar is closed on purpose. A question is answered with a number only if every word of it
is accounted for, since any other word may change what is asked: "plasma", "dividing", "inside".
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Quantity(Enum):
    COUNT = auto()
    DENSITY = auto()
    SHARE = auto()
    RATIO = auto()
    SIZE = auto()
    AREA = auto()
    COMMONEST = auto()


@dataclass(frozen=True)
class Subject:
    """Nuclei that a question names."""

    classes: tuple[str, ...] = ()
    """Names that such a class may have, in lower case. Empty means every nucleus."""
    nearest: str = ""
    """The detector's class that comes closest, if it has none of `classes`."""
    limit: str = ""
    """How `nearest` differs from what was asked."""


@dataclass(frozen=True)
class Asked:
    """A question that asks for a number. With no `quantities`, that number is not measured."""

    quantities: tuple[Quantity, ...] = ()
    subjects: tuple[Subject, ...] = ()
    names_nuclei: bool = False
    by_class: bool = False
    wants_more: bool = False
    """It also asks for something that no number gives, such as a description."""
    whole: bool | None = None
    """Whether it speaks of the whole slide or of a selection. None if it says neither."""


_UNIT = r"(?:cell nuclei|cells?|nucle(?:i|us))"
_TUMOUR = (
    "Tumour cells are not measured: the detector cannot tell them from benign epithelium. "
    "What follows is for all epithelial nuclei, tumour and benign together."
)
_IMMUNE = (
    "Inflammatory cells as a whole are not measured: the detector knows lymphocytes, but not "
    "plasma cells, neutrophils or macrophages. What follows is for lymphocytes."
)
_TILS = (
    "Tumour-infiltrating lymphocytes are not measured as such, and this is no TIL score. "
    "What follows is for all lymphocytes in the region, within a tumour or not."
)
_FIBROBLASTS = (
    "Fibroblasts are not measured apart from other stromal cells. "
    "What follows is for all stromal nuclei."
)
_SUBJECTS = (
    (
        r"tumou?r infiltrating lymphocytes?(?: tils?)?|tils?",
        Subject(("til", "tils"), "Lymphocyte", _TILS),
    ),
    (
        rf"lymphocyt(?:es?|ic)(?: {_UNIT})?|lymphoid {_UNIT}",
        Subject(("lymphocyte", "lymphocytes")),
    ),
    (rf"epithelial(?: {_UNIT})?", Subject(("epithelial", "epithelium"))),
    (rf"stromal(?: {_UNIT})?|stroma {_UNIT}", Subject(("stromal", "stroma"))),
    (
        rf"(?:tumou?r|cancer|carcinoma|malignant|neoplastic) {_UNIT}",
        Subject(("tumor", "tumour", "neoplastic"), "Epithelial", _TUMOUR),
    ),
    (
        rf"(?:immune|inflammatory) {_UNIT}",
        Subject(("immune cells", "immune", "inflammatory"), "Lymphocyte", _IMMUNE),
    ),
    (r"fibroblasts?", Subject(("fibroblast", "fibroblasts"), "Stromal", _FIBROBLASTS)),
    (rf"cell (?:type|class)|(?:type|class|kind) of {_UNIT}|{_UNIT}|nuclear|cellular", Subject()),
)

_PLACE = (
    r"(?:whole |entire |selected |current )?"
    r"(?:slide|image|region|selection|roi|section|tissue|sample|specimen|field|view|picture|"
    r"biopsy|annotation|wsi|box)"
)
_FILLER = re.compile(
    rf"\b(?:(?:in|on|within|across|inside|for) (?:this |the |my |that )?{_PLACE}|"
    r"in (?:this|the selected) area|"
    rf"(?:does|do) (?:this |the |my )?{_PLACE} (?:contain|have|hold|show)|"
    r"(?:can|could|would|do|did) (?:you|we|i)(?: see| find| detect)?|(?:tell|give|show) me|"
    r"i (?:want|need|would like) to know|in total|in all|in here|of them|"
    r"please|roughly|approximately|exactly|about|overall|altogether|total|here|there|present|"
    r"visible|seen|found|detected|counted|what|whats|is|are|was|were|the|this|these|all|a|an|"
    r"estimated?|report|calculate|compute|give|their|its)\b"
)
_PER_AREA = r"(?:per|in each) (?:mm2|mm 2|sq mm|square (?:mm|millimet(?:er|re))|mm squared)"
_SHARE = r"(?:share|percent(?:age)?|fraction|proportion|%)s?"
_SIZE = r"(?:(?:average|mean|median|typical) )?(?:size|area|diameter)s?"
_UNITS = r"(?: in (?:square )?(?:microns|micromet(?:er|re)s|[uμ]m2?|mm2|millimet(?:er|re)s))?"
# In these, S stands for a named class and N for nuclei of any class.
_LIST = r"[SN](?: (?:and|or|,|, and) [SN])*"
_MOST = r"(?:most (?:common|frequent|numerous|abundant)|commonest|(?:pre)?domina(?:nt|tes?))"
_FORMS = (
    (
        rf"(?:how many|number of|counts? of|count(?: number of| how many)?) {_LIST}|"
        rf"{_LIST} (?:counts?|numbers?)|how many (?:of )?N S",
        (Quantity.COUNT,),
    ),
    (
        rf"(?:(?:average|mean) )?(?:densit(?:y|ies) of {_LIST}|{_LIST} densit(?:y|ies))"
        rf"(?:(?: in N)? {_PER_AREA})?|how dense(?:ly packed)? {_LIST}|"
        rf"(?:how many |number of |count )?{_LIST}(?: count)? {_PER_AREA}|"
        rf"how N(?: {_PLACE}| it)?|cellularity(?: of {_PLACE})?",
        (Quantity.DENSITY,),
    ),
    (
        rf"{_SHARE} of (?:N )?{_LIST}(?: (?:among|of|out of) N)?|{_LIST} {_SHARE}|"
        rf"N (?:composition|breakdown)",
        (Quantity.SHARE,),
    ),
    (
        rf"(?:how many|(?:number|count) of) {_LIST}(?: ,)? and (?:{_SHARE}(?: of N)?(?: they)?)|"
        rf"(?:number|count) and {_SHARE} of {_LIST}",
        (Quantity.COUNT, Quantity.SHARE),
    ),
    (
        rf"(?:how many|(?:number|count) of) {_LIST}(?: ,)? and (?:density|how dense they)|"
        rf"(?:number|count) and density of {_LIST}",
        (Quantity.COUNT, Quantity.DENSITY),
    ),
    (r"ratio of S to S|S to S ratio|how many S per S|more S (?:than|or) S", (Quantity.RATIO,)),
    (
        rf"(?:how (?:large|big) {_LIST}(?: on average)?|{_SIZE} of (?:N of )?{_LIST}|"
        rf"(?:(?:average|mean|median|typical) )?(?:{_LIST}|S N) {_SIZE}|"
        rf"(?:(?:average|mean|median|typical) )?N {_SIZE} of {_LIST}|"
        rf"how (?:large|big) N of {_LIST})" + _UNITS,
        (Quantity.SIZE,),
    ),
    (
        rf"(?:how (?:large|big) {_PLACE}|how much tissue|(?:size|area) of {_PLACE}|"
        rf"{_PLACE} (?:size|area)|area){_UNITS}",
        (Quantity.AREA,),
    ),
    (rf"(?:which )?(?:N {_MOST}|{_MOST} N)", (Quantity.COMMONEST,)),
)
_NEAR_MISSES = {
    Quantity.COUNT: r"(?:how many|number of) (?:cell )?(?:type|class|kind)\b",
    Quantity.SIZE: r"\b(?:total|altogether)\b",
    Quantity.SHARE: r"\b(?:were|was) detected$",
}
"""Wordings that fit a form only because the word that matters looks like filler."""
_OF_LOOKS = re.compile(r"^how (?:are|is) |what(?:s| is) th(?:is|at) area$")
_EACH = re.compile(r" (?:by|per|(?:of|in|for) (?:each|every)) (?:cell )?(?:type|class|kind)\b")
_HOW = r"how (?:many|much|large|big|small|dense|densely|thick|deep|wide|long|far|numerous)"
_WANTS_A_NUMBER = re.compile(
    rf"\b(?:{_HOW}|"
    r"counts?|number of|percent(?:age)?|fraction|proportion|ratio|share of|density|cellularity|"
    r"per (?:\d+ )?(?:mm|square|hpf|high power)\w*|diameter|thickness|"
    r"(?:size|area|depth|distance|length|width) (?:of|to|from|between)|"
    r"(?:tumou?r|lesion|cell|nuclear)s? (?:size|area|purity)|"
    r"(?:mitotic|proliferation|ki ?67|labell?ing) (?:rate|index)|tils? score)\b|%"
)
# These use the same words without asking for a number: "is there an area of necrosis?"
_OPEN_START = re.compile(
    r"(?:is|are|does|do|where|which|why|any|in|at|how|causes?|shows?|has|have|"
    r"what (?:does|do|could|might)) "
)
_WANTS_WORDS = re.compile(
    r"\b(?:describe|explain|why|comment|discuss|interpret|summari[sz]e|suggests?|indicates?|"
    r"significance|shape|arrangement|appearance|pattern|diagnosis|this area of|that area of)\b"
)


def read_question(question: str, own_classes: Sequence[str] = ()) -> Asked | None:
    """What number `question` asks for, or None if it asks for none.

    `own_classes` are the names of a user's classes, which the question may then use.
    """
    text = _plain(question)
    general, each = _EACH.subn("", re.sub(r"of (?:each|every) cell type", "of cells by type", text))
    form, subjects = _with_slots(general, own_classes)
    quantities = next((q for pattern, q in _FORMS if re.fullmatch(pattern, form)), ())
    if quantities and not _OF_LOOKS.search(text):
        named = tuple(subject for subject in subjects if subject.classes)
        if _means_something_else(text, quantities, named, bool(own_classes)):
            return Asked()
        listed = re.search(r"N (?:and|or|,)|(?:and|or|,) N", form)
        about = tuple(subjects) if listed else named
        return Asked(quantities, about, "nucle" in text, each > 0, whole=_scope(text))
    if not _WANTS_A_NUMBER.search(text):
        return None
    # "What causes the increased number of layers?" only mentions a number.
    start = " ".join(_FILLER.sub(" ", text).split()[:5])
    leads = _WANTS_A_NUMBER.search(start) and not _OPEN_START.match(start + " ")
    direct = re.search(rf"\b{_HOW}\b", text) or (leads and not _OPEN_START.match(text))
    return Asked(wants_more=bool(_WANTS_WORDS.search(text) or not direct))


def _scope(text: str) -> bool | None:
    if re.search(r"\b(?:selected|selection|annotation|roi|box)\b", text):
        return False
    whole = r"\b(?:slide|wsi|biopsy|specimen|(?:whole|entire) (?:image|section|sample|tissue))\b"
    return True if re.search(whole, text) else None


def _means_something_else(
    text: str, quantities: tuple[Quantity, ...], named: tuple[Subject, ...], own: bool
) -> bool:
    """A "stromal percentage" or an "epithelial area" is of a compartment, not of its nuclei."""
    if any(re.search(_NEAR_MISSES[q], text) for q in quantities if q in _NEAR_MISSES):
        return True
    if Quantity.SIZE in quantities and "area" in text:
        return "nucle" not in text or bool(re.search(r"\b(?:all|overall)\b", text))
    cells = re.search(r"cell|nucle|lymph|\btils?\b|fibroblast|how many|count|number", text)
    return bool(named and not cells and (not own or re.search("stroma|epithel", text)))


def _plain(text: str) -> str:
    """Lower case, with single spaces and no punctuation but the comma and the percent sign."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = re.sub(r"['\u2019^]", "", text).replace("/mm", " per mm").replace("#", " number ")
    text = re.sub(r"[-\u2212\u2013](?=\s*(?:[)?]|$))", " negative ", text)
    return " ".join(re.findall(r"\w+|[,%<>=+]", text))


def _with_slots(text: str, own_classes: Sequence[str]) -> tuple[str, list[Subject]]:
    """Put S or N in the place of each subject, and drop the words that change nothing."""
    own = [
        (rf"{re.escape(plain)}s?(?: {_UNIT})?", Subject((name.casefold(),)))
        for name in sorted(own_classes, key=len, reverse=True)
        if (plain := _plain(name))
    ]
    # A user's class "Tumor" names cells, but the bare word names a mass or a compartment.
    table = [
        (pattern.removesuffix("?") if re.match(r"tumou?r|stroma", pattern) else pattern, subject)
        for pattern, subject in own
    ] + list(_SUBJECTS)
    found: list[Subject] = []

    def slot(match: re.Match[str]) -> str:
        assert match.lastindex
        found.append(table[match.lastindex - 1][1])
        return "S" if found[-1].classes else "N"

    text = re.sub(r"(?<=density of )(the )?lymph\w+ infiltrat\w+", "lymphocytes", text)
    text = re.sub(r"(?<=how dense is the )lymph\w+ infiltrat\w+", "lymphocytes", text)
    text = re.sub("|".join(rf"\b({pattern})(?!\w)" for pattern, _ in table), slot, text)
    return " ".join(_FILLER.sub(" ", text).split()).strip(" ,"), found
