"""Finds the known phrases in a text, and settles those whose role depends on their neighbours."""

import re
from collections.abc import Sequence

from pknet.knowledge.glossary import Entry, Kinds, Role, glossary
from pknet.knowledge.measures import Dimension, Measure, find_measures
from pknet.knowledge.reading import CellType
from pknet.knowledge.spelling import Token, fold, keys_of, tokenize
from pknet.knowledge.vocabulary import Vocabulary, vocabulary

NOUNS = (Role.TYPE, Role.CELL, Role.GROUP, Role.PLACE, Role.ASPECT, Role.SITE, Role.FOREIGN)
JOINTS = (Role.LINK, Role.OF, Role.AND, Role.OR, Role.COMMA, Role.TAIL)

EXCLUDING = ("without", "except", "poor", "far")
"""The kinds of link that keep something away."""
BREAK = "break"
"""The value of a comma after which another thing to find may begin."""

_MARKER = re.compile(r"[a-z]+\d+[a-z]?\d*\+?|.+\+")
_PUNCTUATION = {
    **dict.fromkeys(",.?!()[]{}—…、。", Entry(",", Role.COMMA)),
    ";": Entry(";", Role.COMMA, BREAK),
    ":": Entry(":", Role.LINK, "shows"),
    **dict.fromkeys("<>≤≥~=%×", Entry("number", Role.NUMBER)),
}
_UNKNOWN = Entry("", Role.UNKNOWN)
_AS_SUFFIX = {"near": "near", "with": "near", "among": "among", "without": "free"}
_NEED_PREPOSITION = (("adjacent",), ("associated",))
_UNIVERSAL = ("all", "anything", "everything", "anywhere", "everywhere", "cell", "nucleus")
_TOWARD = (("to",), ("toward",), ("towards",))
_ORDERS = (
    *("find", "show me", "show us", "locate", "identify", "detect", "highlight", "mark"),
    *("outline", "annotate", "segment", "select", "look for", "search for", "give me"),
)
_BODY_AXES = ("inner", "outer", "medial", "lateral", "anterior", "posterior")
_BOUNDS = {
    **dict.fromkeys(("more than", "at least", ">", "≥"), "far"),
    **dict.fromkeys(("less than", "no more than", "at most", "up to", "<", "≤"), "near"),
}


class Word:
    """One known phrase or one unknown word, at its place in the text. Compared by identity."""

    def __init__(self, text: str, tokens: Sequence[Token], entry: Entry) -> None:
        self.start, self.end = tokens[0].start, tokens[-1].end
        self.typed = " ".join(text[self.start : self.end].split())
        self.keys = tuple(token.key for token in tokens)
        self.joined = tokens[0].joined
        self.entry = entry
        self.role = entry.role
        self.value = entry.value
        self.negation: Word | None = None
        self.measure: Measure | None = None
        self.neighbour: Kinds = frozenset()
        """What the entry's relation is to: tumour, for "peritumoral"."""
        self.on_map = False
        """Whether it was read with a tissue map."""

    @classmethod
    def nothing(cls) -> "Word":
        """What stands before the first word and after the last."""
        return cls("", [Token("", 0, 0, False)], Entry("", Role.FILLER))

    def become(self, role: Role, value: str = "") -> None:
        self.role, self.value = role, value

    @property
    def is_meaningful(self) -> bool:
        """Whether the user must be told if this word has no effect."""
        if self.value == "except" or self.measure:
            return True
        if self.role is Role.FILLER:
            return False
        if self.entry.role in (Role.PLACE, Role.ASPECT):
            return self.entry.value == "specific"
        if self.entry.role is Role.LINK:
            return self.entry.value not in ("shows", "is")
        return self.entry.role not in (Role.FILLER, Role.OF, Role.AND, Role.OR, Role.COMMA)


