"""Words for much and little of a cell type, which turn a reading around if they are lost."""

from collections.abc import Collection, Sequence

from pknet.knowledge import refusals
from pknet.knowledge.glossary import Kinds, Role
from pknet.knowledge.reading import CellType
from pknet.knowledge.words import EXCLUDING, JOINTS, NOUNS, Word

_SCANT = ("scant", "scanty")
_FEW = ("few", "sparse", "sparser", "sparsely", "rare", "small number")
_PRESENT = ("mild", "slight")
"""Low amounts which say that some is there."""
_ADVERBS = ("hardly", "barely", "scarcely", "rarely", "seldom", "minimally", "poorly", "weakly")
_OF_ADJECTIVES = ("minimally", "poorly", "weakly")
_ASIDES = ("patchy", "focal", "diffuse", "residual", "remaining", "viable", "mixed", "small")
_ACCOMPANYING = ("associated", "surrounding", "adjacent", "admixed", "intervening", "accompanying")
_AS_SUFFIX = {"dense": "rich", "abundant": "rich", "negative": "free", "positive": "near"}
_AS_SUFFIX |= dict.fromkeys(("distant", "remote"), "far")
_AS_AMOUNT = {"rich": "high", "poor": "low"}
_UPPER_BOUNDS = ("<", "≤", "less than", "fewer than", "no more than", "at most", "up to", "0")
_RANGED = (Role.FEATURE, Role.QUALITY, Role.AMOUNT)
_NOTHING = Word.nothing()


def _key(word: Word) -> str:
    return " ".join(word.keys)


def _at(words: Sequence[Word], at: int) -> Word:
    return words[at] if 0 <= at < len(words) else _NOTHING


def _lowers(word: Word) -> bool:
    """Whether it asks for little or none, as "minimal" does and "scattered" does not."""
    if word.negation:
        return word.entry.term == "numerous" or _key(word) == "abundant"
    if word.role is Role.AMOUNT:
        return word.value == "low" and _key(word) not in _PRESENT
    return word.role is Role.FEATURE and _key(word) in _SCANT + _FEW


def settle_amounts(words: list[Word]) -> list[Word]:
    """Reword "TIL-low" and "low TIL stroma" as "TIL-poor", and "absent TILs" as "no TILs"."""
    words = list(words)
    for at, word in enumerate(words):
        before, after = _at(words, at - 1), _at(words, at + 1)
        if suffix := _suffix(words, at):
            word.become(Role.SUFFIX, suffix)
        elif _is_bare_grade(before, word, after):
            word.become(Role.LINK, "poor" if word.value == "low" else "rich")
        elif _lowers(word) and _key(after) in _ACCOMPANYING and before.role not in NOUNS:
            after.become(Role.QUALITY, "degree")
        elif _lowers(word) and _is_holding(word, after):
            word.become(Role.LINK, "poor")
            after.become(Role.LINK, "with")
        elif _key(word) in _ADVERBS and after.role is Role.LINK:
            raise refusals.reversed_by(word, after)
        elif _key(after) in ("to", "or", "/"):
            _settle_range(word, after, _at(words, at + 2))
        elif word.role is Role.SUFFIX and after.role is Role.TYPE and not word.joined:
            if before.role in (*NOUNS, Role.UNKNOWN) or word.negation:
                continue
            if word.value == "free" and _key(word) != "free":
                word.become(Role.LINK, "without")
            elif word.value in _AS_AMOUNT:
                word.become(Role.AMOUNT, _AS_AMOUNT[word.value])
    for at, word in enumerate(words):
        if stop := _end_of_compound(words, at):
            word.become(Role.SUFFIX, "poor" if word.value == "low" else "rich")
            if words[stop - 1].value == "scale":
                words[stop - 1].become(Role.CELL, "scale")
            words[at:stop] = [*words[at + 1 : stop], word]
    return words


def _is_bare_grade(before: Word, word: Word, after: Word) -> bool:
    """Whether the three are like "tumour low TILs", which lacks only its "with"."""
    kinds = CellType.EPITHELIAL in before.entry.types and CellType.LYMPHOCYTE in after.entry.types
    graded = _key(word) in ("low", "high") and word.role is Role.AMOUNT and not word.negation
    return graded and kinds


def _is_holding(word: Word, link: Word) -> bool:
    """Whether the pair is like "poorly infiltrated by" or "rarely containing"."""
    holds = link.value in ("with", "shows") and _key(word) in _ADVERBS
    return link.role is Role.LINK and (holds or link.keys[0] == "infiltrated")


def _settle_range(first: Word, joint: Word, last: Word) -> None:
    """Read "little to no" as "poor in". "Mild to moderate" and "round to oval" measure nothing."""
    keys = {_key(first), _key(last)}
    low = any(_lowers(w) or (w.role is Role.LINK and w.value == "poor") for w in (first, last))
    spans = _key(joint) == "to" and first.role in _RANGED and last.role in (*_RANGED, Role.UNKNOWN)
    if (low and keys & {"no", "absent", "moderate"}) or {"no", "mild"} == keys:
        first.become(Role.LINK, "poor")
        joint.become(Role.LINK, "with")
        last.become(Role.LINK, "with")
    elif ("moderate" in keys and Role.AMOUNT in (first.role, last.role)) or (spans and not low):
        for word in (first, joint, last):
            word.become(Role.QUALITY, "degree")


