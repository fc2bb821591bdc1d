"""Reads one noun phrase, such as "small clusters of dark peritumoral lymphocytes"."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pknet.knowledge import refusals
from pknet.knowledge.amounts import scarcity
from pknet.knowledge.glossary import ClassSource, Kinds, Named, Role
from pknet.knowledge.reading import Arrangement, CellType, Degree, Link, Population, Zone
from pknet.knowledge.words import NOUNS, Word

FEATURES: dict[str, tuple[str, Degree | Arrangement]] = {
    "dense": ("density", Degree.HIGH),
    "sparse": ("density", Degree.LOW),
    "large": ("size", Degree.HIGH),
    "small": ("size", Degree.LOW),
    "elongated": ("elongation", Degree.HIGH),
    "round": ("elongation", Degree.LOW),
    "dark": ("darkness", Degree.HIGH),
    "pale": ("darkness", Degree.LOW),
    "pleomorphic": ("variation", Degree.HIGH),
    "uniform": ("variation", Degree.LOW),
    "extensive": ("extent", Degree.HIGH),
    "focal": ("extent", Degree.LOW),
    **{str(value): ("arrangement", value) for value in Arrangement},
}
_OPPOSITE = {
    **{a: b for a, b in pairwise(FEATURES) if FEATURES[a][0] == FEATURES[b][0] != "arrangement"},
    "clustered": "single",
}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}
_ALWAYS = {
    CellType.LYMPHOCYTE: ("small", "round", "dark", "uniform"),
    CellType.STROMAL: ("elongated",),
}
"""Looks that are simply true of a cell type, and so select none of its cells."""
_CELL_ENDINGS = ("cell", "nucleus", "cyte", "blast", "til", "caf")
_MALIGNANT = ("malignant", "neoplastic", "cancerous")
_APPROXIMATE = {"only", "subtype", "invasion", "situ"}
_ADJECTIVE_ENDINGS = ("y", "ful", "ed", "ing", "ive", "ous", "ish", "est")
_STRUCTURES = ("gland", "duct", "acinus", "lobule", "tubule", "crypt")
_STROMAL = frozenset({CellType.STROMAL})


class Phrase:
    """What a phrase says, with the words behind each part, so that the rest can be reported."""

    def __init__(self, words: Sequence[Word] = ()) -> None:
        self.own_words = tuple(words)
        self.words = list(words)
        """Its own words, and those of the phrases that say more about it."""
        self.head: Word | None = None
        self.types: Kinds = frozenset()
        self.claims: list[tuple[str, list[Word]]] = []
        """Names in FEATURES, each with the words that ask for it."""
        self.relations: list[tuple[Link, Phrase, list[Word]]] = []
        self.positions: list[Word] = []
        self.measures = [word for word in words if word.role is Role.MEASURE]
        self.used: list[Word] = []
        self.blockers: list[Word] = []
        """Words that make the phrase name something unmeasurable."""
        self.notes: list[str] = []

    @classmethod
    def of(cls, types: Kinds, words: Sequence[Word] = ()) -> "Phrase":
        """A phrase that names `types` and says no more."""
        phrase = cls(words)
        phrase.types = types
        return phrase

    @property
    def role(self) -> Role | None:
        return self.head.role if self.head else None

    @property
    def is_stroma(self) -> bool:
        """Whether it names the tissue, whose density and colour are not those of its nuclei."""
        own = [word for word in self.words if word.entry.types in (_STROMAL, frozenset())]
        return self.types == _STROMAL and not any(map(names_cells, own))

    @property
    def is_site(self) -> bool:
        return bool(self.blockers) and all(word.role is Role.SITE for word in self.blockers)

    @property
    def is_vague(self) -> bool:
        return not (self.types or self.features()[0].keys() - {"extent"})

    def mentions(self, note: str) -> list[Word]:
        return [word for word in self.words if note in word.entry.notes]

    def absorb(self, other: "Phrase") -> None:
        """Take in a phrase that says more about the same cells."""
        if not self.types and (other.types or self.role in (None, Role.PLACE, Role.ASPECT)):
            self.types, self.head = other.types, other.head or self.head
        self.words += other.words
        self.claims += other.claims
        self.relations += other.relations
        self.measures += other.measures
        self.used += other.used
        self.notes += other.notes

    def ask_for_many(self, sources: list[Word], *, absent: bool) -> None:
        """Become what "rich in" asks for, or what "poor in" keeps away."""
        self.claims = [claim for claim in self.claims if not (absent and claim[0] == "sparse")]
        if not self.is_stroma:
            self.claims.append(("dense", sources))
        placed = self.relations and all(link is Link.AMONG for link, _, _ in self.relations)
        if absent and placed and self.types == {CellType.LYMPHOCYTE}:
            self.relations = []
            self.notes.append("compartment")

    def truisms(self) -> list[Word]:
        """The adjectives that are true of all these cells, and so select none."""
        found = (words for name, words in self.claims if self._is_truism(name, words))
        return [word for words in found for word in words]

    def features(self) -> tuple[dict[str, Any], list[Word]]:
        """Values by field, and the words that set them. Claims that disagree cancel out."""
        claims = self.claims
        if self.types and not (self._cell_types or self._named(ClassSource.NUCLEI)):
            # Necrosis and fat have no nuclei to be dark or dense.
            claims = [claim for claim in claims if claim[0] in ("extensive", "focal", "clustered")]
        truisms = [claim for claim in claims if self._is_truism(*claim)]
        claims = [claim for claim in claims if claim not in truisms]
        names = {name for name, _ in claims}
        if "clustered" in names:
            # An isolated cluster stands apart, but its cells do not. A cord is a kind of cluster.
            weaker = "clustered" if names & {"linear", "aligned"} else "single"
            claims = [claim for claim in claims if claim[0] != weaker]
        values: dict[str, set[Degree | Arrangement]] = {}
        for name, _ in claims:
            values.setdefault(FEATURES[name][0], set()).add(FEATURES[name][1])
        agreed = {field: next(iter(found)) for field, found in values.items() if len(found) == 1}
        applied = [claim for claim in claims if FEATURES[claim[0]][0] in agreed]
        return agreed, [word for _, words in applied + truisms for word in words]

    def population(self) -> Population:
        values = self.features()[0]
        values.pop("extent", None)
        return Population(
            self._cell_types,
            tissue=self._named(ClassSource.TISSUE),
            zone=next((kind for kind in self.types if isinstance(kind, Zone)), None),
            classes=self._named(ClassSource.NUCLEI),
            **values,
        )

    @property
    def _cell_types(self) -> frozenset[CellType]:
        return frozenset(kind for kind in self.types if isinstance(kind, CellType))

    def _named(self, layer: ClassSource) -> frozenset[str]:
        return frozenset(k.name for k in self.types if isinstance(k, Named) and k.layer is layer)

    def _is_truism(self, name: str, words: list[Word]) -> bool:
        """Whether a claim holds for all of these cells. "Darkest" and "very dark" do not."""
        before = self.words[: self.words.index(words[0])] if words[0] in self.words else []
        stressed = words[0].keys[0].endswith(("er", "est")) and words[0].keys != ("slender",)
        stressed |= any(w.value in ("degree", "high") for w in before[-1:]) or len(words) > 1
        if stressed or len(self._cell_types) != 1:
            return False
        if words[0].entry.term == "atypical":
            return bool(self.mentions("tumour")) and words[0].keys == ("atypical",)
        return name in _ALWAYS.get(min(self._cell_types), ())


def names_cells(word: Word) -> bool:
    return word.role in (Role.TYPE, Role.CELL) and word.keys[-1].endswith(_CELL_ENDINGS)


def read_phrase(words: Sequence[Word]) -> Phrase:
    """Read words that hold no joint except "of"."""
    phrase = Phrase(words)
    phrase.positions = [word for word in words if word.role is Role.POSITION]
    parts: list[list[Word]] = [[]]
    for word in words:
        if word.role is Role.OF:
            parts.append([])
        elif word.role is not Role.POSITION:
            parts[-1].append(word)
    parts = [_take_suffixes(phrase, part) for part in parts]
    # "nests of tumour" is "tumour nests": either way the head comes last.
    _take_nouns(phrase, [word for part in reversed(parts) for word in part])
    for part in parts:
        _take_unknown(phrase, part)
        _take_modifiers(phrase, part)
    return phrase


def _take_suffixes(phrase: Phrase, words: list[Word]) -> list[Word]:
    """Turn "lymphocyte-rich" and its like into relations, and give back the other words."""
    rest: list[Word] = []
    for word in words:
        if word.role is not Role.SUFFIX:
            rest.append(word)
            continue
        if not rest or rest[-1].role not in (*NOUNS, Role.UNKNOWN):
            continue
        base = [rest.pop()]
        while rest and (base[0].joined or (base[0].role is Role.CELL and rest[-1].role in NOUNS)):
            base.insert(0, rest.pop())
        other = read_phrase(base)
        if word.value == "like" or other.blockers or other.is_vague or word.negation:
            continue
        if word.value in ("rich", "poor"):
            other.ask_for_many([word], absent=word.value == "poor")
        link = {"free": Link.WITHOUT, "poor": Link.WITHOUT, "among": Link.AMONG, "far": Link.FAR}
        phrase.relations.append((link.get(word.value, Link.NEAR), other, [word]))
    return rest


def _take_nouns(phrase: Phrase, words: list[Word]) -> None:
    nouns = [word for word in words if word.role in NOUNS]
    phrase.blockers += [w for w in nouns if w.role is Role.FOREIGN and not w.negation]
    typed = [word for word in nouns if word.role is Role.TYPE and not word.negation]
    # "Infiltrate" means lymphocytes only when nothing else says what infiltrates.
    strong = [word for word in typed if word.value != "weak"]
    typed = strong if strong or any(word.role is Role.CELL for word in nouns) else typed
    plain = [w for w in nouns if w.role in (Role.CELL, Role.GROUP) and not w.negation]
    vague = [word for word in nouns if word.role in (Role.PLACE, Role.ASPECT)]
    phrase.head = next(reversed(typed or plain or vague), None)
    phrase.used += [word for word in plain if word.role is Role.CELL]
    sites = [word for word in nouns if word.role is Role.SITE]
    last = max(map(words.index, typed + plain), default=-1)
    if sites and words.index(sites[-1]) > last and not (typed and sites[-1].value == "organ"):
        phrase.blockers.append(sites[-1])
    if typed:
        # In "benign glands" and "malignant glands" the first word says which glands.
        narrower = [w for w in nouns if w.entry.types > typed[-1].entry.types and not w.negation]
        phrase.types = (narrower or typed)[-1].entry.types
        phrase.used += [w for w in nouns if w.value == "weak" and w.entry.types == phrase.types]
    for word in typed:
        if word.entry.types <= phrase.types:
            phrase.used.append(word)
        elif word.keys[0] in ("necrotic", "necrotizing", "dead"):
            raise refusals.dead_tissue(word)
        elif not word.entry.types & set(CellType):
            phrase.relations.append((Link.NEAR, read_phrase([word]), []))
        elif word.keys[0] in _MALIGNANT or "tumour" in typed[-1].entry.notes:
            raise refusals.other_lineage([word, typed[-1]])
        else:
            link = Link.AMONG if word.entry.types == _STROMAL else Link.NEAR
            phrase.relations.append((link, read_phrase([word]), []))
    for word in nouns:
        if word.role is Role.TYPE and word.negation:
            _take_negated(phrase, word, word.negation)


def _take_negated(phrase: Phrase, word: Word, negation: Word) -> None:
    """Read "non-epithelial cells" as the other types, and "non-tumour area" as an absence."""
    if word.entry.types & phrase.types:
        return
    of_nuclei = word.entry.types <= set(CellType)
    if _APPROXIMATE & set(word.entry.notes) or word.entry.features or word.entry.relation:
        phrase.blockers.append(word)
    elif not phrase.types and of_nuclei and (phrase.role is Role.CELL or names_cells(word)):
        if {"tumour", "benign"} & set(word.entry.notes):
            raise refusals.inseparable([word])
        phrase.types = frozenset(CellType) - word.entry.types
        phrase.head = phrase.head or word
        phrase.used += [word, negation]
    else:
        phrase.relations.append((Link.WITHOUT, Phrase.of(word.entry.types), [word, negation]))


def _take_unknown(phrase: Phrase, words: list[Word]) -> None:
    """An unknown word is harmless only where it can be nothing but an adjective or adverb."""
    for at, word in enumerate(words):
        if word.role is not Role.UNKNOWN:
            continue
        before = [w for w in words[:at] if w.role in (Role.TYPE, Role.CELL, Role.GROUP)]
        after = [w for w in words[at + 1 :] if w.role is Role.TYPE and w.value != "weak"]
        if before and after:
            raise refusals.unclear(
                f"Cannot tell how {refusals.quote(word.typed)} relates "
                f"{refusals.quote(before[-1].typed)} to {refusals.quote(after[0].typed)}"
            )
        trailing = before and word.keys[0].endswith(("ly", "ed"))
        # "Brenner tumour" and "glomus tumour" are names, and need not be epithelial.
        name = bool(after) and after[0].keys in (("tumor",), ("neoplasm",))
        name = name and after[0].start - word.end <= 1
        name = name and not word.keys[0].endswith(_ADJECTIVE_ENDINGS)
        if word.value == "noun" or name or not (after or trailing):
            phrase.blockers.append(word)


def _take_modifiers(phrase: Phrase, words: list[Word]) -> None:
    for at, word in enumerate(words):
        sources = [word, word.negation] if word.negation else [word]
        if word.role is Role.AMOUNT:
            _take_amount(phrase, word, words[at + 1 :], words[:at])
            continue
        earlier = next((w for w in reversed(words[:at]) if w.role is not Role.CELL), None)
        later = words[at + 1] if at + 1 < len(words) else None
        if word.value == "scale" or (later and _is_adverb_of(word, later)):
            continue
        own = word.role in (Role.FEATURE, Role.CONTEXT, Role.GROUP) or (
            word.role is Role.TYPE and word in phrase.used and not word.negation
        )
        if earlier and earlier.value == "low" and word.entry.term == "inflamed":
            if not (word.negation or earlier.negation):
                infiltrate = Phrase.of(frozenset({CellType.LYMPHOCYTE}))
                infiltrate.claims.append(("dense", [earlier]))
                phrase.relations.append((Link.WITHOUT, infiltrate, sources))
            continue
        if not own or (earlier and _weakens(earlier, word)):
            continue
        if word.entry.relation:
            link = Link(word.entry.relation[0])
            link = _negated(link) if word.negation else link
            phrase.relations.append((link, Phrase.of(word.neighbour), sources))
        for name in word.entry.features:
            if word.negation:
                if name not in _OPPOSITE or len(word.entry.features) > 1:
                    continue
                name = _OPPOSITE[name]
                phrase.notes.append("opposite")
            if scoped := _scope(phrase, word, name, words, at):
                phrase.claims.append((scoped, sources))


def _is_adverb_of(word: Word, later: Word) -> bool:
    """In "densely inflamed tumour" it is not the tumour that is dense."""
    return word.keys[-1].endswith("ly") and later.role is Role.CONTEXT


def _negated(link: Link) -> Link:
    if link is Link.OUTSIDE:
        return Link.AMONG
    return Link.NEAR if link in (Link.WITHOUT, Link.FAR) else Link.WITHOUT


def _weakens(amount: Word, word: Word) -> bool:
    """Whether the pair is like "low density" or "mild pleomorphism", and not the word alone."""
    lowers = amount.value == "low" or amount.negation is not None
    negated_adverb = amount.role is Role.QUALITY and amount.negation and amount.value == "degree"
    return word.role in (Role.FEATURE, Role.CONTEXT) and bool(
        (amount.role is Role.AMOUNT and lowers) or negated_adverb
    )


def _take_amount(phrase: Phrase, word: Word, after: list[Word], before: list[Word]) -> None:
    """Read "low density", "marked pleomorphism" and "mild inflammation"."""
    near = [w for w in after or before[::-1] if w.role is not Role.CELL]
    if not near or word.negation:
        return
    name = "dense" if word.value == "high" else "sparse"
    beyond_types = next((w for w in near if w.role is not Role.TYPE), near[0])
    if beyond_types.value == "scale":
        phrase.claims.append((name, [word, beyond_types]))
    elif near[0].role is Role.FEATURE:
        if word.value == "high" and near[0].value != "everyday":
            phrase.claims += [(feature, [word]) for feature in near[0].entry.features]
    elif _counts_cells(phrase, word, near):
        phrase.claims.append((name, [word]))


def _counts_cells(phrase: Phrase, amount: Word, near: list[Word]) -> bool:
    """Whether an amount is a density, as in "high intratumoral TILs" and "minimal tumour"."""
    first = next((word for word in near if word.role is not Role.CONTEXT), near[0])
    if phrase.types == {CellType.LYMPHOCYTE} and first.role is Role.TYPE:
        return True
    return not phrase.is_stroma and amount in scarcity(phrase.own_words, phrase.types)


def _scope(phrase: Phrase, word: Word, name: str, words: list[Word], at: int) -> str | None:
    """Decide whether an everyday adjective speaks of nuclei, of the region, or of neither."""
    structure = phrase.head and phrase.head.entry.term in _STRUCTURES
    if structure and FEATURES[name][0] == "density" and not any(map(names_cells, phrase.words)):
        return None  # "Crowded glands" lie close to each other, whatever their nuclei do.
    if word.value == "count":  # "scattered nests" says nothing of the nuclei within a nest
        heads = [w for w in words[at + 1 :] if w.role in (Role.TYPE, Role.CELL, Role.GROUP)]
        return None if heads and not names_cells(heads[-1]) and heads[-1].entry.features else name
    if word.value != "everyday":
        return name
    counted = (Role.TYPE, Role.CELL, Role.GROUP, Role.PLACE, Role.ASPECT)
    nouns = [w for w in words[at + 1 :] if w.role in counted]
    nouns = nouns or [w for w in words[:at] if w.role in counted]
    if not nouns or names_cells(nouns[-1]):
        return name
    field = FEATURES[name][0]
    if word.keys[0] in ("small", "large") and at + 1 < len(words) and words[at + 1].joined:
        return name
    if field == "size":
        return "extensive" if name == "large" else "focal"
    if phrase.is_stroma:
        phrase.notes.append("collagen")
        return None
    of_cells = phrase.types or phrase.role in (Role.CELL, Role.GROUP)
    return name if field == "density" or (field == "darkness" and of_cells) else None
