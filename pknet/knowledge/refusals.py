"""The one-line errors of the knowledge step. Each names the words at fault and what would help."""

from collections.abc import Iterable, Sequence

from pknet.errors import ExpressionError, UnmeasurableError
from pknet.knowledge.glossary import Role, glossary
from pknet.knowledge.words import Word

EXAMPLES = 'such as "lymphocytes near tumour" or "stroma without inflammation"'


def quote(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


def nothing_to_find(text: str) -> ExpressionError:
    return ExpressionError(f"{quote(text)} names nothing to find. Describe some cells, {EXAMPLES}.")


def unclear(reason: str) -> ExpressionError:
    return ExpressionError(f"{reason}. Reword it simply, {EXAMPLES}.")


def reversed_by(word: Word, cells: Word) -> ExpressionError:
    return ExpressionError(
        f"Cannot apply {quote(word.typed)} to {quote(cells.typed)}, and leaving it out would find "
        'the opposite. Write it like "tumour with few lymphocytes" or "stroma without tumour".'
    )


def open_exclusion(word: Word) -> ExpressionError:
    return ExpressionError(
        f'Cannot tell whether {quote(word.typed)} is excluded too. Write "without" or "with" '
        'before it, or ";" to find it as well.'
    )


def mistyped(word: Word, meant: str) -> UnmeasurableError:
    message = f"{quote(word.typed)} is not a known word. Did you mean {quote(meant)}?"
    return UnmeasurableError(message, (word.typed,), mistyped=True)


def bare_distance(word: Word) -> ExpressionError:
    return ExpressionError(
        f"Cannot tell whether {quote(word.typed)} is the least or the greatest distance. "
        'Write it like "within 50 µm of", "more than 50 µm from" or "20 to 50 µm from".'
    )


def stray_measure(word: Word) -> ExpressionError:
    return ExpressionError(
        f'Cannot apply {quote(word.typed)} here. Write it like "lymphocytes within 20 µm of '
        'tumour", "tumour islands of fewer than 15 cells", "necrosis larger than 0.1 mm²" or '
        '"the densest 1 mm² of lymphocytes".'
    )


def dead_tissue(word: Word) -> UnmeasurableError:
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
    message = f"Cannot measure {', '.join(map(quote, terms[:4]))}: "
    message += glossary().needs[first.entry.needs or fallback]
    if first.entry.instead:
        message += f" The nearest measurable wording is {quote(first.entry.instead)}."
    elif tissue and first.entry.needs in ("", "model"):
        message += f" The tissue model's classes are {', '.join(map(quote, tissue[:12]))}."
    return UnmeasurableError(message, terms)


def other_lineage(words: Iterable[Word]) -> UnmeasurableError:
    terms = tuple(word.typed for word in sorted(words, key=lambda word: word.start))
    return UnmeasurableError(
        f"Cannot measure {quote(' '.join(terms))}: it may name a tumour that is not epithelial. "
        'For a tumour beside these cells write "tumour with ..."; otherwise use PKNet weights '
        "trained for it (--weights, `slidequery train`).",
        terms,
    )


def inseparable(words: Iterable[Word]) -> UnmeasurableError:
    terms = tuple(word.typed for word in sorted(set(words), key=lambda word: word.start))
    return UnmeasurableError(
        f"Cannot measure {' against '.join(map(quote, terms[:4]))}: "
        + glossary().needs["separation"],
        terms,
    )