def find_words(text: str, known: Vocabulary | None = None) -> list[Word]:
    """Cover the text with measures and the longest known phrases, from left to right."""
    known = known or vocabulary()
    tokens = [part for token in tokenize(text) for part in _split_prefix(token)]
    keys = tuple(token.key for token in tokens)
    measures = {measure.start: measure for measure in find_measures(text)}
    words: list[Word] = []
    at = 0
    while at < len(tokens):
        for stop in range(min(len(tokens), at + known.longest), at, -1):
            if entry := known.phrases.get(keys[at:stop]):
                break
        # In "at the edge of the tumour", all from "edge" on may name the invasive margin.
        before_term = stop - at == 4 and keys[at + 2 : stop + 2] in known.phrases
        if (entry and entry.role is Role.LINK and before_term) or (
            entry and stop - at > 1 and words and _breaks_term(words[-1], keys[at], entry)
        ):
            stop, entry = at + 1, known.phrases[keys[at : at + 1]]
        measure = measures.get(tokens[at].start)
        if measure:
            end = sum(token.start < measure.end for token in tokens)
            if keys[at:stop] in known.class_words or not _counts(measure, words, keys[end:], known):
                measure = None
            else:
                stop, entry = end, _entry_of(measure)
        word = Word(text, tokens[at:stop], entry or _guess(keys[at]))
        word.measure, word.on_map = measure, bool(known.tissue)
        if word.entry.relation:
            word.neighbour = known.phrases[keys_of(word.entry.relation[1])].types
        words.append(word)
        at = stop
    return words


def is_outside(word: Word) -> bool:
    """Whether a link leaves out only its object itself, as "except" and "not in" do."""
    not_in = word.negation is not None and word.value == "among"
    excepts = word.value == "except" and word.keys[0] not in ("neither", "nor")
    return excepts or not_in or word.keys[0] in ("outside", "out", "non")


def _counts(
    measure: Measure, before: list[Word], after: tuple[str, ...], known: Vocabulary
) -> bool:
    """A percentage is a measure only of tissue, and "50 lymphocytes" only of a group's size."""
    if measure.dimension is Dimension.SHARE:
        entry = known.phrases.get(after[:1])
        of_cells = after[1:2] in (("cell",), ("nucleus",), ("cellularity",), ("content",))
        named = entry and entry.role is Role.TYPE and CellType.LYMPHOCYTE not in entry.types
        return bool(known.tissue and named) and not (of_cells or measure.is_exact)
    if measure.dimension is not Dimension.NAMED_CELLS:
        return True
    nouns = [word for word in before if word.role in NOUNS]
    return bool(nouns) and (nouns[-1].role is Role.GROUP or "clustered" in nouns[-1].entry.features)


def _entry_of(measure: Measure) -> Entry:
    if measure.dimension is not Dimension.DISTANCE_TO:
        return Entry("measure", Role.MEASURE)
    return Entry("distance", Role.LINK, "far" if measure.bounds.most is None else "near")


def _breaks_term(before: Word, first: str, entry: Entry) -> bool:
    """Whether a term's first word belongs to the one before, as in "non-tumour stroma"."""
    if first == "infiltrating" and CellType.EPITHELIAL in entry.types:
        return before.role is Role.CELL or CellType.LYMPHOCYTE in before.entry.types
    if first in ("necrotic", "dead"):
        return before.role is Role.NOT
    return before.keys == ("non",) and entry.term == "tumour stroma" and first != "stroma"


def _split_prefix(token: Token) -> list[Token]:
    phrases = glossary().phrases
    rest = fold(token.key[3:])
    if token.key.startswith("non") and (token.key,) not in phrases and (rest,) in phrases:
        cut = token.start + 3
        return [Token("non", token.start, cut, token.joined), Token(rest, cut, token.end, True)]
    return [token]


def _guess(key: str) -> Entry:
    if key in _PUNCTUATION:
        return _PUNCTUATION[key]
    if key[0].isdigit() or re.fullmatch(r"[xg]\d+", key):
        return Entry("number", Role.NUMBER)
    if _MARKER.fullmatch(key):
        return Entry(key, Role.FOREIGN, needs="stain")
    if key.endswith(("oma", "cyte", "blast", "phil", "itis", "osis")):
        return Entry("", Role.UNKNOWN, "noun")
    return _UNKNOWN


