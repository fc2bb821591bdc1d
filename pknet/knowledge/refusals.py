"""The one-line errors of the knowledge step. Each names the words at fault and what would help."""

import re
from collections.abc import Iterable, Sequence

from pknet.errors import ExpressionError, UnmeasurableError
from pknet.knowledge.glossary import Role, glossary
from pknet.knowledge.words import Word

EXAMPLES = 'such as "lymphocytes near tumour" or "stroma without inflammation"'


def quote(text: str) -> str:
    """The text in quotes, on one line, and cut short if it is long."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


def nothing_to_find(text: str) -> ExpressionError:
    """For text such as "upper left", which names no cells or tissue."""
    return ExpressionError(f"{quote(text)} names nothing to find. Describe some cells, {EXAMPLES}.")


def unclear(reason: str) -> ExpressionError:
    """For wording that has more than one reading."""
    return ExpressionError(f"{reason}. Reword it simply, {EXAMPLES}.")


def reversed_by(word: Word, cells: Word) -> ExpressionError:
    """For a lowering word that could not be applied to the cells that it counts."""
    return ExpressionError(
        f"Cannot apply {quote(word.typed)} to {quote(cells.typed)}, and leaving it out would find "
        'the opposite. Write it like "tumour with few lymphocytes" or "stroma without tumour".'
    )


def open_exclusion(word: Word) -> ExpressionError:
    """For a noun after "without X," that may or may not be excluded too."""
    return ExpressionError(
        f'Cannot tell whether {quote(word.typed)} is excluded too. Write "without" or "with" '
        'before it, or ";" to find it as well.'
    )


def mistyped(word: Word, meant: str) -> UnmeasurableError:
    """For an unknown word that is close to a known one."""
    message = f"{quote(word.typed)} is not a known word. Did you mean {quote(meant)}?"
    return UnmeasurableError(message, (word.typed,), mistyped=True)


def bare_distance(word: Word) -> ExpressionError:
    """For "100 µm from", which gives no side of the distance."""
    return ExpressionError(
        f"Cannot tell whether {quote(word.typed)} is the least or the greatest distance. "
        'Write it like "within 50 µm of", "more than 50 µm from" or "20 to 50 µm from".'
    )


def stray_measure(word: Word) -> ExpressionError:
    """For a size, count or distance that stands where nothing takes it."""
    return ExpressionError(
        f'Cannot apply {quote(word.typed)} here. Write it like "lymphocytes within 20 µm of '
        'tumour", "tumour islands of fewer than 15 cells", "necrosis larger than 0.1 mm²" or '
        '"the densest 1 mm² of lymphocytes".'
    )


def dead_tissue(word: Word) -> UnmeasurableError:
    """For "necrotic stroma", where the living tissue would be the opposite of what is meant."""
    return UnmeasurableError(
        f"Cannot measure {quote(word.typed)} as a quality: the map does not show what dead tissue "
        'once was. Write "necrosis", or "necrosis next to" something.',
        (word.typed,),
    )


def unmeasurable(words: Iterable[Word], tissue: Sequence[str] = ()) -> UnmeasurableError:
    """`tissue` holds the classes of the tissue model, which the message offers."""
    ordered = sorted(set(words), key=lambda word: word.start)
    first = next((word for word in ordered if word.entry.needs), ordered[0])
    if first.role is Role.UNKNOWN and (meant := glossary().suggest(first.keys[0])):
        return mistyped(first, meant)
    terms = tuple(dict.fromkeys(word.typed for word in ordered))
    fallback = "unknown" if first.role is Role.UNKNOWN else "model"
    hint = ""
    if first.entry.instead:
        hint = f" The nearest measurable wording is {quote(first.entry.instead)}."
    elif tissue and first.entry.needs in ("", "model"):
        hint = f" The tissue model's classes are {', '.join(map(quote, tissue[:12]))}."
    return _for_want_of(
        first.entry.needs or fallback, ", ".join(map(quote, terms[:4])), terms, hint
    )


def other_lineage(words: Iterable[Word]) -> UnmeasurableError:
    """For "lymphocytic tumour", which the epithelial class would not find."""
    terms = tuple(word.typed for word in sorted(words, key=lambda word: word.start))
    return _for_want_of("other_lineage", quote(" ".join(terms)), terms)


def inseparable(words: Iterable[Word]) -> UnmeasurableError:
    """For two things that the models put in one class."""
    terms = tuple(word.typed for word in sorted(set(words), key=lambda word: word.start))
    return _for_want_of("separation", " against ".join(map(quote, terms[:4])), terms)


def _for_want_of(need: str, what: str, terms: tuple[str, ...], hint: str = "") -> UnmeasurableError:
    """The message names options by their flags. `remedy` leaves their wording to a front end."""
    reason, remedy = glossary().needs[need].split(" | ")
    cause = f"Cannot measure {what}: {reason}{hint}"
    flags = re.sub(r"\{(\w+)\}", lambda option: f"--{option[1].replace('_', '-')}", remedy)
    error = UnmeasurableError(f"{cause} {flags}", terms)
    vars(error).update(cause=cause, remedy=remedy)
    return error
