"""The forms of a question of number, as patterns of the slots of `pathrag.slots`."""

import re
from dataclasses import dataclass, field, replace

from pathrag.parts import Asked, Bound, Cells, Place, Places, Quantity, Site
from pathrag.slots import TILS, Slots

_REGION = (
    r"(?:whole |entire |selected |current |total |tma |biopsy )?"
    r"(?:slide|image|region|selection|roi|section|tissue|sample|specimen|field|view|picture|"
    r"biopsy|annotation|wsi|box|core)"
)
FILLER = re.compile(
    rf"\b(?:(?:in|on|within|across|inside|for) (?:this |the |my |that )?{_REGION}|"
    r"in (?:this|the selected) area|"
    rf"(?:does|do) (?:this |the |my )?{_REGION} (?:contain|have|hold|show)|"
    r"(?:can|could|would|do|did) (?:you|we|i)(?: see| find| detect)?|(?:tell|give|show) me|"
    r"i (?:want|need|would like) to know|in total|in all|in here|of them|"
    r"please|roughly|approximately|exactly|about|overall|altogether|total|here|there|present|"
    r"visible|seen|found|detected|counted|located|what|whats|is|are|was|were|the|this|these|all|"
    r"a|an|estimated?|report|calculate|compute|measure|quantify|give|their|its)\b"
)
_PER = r"(?:per|in each) F"
_SHARE = r"(?:share|percent(?:age)?|fraction|proportion|%)s?"
_MEAN = r"(?:(?:average|mean|median|typical) )?"
_SIZE = rf"{_MEAN}(?:size|area|diameter)s?"
_SQUARE = r"(?:[uμm]m2|square (?:microns|[uμm]m|(?:micro|milli)met(?:er|re)s))"
_IN_SQUARE = rf"(?: (?:in )?{_SQUARE})"
_IN_MICRONS = r"(?: in (?:square )?(?:microns|micromet(?:er|re)s|[uμ]m2?))?"
_LIST = r"[SN](?: (?:and|or|,|, and) [SN])*"
_TISSUES = r"T(?: (?:and|,|, and) T)*"
_MOST = r"(?:most (?:common|frequent|numerous|abundant)|commonest|(?:pre)?domina(?:nt|tes?))"
_PEAK = r"(?:peak|max|maximum|maximal|highest)"
_TO = r"(?:to|and|versus|vs)"
_TAKEN = r"(?:(?:involved|occupied|covered|taken up|replaced) by |made (?:up )?of |composed of )?"
_GROUND = rf"(?:{_REGION}(?: area)?|area)"
_ISLANDS = r"(?:islands|nests)"
_FORMS = (
    (
        rf"{_PEAK} (?:[SN] (?:density|count)|(?:density|count|number) of [SN])(?: {_PER})?|"
        rf"{_PEAK} [SN] {_PER}|H (?:[SN] (?:density|count)|density of [SN])|"
        rf"[SN] H (?:density|count)|where [SN] H|where H (?:of|for) [SN]|"
        rf"(?:(?:how many|number of|count|density of) [SN]|[SN] (?:density|count)|[SN](?= per))"
        rf"(?: {_PER})? (?:in|at|within) H",
        (Quantity.PEAK,),
    ),
    (
        rf"(?:how many|number of|counts? of|count(?: number of| how many)?) {_LIST}|"
        rf"{_LIST} (?:counts?|numbers?)|how many (?:of )?N S",
        (Quantity.COUNT,),
    ),
    (
        rf"(?:(?:average|mean) )?(?:(?:densit(?:y|ies) of {_LIST}|{_LIST} densit(?:y|ies))"
        rf"(?:(?: in N)? {_PER})?|(?:how many |number of |count )?{_LIST}(?: count)? {_PER})|"
        rf"how dense(?:ly packed)? {_LIST}|how N(?: {_REGION}| it)?|cellularity(?: of {_REGION})?",
        (Quantity.DENSITY,),
    ),
    (
        rf"S score|(?:{_SHARE}|how much) of T(?: area)? (?:occupied|covered) by S",
        (Quantity.COVER,),
    ),
    (
        rf"{_SHARE} of (?:N )?{_LIST}(?: (?:among|of|out of) N)?|{_LIST} {_SHARE}|"
        rf"{_SHARE} of S S|{_SHARE} of S (?:among|out of) S|N (?:composition|breakdown)",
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
    (
        rf"ratio (?:of|between) S {_TO} S|S (?:to )?S ratio|(?:more|fewer|less) S (?:than|or) S|"
        r"(?:do )?S outnumber S|"
        r"(?:how many |number of )?S(?: count)? (?:per|for every) (?:K S|S|K N)",
        (Quantity.RATIO,),
    ),
    (
        rf"(?:how (?:large|big) {_LIST}(?: on average)?|{_SIZE} of (?:N of )?{_LIST}|"
        rf"{_MEAN}(?:{_LIST}|S N) {_SIZE}|{_MEAN}N {_SIZE} of {_LIST}|"
        rf"how (?:large|big) N of {_LIST}){_IN_MICRONS}",
        (Quantity.SIZE,),
    ),
    (
        rf"(?:how (?:large|big) {_REGION}|how much tissue|(?:size|area) of {_REGION}|"
        rf"{_REGION} (?:size|area)|area|how much {_TISSUES}|(?:area|amount) of {_TISSUES}|"
        rf"T area|(?:how much )?area (?:occupied|covered) by T){_IN_SQUARE}?|"
        rf"(?:how (?:large|big) T|size of T|T size){_IN_SQUARE}|how many {_SQUARE} (?:of )?T",
        (Quantity.AREA,),
    ),
    (
        rf"(?:{_SHARE}|how much) of (?:T(?: area)?|{_GROUND}) {_TAKEN}T|how much of T|"
        rf"(?:{_SHARE}|how much) of {_GROUND}|"
        rf"(?:area )?{_SHARE} (?:of )?{_TAKEN}{_TISSUES}(?: by area)?|"
        rf"T (?:area )?(?:{_SHARE}|content)",
        (Quantity.AREA_SHARE,),
    ),
    (
        rf"(?:area )?ratio (?:of|between) T {_TO} T|T (?:to )?T (?:area )?ratio|"
        r"(?:more|less) T (?:than|or) T",
        (Quantity.AREA_RATIO,),
    ),
    (
        rf"(?:how many|number of|count) (?:T {_ISLANDS}|{_ISLANDS} of T)(?: (?:of|with|have) B N)?",
        (Quantity.ISLANDS,),
    ),
    (rf"(?:which )?(?:N {_MOST}|{_MOST} N)", (Quantity.COMMONEST,)),
)
_COMPOSITION = re.compile(
    r"what(?:s| is| can be seen| do you see) (?:in|on|inside) (?:this |the |my )"
    rf"(?:{_REGION}|area)|"
    rf"what(?:s| is) in here|what does (?:this |the )(?:{_REGION}|area) (?:contain|consist of)|"
    rf"what(?:s| is) (?:this |the )(?:{_REGION}|area) (?:made|made up|composed) of|"
    r"(?:what|which) (?:tissues|tissue (?:types|classes)|(?:types|kinds) of tissues?) (?:are|is) "
    rf"(?:there|present|here|(?:present |there )?(?:in|on) (?:this |the ){_REGION})|"
    r"(?:what(?:s| is) the )?(?:tissue (?:composition|breakdown)|composition)"
    rf"(?: of (?:this |the )?{_REGION})?"
)
_ASKS_IF_ANY = re.compile(
    r"^(?:(?:is|are) there|any|(?:do|can) you see|where (?:is|are)|"
    rf"does (?:this |the |my )?{_REGION} (?:contain|have|show)) |"
    r"^(?:is|are) .* (?:present|seen|visible)\b"
)
_ANY = re.compile(r"(?:where )?(?:any |some )?(?:(?:evidence|signs?|areas?|foci|focus) of )?([ST])")
_OF_ALL_TISSUE = Quantity.AREA, Quantity.AREA_SHARE
_NEAR_MISSES = {
    Quantity.COUNT: r"(?:how many|number of) (?:cell )?(?:type|class|kind)\b",
    Quantity.SIZE: r"\b(?:total|altogether)\b",
    Quantity.SHARE: r"\b(?:were|was) detected$",
}
"""Wordings that fit a form only because the word that matters looks like filler."""
_COMPARISONS = {
    "at least": r"at least|no (?:fewer|less) than|> =",
    "at most": r"at most|no more than|up to|< =",
    "more than": r"(?:more|greater|higher) than|over|above|>",
    "less than": r"(?:less|fewer|lower) than|under|below|<",
}
_PURPOSE = (
    r"(?: available)? for (?:pd ?l1|molecular|ngs|sequencing|mutation)(?: testing| analysis)?$"
)


@dataclass
class _Noun:
    """Cells or a tissue, with the places that the question gives after it."""

    slot: str
    places: Places = ()
    predicate: Places = ()
    """Those places that follow a verb, as in "lymphocytes are in the stroma"."""


@dataclass
class _Sentence:
    form: str = ""
    nouns: list[_Noun] = field(default_factory=list)
    leading: Places = ()
    amounts: dict[str, str] = field(default_factory=dict)
    """The slot of each of the letters B, F, H and K that the form has."""


def read_form(slots: Slots, text: str) -> Asked | None:
    """What the question asks, if it has one of the forms. `text` is its plain wording."""
    if _COMPOSITION.fullmatch(text):
        return Asked((Quantity.COMPOSITION,))
    bound = _take_bound(slots, text)
    sentence = _sentence(slots)
    if not bound and _ASKS_IF_ANY.search(text) and (found := _ANY.fullmatch(sentence.form)):
        quantities: tuple[Quantity, ...] = (
            Quantity.ANY_CELLS if found[1] == "S" else Quantity.ANY_TISSUE,
        )
    else:
        quantities = next((q for form, q in _FORMS if re.fullmatch(form, sentence.form)), ())
    if not quantities:
        return None
    if _means_something_else(text, quantities):
        return Asked()
    amounts = {letter: slots[slot] for letter, slot in sentence.amounts.items()}
    if amounts.get("K") == 0:
        return Asked()
    leans = re.search(r"\b(?:(more|outnumber)|fewer|less)\b(?!.* or )", sentence.form)
    asked = Asked(
        quantities,
        per_field=amounts.get("F"),
        per_cells=amounts.get("K"),
        hottest=amounts.get("H"),
        bound=amounts.get("B", bound),
        leans=("more" if leans[1] else "fewer") if leans else "",
    )
    if quantities == (Quantity.COVER,):
        return _of_cover(asked, sentence, slots)
    if any(noun.slot[0] == "T" for noun in sentence.nouns) or quantities[0] in _OF_ALL_TISSUE:
        return _of_tissues(asked, sentence, slots)
    return _of_cells(asked, sentence, slots)


def _take_bound(slots: Slots, text: str) -> Bound | None:
    """Take the comparison out of a question of yes or no, and leave a question of number."""
    for words, pattern in _COMPARISONS.items():

        def bound(number: str, unit: str | None, words: str = words) -> str:
            if number[0] == "F":
                return slots.add("B", Bound(words, slots[number].mm2, "mm²"))
            return slots.add("B", Bound(words, slots[number], "%" if unit else ""))

        slots.rewrite(rf"(?:{pattern}) ([KF]\d+)( %| percent)?", bound)
    found = re.search(r"(B\d+)(?: (per F\d+)$)?( of)?( \w.*)?$", re.sub(_PURPOSE, "", slots.text))
    if not found or not re.match(r"(?:is|are|does|do) ", text):
        return None
    taken: Bound = slots[found[1]]
    before, after = slots.text[: found.start()], found[4] or ""
    if re.match(rf" (?:the |all )?(?:[SNT]\d|{_REGION})", after):
        opening = {"%": "percentage of", "mm²": "how much", "": "how many"}[taken.unit]
        slots.text = f"{before}{opening}{after}"
    else:
        slots.text = f"{before}{found[2] or ''}{after}"
    return taken


def _sentence(slots: Slots) -> _Sentence:
    """The form without its filler and its places, and each place beside the noun before it."""
    # "More lymphocytes in the stroma than in the tumour" names its cells only once.
    slots.rewrite(
        r"([SN]\d+)((?: L\d+)+ (?:than|or)) (?=L)(L\d+)", lambda a, b, c: f"{a}{b} {a} {c}"
    )
    slots.rewrite(
        r"(?:(?:that|which) )?(?:is|are|lies?|falls?|sits?)(?= (?:located |found )?L\d)",
        lambda: "V0",
    )
    slots.rewrite(
        rf"(T\d+ {_SHARE}) of (?:the )?(T\d+)",
        lambda share, whole: f"{share} {slots.add('L', slots[whole])}",
    )
    slots.rewrite(r"(?:that|which) (?=is|are)(\w+)", lambda verb: verb)
    sentence, words, after_verb = _Sentence(), [], False
    for word in FILLER.sub(" ", slots.text).split():
        letter = word[0] if re.fullmatch(r"[A-Z]\d+", word) else ""
        if letter == "V":
            after_verb = True
        elif letter == "L" and not sentence.nouns:
            sentence.leading += slots[word]
        elif letter == "L":
            sentence.nouns[-1].places += slots[word]
            sentence.nouns[-1].predicate += slots[word] if after_verb else ()
        else:
            words.append(letter or word)
            if letter in ("S", "N", "T"):
                sentence.nouns.append(_Noun(word))
                after_verb = False
            elif letter:
                sentence.amounts[letter] = word
    sentence.form = " ".join(words).strip(" ,")
    return sentence


def _of_cells(asked: Asked, sentence: _Sentence, slots: Slots) -> Asked:
    nouns, form = sentence.nouns, sentence.form
    if Quantity.SHARE in asked.quantities:
        return _of_share(asked, sentence, slots)
    listed = re.search(r"N (?:and|or|,)|(?:and|or|,) N|K N", form)
    kept = [noun for noun in nouns if listed or noun.slot[0] == "S"]
    # A place that stands first or last, or after the bare word "cells", holds for every subject.
    shared = sentence.leading + tuple(p for n in nouns if n not in kept for p in n.places)
    if kept and not any(noun.places for noun in kept[:-1]):
        shared, kept[-1].places = shared + kept[-1].places, ()
    subjects = tuple(_placed(slots[noun.slot], shared + noun.places) for noun in kept)
    return replace(asked, subjects=subjects, among=Cells(places=() if subjects else shared))


def _of_share(asked: Asked, sentence: _Sentence, slots: Slots) -> Asked:
    nouns, form = sentence.nouns, sentence.form
    if len(nouns) == 1 and nouns[0].predicate:  # "What share of lymphocytes are in the stroma?"
        (noun,) = nouns
        among = _placed(slots[noun.slot], sentence.leading + noun.places[: -len(noun.predicate)])
        return replace(asked, subjects=(_placed(among, noun.predicate),), among=among)
    places = sentence.leading + tuple(place for noun in nouns for place in noun.places)
    named = [slots[noun.slot] for noun in nouns if noun.slot[0] == "S"]
    if len(nouns) == 1 and named and named[0].classes == TILS.classes:
        return _of_cover(replace(asked, quantities=(Quantity.COVER,)), sentence, slots)
    among = Cells()
    if re.search(r"of S S$", form):
        among = named.pop(0)
    elif re.search(r"(?:among|out of) S$", form):
        among = named.pop()
    subjects = tuple(_placed(cells, places) for cells in named)
    return replace(asked, subjects=subjects, among=_placed(among, places))


def _of_cover(asked: Asked, sentence: _Sentence, slots: Slots) -> Asked:
    *grounds, cells = (slots[noun.slot] for noun in sentence.nouns)
    places = sentence.leading + tuple(place for noun in sentence.nouns for place in noun.places)
    if "score" in sentence.form and cells.classes != TILS.classes:
        return Asked()
    cells = _placed(cells, places + (grounds[0] if grounds else ()))
    if not any(place.site in (Site.STROMA, Site.TUMOUR, Site.CLASSES) for place in cells.places):
        cells = _placed(cells, (Place(Site.STROMA),))  # TILs are scored in the stroma
    return replace(asked, subjects=(cells,))


def _of_tissues(asked: Asked, sentence: _Sentence, slots: Slots) -> Asked:
    nouns, form = sentence.nouns, sentence.form
    tissues = [slots[noun.slot] for noun in nouns if noun.slot[0] == "T"]
    places = sentence.leading + tuple(place for noun in nouns for place in noun.places)
    if asked.quantities == (Quantity.AREA_SHARE,):
        if len(nouns) == 1 and nouns[0].predicate:  # "How much of the fat is in the margin?"
            within = (*tissues[0], *places[: -len(nouns[0].predicate)])
            return replace(asked, tissues=((*tissues[0], *places),), within=within)
        if not nouns and places:  # "What share of the tissue is within 50 µm of fat?"
            return replace(asked, tissues=(places,))
        if form == "how much of T" or not nouns:
            return Asked()
        whole = tissues.pop(0) if len(tissues) == 2 and not re.search(r"\band\b|,", form) else ()
        return replace(asked, tissues=tuple(tissues), within=(*whole, *places))
    if any(noun.places for noun in nouns[:-1]) and len(tissues) > 1:
        return replace(
            asked, tissues=tuple((*slots[n.slot], *sentence.leading, *n.places) for n in nouns)
        )
    named = tuple((*tissue, *places) for tissue in tissues)
    return replace(asked, tissues=named or ((places,) if places else ()))


def _placed(cells: Cells, places: Places) -> Cells:
    return replace(cells, places=tuple(dict.fromkeys(cells.places + places)))


def _means_something_else(text: str, quantities: tuple[Quantity, ...]) -> bool:
    """The "area of lymphocytes" may be that of an infiltrate, and not of one nucleus."""
    if any(re.search(_NEAR_MISSES[q], text) for q in quantities if q in _NEAR_MISSES):
        return True
    if Quantity.SIZE in quantities and "area" in text:
        return "nucle" not in text or bool(re.search(r"\b(?:all|overall)\b", text))
    return False