def settle(words: list[Word]) -> list[Word]:
    """Give each word its role in this sentence. Filler drops out; a "not" joins what it negates."""
    _settle_orders(words)
    _settle_relatives(words)
    _settle_adjectives(words)
    words = [word for word in words if word.role is not Role.FILLER]
    _settle_numbers(words)
    words = _settle_negations(words)
    _settle_positions(words)
    return words


def _role(words: Sequence[Word], at: int) -> Role | None:
    return words[at].role if 0 <= at < len(words) else None


def _settle_orders(words: list[Word]) -> None:
    """A verb parts "in the tumour find TILs", and so does the "also" of "tumour, also TILs"."""
    said: list[Word] = []
    for at, word in enumerate(words):
        typed = word.typed.casefold()
        if said and typed in (*_ORDERS, "also", "show"):
            after_place = typed in _ORDERS and said[0].role is Role.LINK and said[-1].role in NOUNS
            named = any(w.role is Role.TYPE for w in _up_to_joint(words[at + 1 :]))
            if named and (after_place or said[-1].role is Role.COMMA):
                word.become(Role.COMMA, BREAK)
        if word.role is not Role.FILLER:
            said.append(word)


def _settle_relatives(words: list[Word]) -> None:
    """The "where" of "stroma where lymphocytes gather" is a link, as is the "but" of "all but"."""
    for at, word in enumerate(words):
        relative = word.keys in (("where",), ("that",), ("which",))
        invades = word.keys == ("by",) and at and words[at - 1].entry.term == "invasive"
        if relative and _role(words, at - 1) in NOUNS:
            if any(w.role in NOUNS for w in _up_to_joint(words[at + 1 :])):
                word.become(Role.LINK, "with")
        elif word.keys == ("but",) and at and words[at - 1].keys[0] in _UNIVERSAL:
            word.become(Role.LINK, "except")
        elif invades and _role(words, at - 2) not in NOUNS:
            word.become(Role.FILLER)  # "without infiltration by X" is "without X"
            words[at - 1].become(Role.FILLER)


def _settle_adjectives(words: list[Word]) -> None:
    """Tell "stroma surrounding tumour" from "surrounding stroma" and "tumour-adjacent stroma"."""
    seen_noun = False
    for at, word in enumerate(words):
        seen_noun = seen_noun or word.role in NOUNS
        if word.role is not Role.LINK or word.measure:
            continue
        bare_next = _role(words, at + 1) not in (None, Role.FILLER, *JOINTS)
        if word.value.endswith("_adjective"):
            word.value = word.value.removesuffix("_adjective")
            if not seen_noun and bare_next:
                word.become(Role.QUALITY)
                continue
        if _role(words, at - 1) not in NOUNS or word.value not in _AS_SUFFIX:
            continue
        hyphenated = word.joined and not (at + 1 < len(words) and words[at + 1].joined)
        infiltrates = word.keys == ("infiltrating",) and any(
            w.entry.needs in ("cell", "stain") or CellType.LYMPHOCYTE in w.entry.types
            for w in _up_to_joint(words[at + 1 :])
        )
        if hyphenated or (bare_next and (infiltrates or word.keys in _NEED_PREPOSITION)):
            word.become(Role.SUFFIX, _AS_SUFFIX[word.value])


def _settle_numbers(words: list[Word]) -> None:
    """A distance in pixels or cells is not applied, but "within 3 cells of" still means near."""
    for word in words:
        if word.role is Role.UNIT:
            word.become(Role.NUMBER)
    for at, word in enumerate(words):
        if word.keys == ("top",) and _role(words, at + 1) is Role.NUMBER:
            word.become(Role.NUMBER)
        if _role(words, at - 1) is not Role.NUMBER:
            continue
        first = at - 1
        while _role(words, first - 1) is Role.NUMBER:
            first -= 1
        within = first > 0 and words[first - 1].keys == ("within",)
        if within and word.keys in (("of",), ("from",), ("cell",)):
            words[first - 1].value = "near"
            word.become(Role.NUMBER)
            continue
        if word.keys in (("from",), ("away", "from")):
            word.become(Role.LINK, _BOUNDS.get(" ".join(words[first].keys), "other"))