def _suffix(words: list[Word], at: int) -> str | None:
    """The suffix that the last word of "TIL-high" or "tumour-negative" amounts to."""
    word, after = words[at], _at(words, at + 1)
    base = _at(words, at - 1 - (_at(words, at - 1).role is Role.CELL))
    if base.role is not Role.TYPE or word.negation:
        return None
    if after.role is Role.FEATURE or (after.joined and after.role not in JOINTS):
        return None  # "tumour-high-density"
    spaced = CellType.LYMPHOCYTE in base.entry.types and (
        after.role is Role.PLACE
        or (after.role is Role.TYPE and after.entry.types != base.entry.types)
    )
    if not (word.joined or spaced):
        return None
    if word.role is Role.AMOUNT:
        return "poor" if word.value == "low" else "rich"
    return "poor" if _lowers(word) else _AS_SUFFIX.get(_key(word))


def _end_of_compound(words: list[Word], at: int) -> int | None:
    """Where the last noun of "low TIL stroma" stands. In "low stromal TILs" the TILs are low."""
    word, base = words[at], _at(words, at + 1)
    if word.role is not Role.AMOUNT or word.negation or base.role is not Role.TYPE:
        return None
    if not (word.keys[0].startswith(("low", "high")) or CellType.LYMPHOCYTE in base.entry.types):
        return None
    stop = at + 2 + (_at(words, at + 2).role is Role.CELL)
    stop += _at(words, stop).value == "scale"
    noun = next((w for w in words[stop:] if w.role is not Role.QUALITY), _NOTHING)
    other = noun.role is Role.TYPE and not noun.entry.types & {
        CellType.LYMPHOCYTE,
        *base.entry.types,
    }
    place = noun.role is Role.PLACE and words[stop - 1].value != "scale"
    return stop if other or place else None


def _governed(words: Sequence[Word], at: int) -> list[Word]:
    """The cell type that a word counts, as in "low numbers of TILs" and "TILs are low"."""
    word = words[at]
    after = [w for w in words[at + 1 :] if not _is_aside(w)]
    if _key(word) in _OF_ADJECTIVES:
        return []  # "minimally invasive carcinoma"
    stop = next((i for i, w in enumerate(after) if w.role in JOINTS), len(after))
    if stop:
        # "Low tumour cell pleomorphism" does not count the tumour.
        counted = after[0].role in (Role.TYPE, Role.CONTEXT)
        return after[:1] if counted and after[stop - 1].role is not Role.FEATURE else []
    if word.role is Role.LINK:
        return []
    before = [w for w in words[:at] if not (_is_aside(w) or _key(w) in (":", "("))]
    return [w for w in before[-1:] if w.role is Role.TYPE]


def _is_aside(word: Word) -> bool:
    """Whether a word may stand between an amount and the cells that it counts."""
    if word.role in (Role.OF, Role.CELL, Role.NUMBER, Role.AMOUNT) or _key(word) in _ASIDES:
        return True
    return word.value in ("scale", "degree", "is", "count")


def scarcity(words: Sequence[Word], types: Kinds) -> list[Word]:
    """The words of a phrase that ask for little or none of its cells."""
    found = []
    for at, word in enumerate(words):
        # "Stroma with rare tumour cells" is asked for the sake of those cells.
        present = _key(word) in _FEW and CellType.EPITHELIAL in types
        if _lowers(word) and not present and _governed(words, at):
            found += [word, word.negation] if word.negation else [word]
    return found


def check_not_reversed(words: Sequence[Word], used: Collection[Word]) -> None:
    """Refuse a reading that looks for the very cells that an unused word lowers or denies."""
    for at, word in enumerate(words):
        if word in used:
            continue
        if word.role is Role.SUFFIX and word.value in ("free", "poor", "far"):
            named = [] if word.negation else _governed(words[: at + 1], at)
        elif word.role is Role.LINK:
            excludes = word.value in EXCLUDING and not word.negation
            named = _governed(words, at) if excludes and _at(words, at + 1).role in NOUNS else []
        elif word.role is Role.NUMBER:
            counts = _key(word) in _UPPER_BOUNDS and not any(map(_is_length, words[at : at + 3]))
            named = _governed(words, at) if counts else []
        elif word.negation:
            named = _governed(words, at) if word.value == "high" or _lowers(word) else []
        else:
            named = _governed(words, at) if _lowers(word) and _key(word) not in _FEW else []
        if named and named[0] in used:
            raise refusals.reversed_by(word.negation or word, named[0])


def _is_length(word: Word) -> bool:
    return word.entry.role is Role.UNIT and _key(word) not in ("percent", "per cent")
