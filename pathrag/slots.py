"""From a question's words to a pattern of slots, each of which holds one part.

A slot is a capital letter and a number: S named cells, N cells of any class, T a tissue, L where
something lies, D a distance, F a field, H a hottest field, and K a plain number.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pathrag.parts import HPF_MM2, Cells, Field, Lexicon, Place, Places, Site

HPF = Field(HPF_MM2, f"HPF of {HPF_MM2} mm²")
FARTHEST_UM = 10_000
_LONGEST_TERM = 5
_UNIT = r"(?:cell nuclei|cells?|nucle(?:i|us))"
_TUMOUR = r"(?:tumou?r|cancer|carcinoma)"

LYMPHOCYTES = Cells(("lymphocyte", "lymphocytes"))
EPITHELIAL = Cells(("epithelial", "epithelium"))
STROMAL = Cells(("stromal", "stroma"))
TUMOUR_CELLS = Cells(
    ("tumor", "tumour", "neoplastic"),
    "Epithelial",
    "Tumour cells are not measured: the detector cannot tell them from benign epithelium. "
    "What follows is for all epithelial nuclei, tumour and benign together.",
    sites=(Site.TUMOUR,),
)
TILS = Cells(
    ("til", "tils"),
    "Lymphocyte",
    "Tumour-infiltrating lymphocytes are not measured as such, and this is no TIL score. "
    "What follows is for all lymphocytes in the region, within a tumour or not.",
    sites=(Site.BULK,),
)
IMMUNE_CELLS = Cells(
    ("immune cells", "immune", "inflammatory"),
    "Lymphocyte",
    "Inflammatory cells as a whole are not measured: the detector knows lymphocytes, but not "
    "plasma cells, neutrophils or macrophages. What follows is for lymphocytes.",
)
_FIBROBLASTS = Cells(
    ("fibroblast", "fibroblasts"),
    "Stromal",
    "Fibroblasts are not measured apart from other stromal cells. "
    "What follows is for all stromal nuclei.",
)
_ENTEROCYTES = Cells(
    ("enterocyte", "enterocytes"),
    "Epithelial",
    remark="Every epithelial nucleus is taken for an enterocyte, in villi and crypts alike.",
)
_CELLS = (
    (r"tumou?r infiltrating lymphocytes?(?: tils?)?|tils?", TILS),
    (rf"lymphocyt(?:es?|ic)(?: {_UNIT})?|lymphoid {_UNIT}", LYMPHOCYTES),
    (rf"epithelial {_UNIT}", EPITHELIAL),
    (rf"stromal? {_UNIT}", STROMAL),
    (rf"(?:viable )?(?:{_TUMOUR}|malignant|neoplastic) {_UNIT}", TUMOUR_CELLS),
    (rf"(?:immune|inflammatory) {_UNIT}", IMMUNE_CELLS),
    (r"fibroblasts?", _FIBROBLASTS),
    (r"(?:entero|colono)cytes?", _ENTEROCYTES),
)
_ANY_CELLS = rf"cell (?:type|class)|(?:type|class|kind) of {_UNIT}|{_UNIT}|nuclear|cellular"
_EDGE = rf"(?:invasive|invasion) (?:front|edge|border)|{_TUMOUR} (?:front|edge|border|boundary)"
_STRUCTURES: tuple[tuple[str, Places], ...] = (
    (r"inner (?:invasive )?margin", (Place(Site.MARGIN), Place(Site.BULK))),
    (r"outer (?:invasive )?margin", (Place(Site.MARGIN), Place(Site.BULK, outside=True))),
    (
        rf"(?:invasive margin|{_EDGE})(?: of (?:the )?{_TUMOUR})?|{_TUMOUR} margin|"
        rf"(?:edge|border|boundary) of (?:the )?{_TUMOUR}",
        (Place(Site.MARGIN),),
    ),
    (rf"{_TUMOUR} (?:bulk|mass)|bulk(?: of (?:the )?{_TUMOUR})?", (Place(Site.BULK),)),
    (
        rf"{_TUMOUR} (?:centre|center|core)|(?:centre|center|core) of (?:the )?{_TUMOUR}|"
        rf"central {_TUMOUR}",
        (Place(Site.CENTRE),),
    ),
)
_WHERE = r"stromal|intratumou?ral|intraepithelial"
_AWAY = (
    r"(?:\b[uμm]m|microns?|met(?:er|re)s?)(?: away)? (?:of|from|to)|"
    r"outside(?: of)?|non|not in|excluding"
)
_REWORDINGS = (
    (r"(?<=density of )(?:the )?lymph\w+ infiltrat\w+", "lymphocytes"),
    (r"(?<=how dense is the )lymph\w+ infiltrat\w+", "lymphocytes"),
    (r"\bintra (?=epithelial|tumou?ral)", "intra"),
    (rf"\b({_WHERE}) (and|or|to) ({_WHERE}) (lymphocytes?|tils?)\b", r"\1 \4 \2 \3 \4"),
    (r"\bstils?\b", "stromal tils"),
    (r"\bitils?\b", "intratumoral tils"),
    (r"\biels?\b", "intraepithelial lymphocytes"),
    (r"\btsr\b", "tumour stroma ratio"),
    (r"\b(tumou?r|epithel\w+) stromal? (?=ratio)", r"\1 to stroma "),
    (r"\b(stroma)l? (?=(?:tumou?r|epithel\w+) ratio)", r"\1 to "),
    (rf"\b{_TUMOUR} (?:cellularity|purity|(?:cell |nuclei )?content)", "share of tumour cells"),
    (rf"\b(?:neoplastic )?cellularity of (?:the |this )?{_TUMOUR}$", "share of tumour cells"),
    (r"\bneoplastic (?:cellularity|cell content)", "share of tumour cells"),
    (rf"(?<=cells are )(?:{_TUMOUR}|malignant|neoplastic)$", "tumour cells"),
    (r"^how cellular is (?=the (?:tumou?r|stroma|epithelium)$)", "density of cells in "),
    # Two places in one name cannot be what a distance, or "outside", is taken from.
    (
        rf"(?:{_AWAY}) (?:the )?(?:{_TUMOUR}|intratumou?ral) (?:stroma|necrosis)\b(?! ratio)",
        " unknown",
    ),
    (rf"\b(?:{_TUMOUR}|intratumou?ral) stroma\b(?! cell| nucle)", "stroma in tumour bulk"),
    (rf"\b{_TUMOUR} necrosis\b", "necrosis in tumour bulk"),
    (r"\bstromal cellularity|\bcellularity of (?:the )?stroma$", "density of cells in stroma"),
    (r"\b(percent|%) (?=(?:tumou?r|lymph|epithel|stroma)\w* (?:cell|nucle)|lymphocyt)", r"\1 of "),
    (r"(?:(?<=than )|(?<=least )|(?<=over )|(?<=under ))half\b", "50 %"),
    (r"^(?:what|where) is (?=the hottest (?:[\d.]+ )?(?:mm2|hpf)$)", "how many lymphocytes in "),
    (rf"\bviable (?={_TUMOUR})", ""),
    (rf"\b({_WHERE}) (?=lymphocyt|tils?\b|tumou?r infil)", r"@\1 "),
    (r"(?<=are )(intratumou?ral|intraepithelial)$", r"@\1"),
    (r"(?:(?<=lymphocytes are )|(?<=tils are ))stromal$", "@stromal"),
)
_ADJECTIVES = {"@stromal": "stroma", "@intraepithelial": "epithelium"}
_OF_AREA = r"\barea\b|how much|of the (?:tissue|slide|region|section) is"
_NUMBER = r"\d+(?:\.\d+)?"
_MICRONS = r"[uμ]m|microns?|micromet(?:er|re)s?"
_MILLIMETRES = r"mm|millimet(?:er|re)s?"
_SQUARE_MM = rf"mm2|mm 2|mm squared|(?:sq|square) (?:{_MILLIMETRES})"
_FIELDS = r"hpfs?|high power(?:ed)? fields?"
_THE = r"(?:the |this |any |a )?"
_FROM = rf"(?:away )?(?:of|from|to) (?:the nearest |{_THE})([TS]\d+)"
_OVER = r"(?:more than|over|beyond|further than|farther than|at least|greater than|> =|>)"
_UNDER = r"(?:within|less than|under|closer than|nearer than|up to|at most|no more than|< =|<)"


def plain(text: str) -> str:
    """Lower case, with single spaces and no punctuation that does not change the meaning."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = re.sub(r"['\u2019^]", "", text).replace("#", " number ")
    text = text.replace("≥", " at least ").replace("≤", " at most ").replace("per cent", "percent")
    text = re.sub(r"/ ?(?=[\d.]* ?(?:mm|hpf|sq)|\d)", " per ", text)
    text = re.sub(r"(?<=\w) ?[:/] ?(?=\w.* ratio)", " to ", text)
    text = re.sub(r"[-\u2212\u2013](?=\s*(?:[)?]|$))|(?<![\w-])[-\u2212](?=\d)", " negative ", text)
    text = re.sub(r"(?<=\d)[-\u2013](?=\d)", " to ", text)
    text = re.sub(r"(?<![\d.])(?!0,)\d{1,3}(?:,\d{3})+\b", lambda m: m[0].replace(",", ""), text)
    text = re.sub(r"(?<![\w.])\.(?=\d)", "0.", text)
    return " ".join(re.findall(r"\d+(?:\.\d+)?(?![a-z]\b)|\w+|[,%<>=+]", text))


class Slots:
    """`text` is the question with a slot in the place of each part; `slots[name]` is that part."""

    def __init__(self, text: str, own_classes: Sequence[str], lexicon: Lexicon | None) -> None:
        self.text, self._lexicon = text, lexicon or (lambda _: None)
        self._parts: list[Any] = []
        self._name_own_classes(own_classes)
        self._name_tissue_classes(bool(re.search(_OF_AREA, text)) and "nucle" not in text)
        for pattern, words in _REWORDINGS:
            self.text = re.sub(pattern, words, self.text)
        self._name_things(bool(re.search(r"cell|nucle|lymph|\btils?\b|many|count|number", text)))
        self._name_amounts()
        self._name_places()

    def __getitem__(self, slot: str) -> Any:
        return self._parts[int(slot[1:])]

    def add(self, letter: str, part: object) -> str:
        """Keep `part`, and give the slot that stands for it."""
        self._parts.append(part)
        return f"{letter}{len(self._parts) - 1}"

    def rewrite(self, pattern: str, rule: Callable[..., str]) -> None:
        """Replace whole words that match with what `rule` makes of the pattern's groups."""
        whole_words = rf"(?<![\w@.])(?:{pattern})(?![\w.])"
        self.text = re.sub(whole_words, lambda found: rule(*found.groups()), self.text)

    def _fill(self, pattern: str, letter: str, part: object) -> None:
        self.rewrite(pattern, lambda *_: self.add(letter, part))

    def _name_own_classes(self, names: Sequence[str]) -> None:
        for name in sorted(names, key=len, reverse=True):
            if words := plain(name):
                # A user's class "Tumor" names cells, but the bare word names a compartment.
                bare = not re.fullmatch(r"tumou?r|stromal?|epitheli\w+|necrosis", words)
                pattern = rf"{re.escape(words)}s?(?: {_UNIT}){'?' if bare else ''}"
                known = next((c for p, c in _CELLS if re.fullmatch(p, words)), Cells())
                cells = replace(known, classes=(name.casefold(),), sites=())
                if not re.fullmatch(r"lymphocytes?", words):
                    self._fill(pattern, "S", cells)

    def _name_tissue_classes(self, of_area: bool) -> None:
        """A taught name wins over the words in it, and names cells only if no area is asked for."""

        def is_its_name(phrase: str, part: Cells | Place) -> bool:
            if not isinstance(part, Place) or part.site is not Site.CLASSES:
                return False
            names_cells = any(re.fullmatch(pattern, phrase) for pattern, _ in _CELLS)
            own = any(plain(name).count(" ") == phrase.count(" ") for name in part.classes)
            own = own and (" " in phrase or names_cells)
            return own and (of_area or not names_cells)

        self._look_up(is_its_name)

    def _name_things(self, of_cells: bool) -> None:
        for pattern, places in _STRUCTURES:
            self._fill(pattern, "T", places)
        self._look_up(
            lambda phrase, _: phrase.count(" ") >= 2
        )  # "cancer associated fibroblasts" before "fibroblasts"
        for pattern, cells in _CELLS:
            self._fill(pattern, "S", cells)
        if of_cells:
            compartment = r"(?! (?:area|compartment|tissue|region|nests?|islands?))"
            self._fill(f"epithelial{compartment}", "S", EPITHELIAL)
            self._fill(f"stromal{compartment}", "S", STROMAL)
        self._look_up(lambda *_: True)
        self._fill(_ANY_CELLS, "N", Cells())
        self.rewrite(r"(S\d+) N\d+(?! (?:size|area|diameter))", lambda cells: cells)
        self.rewrite(r"(T\d+) (?:tissue|compartment|component)", lambda tissue: tissue)
        self.rewrite(r"non (S\d+)", lambda cells: self.add("S", replace(self[cells], others=True)))
        self.rewrite(r"non (T\d+)", lambda tissue: self._outside("T", tissue))

    def _look_up(self, wanted: Callable[[str, Cells | Place], bool]) -> None:
        """Put a slot for each of the lexicon's terms that is `wanted`, the longest first."""
        words, at = self.text.split(), 0
        while at < len(words):
            for length in range(min(_LONGEST_TERM, len(words) - at), 0, -1):
                phrase = " ".join(words[at : at + length])
                if phrase.islower() and (part := self._lexicon(phrase)) and wanted(phrase, part):
                    slot = (
                        self.add("S", part) if isinstance(part, Cells) else self.add("T", (part,))
                    )
                    words[at : at + length] = [slot]
                    break
            at += 1
        self.text = " ".join(words)

    def _name_amounts(self) -> None:
        self.rewrite(r"(?:a|one) (hundred|thousand)", lambda n: "100" if n == "hundred" else "1000")
        self.rewrite(
            rf"(one|ten)(?= (?:{_FIELDS}|{_SQUARE_MM}|mm))", lambda n: str(1 + 9 * (n == "ten"))
        )
        self.rewrite(rf"(?:({_NUMBER}) )?(?:{_FIELDS})", self._fields)
        self.rewrite(rf"({_NUMBER}) (?:{_SQUARE_MM})", self._square_mm)
        self.rewrite(rf"(?:(?<=per )|(?<=each )|(?<=hottest ))(?:{_SQUARE_MM})", self._square_mm)
        for unit, um in ((_MICRONS, 1), (_MILLIMETRES, 1000)):
            self.rewrite(
                rf"(?:({_NUMBER}) (and|to) )?({_NUMBER}) (?:{unit})",
                lambda low, joint, high, um=um: (
                    (f"{self.add('D', float(low) * um)} {joint} " if low else "")
                    + self.add("D", float(high) * um)
                ),
            )
        self.rewrite(rf"({_NUMBER})", lambda number: self.add("K", float(number)))
        self.rewrite(
            r"(?:hottest|densest|busiest) (F\d+)(?: (?:field|area|region))?|(F\d+) hot ?spot",
            lambda *fields: self.add("H", self[fields[0] or fields[1]]),
        )
        self._fill(r"hot ?spot|(?:hottest|densest) (?:field|spot|area|region)", "H", None)

    def _fields(self, number: str | None) -> str:
        count = float(number or 1)
        many = Field(count * HPF_MM2, f"{count:g} HPF of {HPF_MM2} mm² each")
        return self.add("F", HPF if count == 1 else many) if count else "no field"

    def _square_mm(self, number: str = "1") -> str:
        mm2 = float(number)
        return self.add("F", Field() if mm2 == 1 else Field(mm2, f"{mm2:g} mm²")) if mm2 else "none"

    def _name_places(self) -> None:
        self.rewrite(rf"(?:between |within |from )?(D\d+) (?:and|to) (D\d+) {_FROM}", self._at)
        self.rewrite(rf"not within (D\d+) {_FROM}", lambda least, site: self._at(least, None, site))
        self.rewrite(
            rf"within (D\d+) outside (?:of )?{_THE}(T\d+)",
            lambda most, site: f"{self._at(None, most, site)} outside {site}",
        )
        self.rewrite(rf"(per F\d+) of {_THE}(T\d+)", lambda per, tissue: f"{per} in {tissue}")
        self.rewrite(r"(per F\d+) of tissue", lambda per: per)
        self.rewrite(rf"{_UNDER} (D\d+) {_FROM}", lambda most, site: self._at(None, most, site))
        self.rewrite(rf"{_OVER} (D\d+) {_FROM}", lambda least, site: self._at(least, None, site))
        self.rewrite(
            rf"(?:outside(?: of)?|not (?:in|inside|within)|excluding) {_THE}(T\d+)",
            lambda tissue: self._outside("L", tissue),
        )
        self.rewrite(
            rf"(?:in|inside|within|at|along) {_THE}(T\d+)(?: (?:areas?|regions?))?"
            r"(?! (?:nests|islands))",
            lambda tissue: self.add("L", self[tissue]),
        )
        self.rewrite(
            rf"(?:in|inside|within) {_THE}(T\d+) (?:nests|islands)",
            lambda tissue: self.add("L", self[tissue]),
        )
        self.text = re.sub(r"(@\w+)(?: (S\d+))?", self._adjective, self.text)

    def _at(self, least: str | None, most: str | None, slot: str) -> str:
        least_um, most_um = (None if d is None else self[d] for d in (least, most))
        sites = self[slot] if slot[0] == "T" else (Place(Site.NUCLEI, cells=self[slot]),)
        backwards = least_um is not None and most_um is not None and least_um >= most_um
        too_far = max(least_um or 0, most_um or 0) > FARTHEST_UM
        if len(sites) > 1 or not sites[0].is_plain or backwards or too_far:
            return "at an unknown distance"
        site = Place(Site.BORDER) if sites[0].site is Site.MARGIN else sites[0]
        return self.add("L", (replace(site, least_um=least_um, most_um=most_um),))

    def _outside(self, letter: str, tissue: str) -> str:
        first, *others = self[tissue]
        if others or first.outside:
            return "outside it"
        return self.add(letter, (replace(first, outside=True),))

    def _adjective(self, found: re.Match[str]) -> str:
        """Such as "stromal TILs", or "are intraepithelial"."""
        place = self._lexicon(_ADJECTIVES.get(found[1], "tumour"))
        if not isinstance(place, Place):
            return found[0]
        if not found[2]:
            return self.add("L", (place,))
        return self.add("S", replace(self[found[2]], places=(place,)))
