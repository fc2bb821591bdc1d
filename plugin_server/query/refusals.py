"""Why a wording is refused. Each refusal is one line that names the words at fault."""

from collections.abc import Sequence
from enum import StrEnum, auto
from functools import cache, lru_cache

from pknet.knowledge.spelling import fold, is_mistyping, stems
from plugin_server.core.classes import Role
from plugin_server.core.markers import marker_named
from plugin_server.errors import WordingError as WordingError
from plugin_server.query.vocabulary import Part, Vocabulary, listed, wording
from plugin_server.query.words import Word

EXAMPLES = 'such as "lymphocytes near epithelium" or "stroma without inflammation"'
_MOST_NAMED = 4


class Cause(StrEnum):
    """The kinds of refusal."""

    UNMEASURED = auto()
    """A term is known, and the models do not show it."""
    UNKNOWN = auto()
    MISTYPED = auto()
    UNCLEAR = auto()
    """Every word is known, but not how they go together."""
    NO_TUMOUR = auto()
    """It needs tumour, and nothing says what the tumour is."""


def offering(error: WordingError, offer: str) -> WordingError:
    """The same refusal with a wording that would work."""
    cause = f"{error.cause} Did you mean {quoted(offer, 200)}?"
    if error.facts["code"] is Cause.NO_TUMOUR:
        cause = f"{error.cause} The same about epithelium is {quoted(offer, 2000)}."
    elif error.facts["code"] is not Cause.MISTYPED:
        cause = f"{error.cause} The nearest wording that works is {quoted(offer, 200)}."
    return WordingError(cause, remedy=error.remedy, **error.facts | {"offer": offer})


def quoted(text: str, longest: int = 60) -> str:
    """The text in quotes, on one line, and cut short if it is long."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return f'"{text[: longest - 3]}..."' if len(text) > longest else f'"{text}"'


def refusal(code: Cause, cause: str, words: Sequence[str] = (), remedy: str = "") -> WordingError:
    """A refusal with its facts."""
    return WordingError(cause, remedy=remedy, code=code, words=list(words), offer="")


def unclear(word: Word, advice: str = f"Reword it simply, {EXAMPLES}.") -> WordingError:
    """For a known word that cannot be applied where it stands."""
    what = f"apply {quoted(word.typed)} here" if word.typed else "tell how the wording ends"
    return refusal(Cause.UNCLEAR, f"Cannot {what}.", [word.typed], advice)


def unmeasured(words: Sequence[Word], vocabulary: Vocabulary) -> WordingError:
    """For words that are unknown, or that name what the models do not show."""
    if slips := [word.typed for word in words if correction(word, vocabulary)]:
        return refusal(Cause.MISTYPED, f"{quoted(slips[0])} is not a known word.", slips)
    names = list(dict.fromkeys(word.typed for word in words))
    for marker in map(marker_named, names):
        is_another = marker.location and vocabulary.marker not in ("", marker.name)
        if why := marker.why or (
            f"this slide is stained for {vocabulary.marker}" if is_another else ""
        ):
            return refusal(Cause.UNMEASURED, f"Cannot measure {marker.name}: {why}.", names)
    kinds = ["class" for word in words if word.part is not Part.UNMEASURED]
    kinds += [word.term.kind for word in words if word.term]
    reasons = wording()["reasons"]
    kind = next((each for each in kinds if each in reasons), "other" if kinds else "unknown")
    reason, remedy = reasons[kind].split(" | ")
    cause = f"Cannot measure {', '.join(map(quoted, names[:_MOST_NAMED]))}: {reason}"
    return refusal(Cause.UNMEASURED if kinds else Cause.UNKNOWN, cause, names, remedy)


def correction(word: Word, vocabulary: Vocabulary) -> str | None:
    """The known word of which an unknown one is probably a mistyping."""
    key = fold(word.typed)
    if word.term or word.part is not Part.UNMEASURED or not (4 <= len(key) <= 30 and key.isalpha()):
        return None
    names = " ".join(card.name for card in (*vocabulary.tissue, *vocabulary.cells))
    return _corrected(word.typed, names)


@lru_cache(1024)
def _corrected(typed: str, class_names: str) -> str | None:
    """Cached, because one refusal and its offer ask about the same word many times."""
    key = fold(typed)
    known = _spellings() | dict.fromkeys(((fold(it), it) for it in class_names.split()), True)
    roots = {key, *stems(key)}
    # A mistyped "necrosis" may have lost an "s" that was taken for a plural.
    forms = key, typed.casefold().removesuffix("s") + "s"
    if any(other in roots for other, _ in known):
        return None
    initials = tuple(form[0] for form in forms)
    for (other, spelling), technical in known.items():
        if other.startswith(initials) and any(
            is_mistyping(form, other, technical=technical) for form in forms
        ):
            return spelling + "s" * (typed[-1] == "s" != spelling[-1])
    return None


def wider_wording(word: Word) -> str:
    """What can be measured in place of an unmeasured word, or nothing."""
    if word.part is Part.NOUN and getattr(word.value, "role", None) is Role.BENIGN:
        return "epithelium"
    for offer, entries in wording()["wider"].items():
        if word.term and {f"@{word.term.name}", word.term.kind} & set(listed(entries)):
            return offer
    return ""


@cache
def _spellings() -> dict[tuple[str, str], bool]:
    """Each known word's key and spelling, those of nouns first, and whether it is technical."""
    from pknet.knowledge.glossary import terms

    tables = {part: ", ".join(wording().get(part, {}).values()) for part in Part}
    of_terms = [phrase for term in terms().values() for phrase in term.phrases]
    technical = " ".join([tables[Part.NOUN], *of_terms])
    everyday = " ".join(text for part, text in tables.items() if part is not Part.FILLER)
    spellings: dict[tuple[str, str], bool] = {}
    for text in technical, everyday:
        for each in text.translate(str.maketrans(",-@", "   ")).split():
            spellings.setdefault((fold(each), each), text is technical)
    return spellings