def _settle_negations(words: list[Word]) -> list[Word]:
    kept: list[Word] = []
    for at, word in enumerate(words):
        following = _role(words, at + 1)
        if word.role is not Role.NOT:
            kept.append(word)
            continue
        modifier = following in (Role.FEATURE, Role.CONTEXT, Role.QUALITY, Role.AMOUNT)
        if word.keys == ("no",) and following is Role.TYPE and words[at + 1].joined:
            word.value = "prefix"
        if word.value == "lessen" and following is not Role.FEATURE:
            word.become(Role.AMOUNT, "low")
        elif following in (None, Role.COMMA):
            word.become(Role.SUFFIX, "free")
        elif word.value != "determiner" and (
            word.value == "prefix" or modifier or following in (Role.LINK, Role.POSITION)
        ):
            words[at + 1].negation = word
            continue
        else:
            word.become(Role.LINK, "without" if word.value == "determiner" else "except")
        kept.append(word)
    return kept


def _settle_positions(words: list[Word]) -> None:
    """A position counts only if it is a part of the searched area, and not of something in it."""
    for start, word in enumerate(words):
        if word.role is not Role.POSITION or _role(words, start - 1) is Role.POSITION:
            continue
        stop = start
        while _role(words, stop) is Role.POSITION:
            stop += 1
        before = words[start - 1] if start else None
        rest = _up_to_joint(words[stop:])
        if stop - start == 1 and _means_less(word, rest):
            word.become(Role.AMOUNT, "low")
            continue
        of = stop + (_role(words, stop) is Role.PLACE)
        relative = _role(words, of) is Role.OF and any(
            w.role in NOUNS and w.role is not Role.PLACE for w in _up_to_joint(words[of + 1 :])
        )
        if before and before.keys in _TOWARD and not relative:
            before.become(Role.LINK, "among")
        denied = word.negation or (
            before
            and before.role is Role.LINK
            and (before.value in (*EXCLUDING, "other") or before.negation)
        )
        if relative or denied or _is_anatomical(words[start:stop], before, rest):
            for position in words[start:stop]:
                position.become(Role.QUALITY)
        if relative and before and before.role in NOUNS:
            words[of].become(Role.LINK, "other")


def _means_less(word: Word, rest: list[Word]) -> bool:
    """Whether this is the "lower" of "lower lymphocyte density"."""
    what = next((w for w in rest if w.role not in (Role.TYPE, Role.CELL)), word)
    counted = bool(rest) and rest[0].keys in (("til",), ("stil",), ("itil",))
    scaled = what.value == "scale" or what.keys == ("grade",)
    return word.keys == ("lower",) and (scaled or counted)


def _is_anatomical(run: list[Word], before: Word | None, rest: list[Word]) -> bool:
    """Whether this is the position of "left upper lobe", "lower lip" or "tumour centre"."""
    if any(w.keys[0] in _BODY_AXES for w in (*rest[:1], before) if w):
        return True
    if rest and (rest[0].keys in (("lobe",), ("pole",)) or rest[0].value == "organ"):
        return run[0].value in ("left", "right") or len(run) == 1
    if len(run) > 1:
        return False
    word = run[0]
    if rest and rest[0].role is Role.SITE and rest[0].entry.term not in ("edge", "alveolar space"):
        return True
    if rest and rest[0].role is Role.UNKNOWN:
        return True
    owned = before is not None and before.role in (Role.TYPE, Role.SITE, Role.FOREIGN)
    return owned and word.keys == ("center",)


def _up_to_joint(words: list[Word]) -> list[Word]:
    stop = next((at for at, word in enumerate(words) if word.role in JOINTS), len(words))
    return words[:stop]
