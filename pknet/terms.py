"""The terms that weights were trained on, and what that leaves of an expression.

A network gives a confident answer to any text. So an unknown subject is refused, and any other
unknown word is taken out and named.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from pknet.cell_maps import CLASSES
from pknet.errors import ExpressionError
from pknet.knowledge.glossary import Role
from pknet.knowledge.vocabulary import vocabulary
from pknet.knowledge.words import Word, find_words

_NOUNS = Role.TYPE, Role.FOREIGN
_NAMES = *_NOUNS, Role.UNKNOWN
_VAGUE = Role.CELL, Role.GROUP, Role.PLACE
_REVERSING = Role.NOT, Role.SUFFIX
_JOINTS = Role.LINK, Role.TAIL, Role.COMMA
_NARROWING = {"subtype", "only", "situ", "kind", "invasion"}
"""A term with such a note is a special sort of its tissue, and no other term stands in for it."""
_LISTED = 6


@dataclass(frozen=True)
class Checked:
    """An expression as the weights will be given it."""

    text: str
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def terms_of(expressions: Iterable[str]) -> list[str]:
    """Every word and glossary phrase that carries meaning in the expressions, in lower case."""
    words = (word for text in set(expressions) for word in _words(text))
    return sorted({word.typed.lower() for word in words if word.is_meaningful})


def check_terms(expression: str, terms: Collection[str]) -> Checked:
    """Hold an expression against `terms_of` the training data. Raises `ExpressionError`."""
    trained = [word for term in terms for word in _words(term)]
    keys = {word.keys for word in trained}
    words, notes = _words(expression), []
    written = {word: word.typed for word in words}
    unknown = set()
    for word in words:
        if word.keys in keys or not word.is_meaningful:
            continue
        if same := _synonym(word, trained):
            written[word] = same.typed
            notes.append(f'"{word.typed}" was read as "{same.typed}", which these weights know.')
        elif word.role not in _VAGUE:
            unknown.add(word)
    subject, *clauses = _clauses(words)
    _check_subject(subject, unknown, keys, trained)
    runs = [[word] for word in subject if word in unknown]
    for clause in clauses:
        if clause[0].role is Role.COMMA and any(word.role in _NOUNS for word in clause):
            _check_subject(clause, unknown, keys, trained)  # It is the next item of a list.
        # Without its link, its negation or its noun, the rest of a clause would mean another thing.
        vital = [w for w in clause if w.role in (*_JOINTS, *_REVERSING, *_NOUNS)]
        kept = [w for w in clause[1:] if w.is_meaningful and w not in unknown]
        lost = [[word] for word in clause if word in unknown]
        runs += [clause] if lost and (unknown.intersection(vital) or not kept) else lost
    written |= dict.fromkeys((word for run in runs for word in run), "")
    text = expression
    for word in reversed(words):
        text = text[: word.start] + written[word] + text[word.end :]
    unused = (expression[run[0].start : run[-1].end].strip(" ,") for run in runs)
    return Checked(" ".join(text.split()), tuple(dict.fromkeys(unused)), tuple(notes))


def _words(text: str) -> list[Word]:
    return find_words(text, vocabulary(CLASSES))


def _synonym(word: Word, trained: Sequence[Word]) -> Word | None:
    """A trained word that the glossary takes for the same thing."""

    def meaning(of: Word) -> object:
        entry = of.entry
        if of.role is not Role.TYPE or entry.relation or _NARROWING.intersection(entry.notes):
            return of.role, entry.term
        return entry.types, entry.features, "tumour" in entry.notes, "benign" in entry.notes

    if not word.entry.looks and word.role not in (Role.LINK, Role.POSITION):
        return None
    return next((other for other in trained if meaning(other) == meaning(word)), None)


def _clauses(words: Sequence[Word]) -> Iterator[list[Word]]:
    """The words up to the first joint that follows a thing, and then those from each joint on."""
    clause: list[Word] = []
    named = False
    for word in words:
        if named and word.role in _JOINTS:
            yield clause
            clause = []
        clause.append(word)
        named |= word.role in (*_NAMES, Role.CELL, Role.GROUP)
    yield clause


def _check_subject(
    subject: list[Word], unknown: set[Word], keys: set[tuple[str, ...]], trained: list[Word]
) -> None:
    faults = [w for w in subject if w in unknown and w.role in (*_NOUNS, *_REVERSING)]
    names = [word for word in subject if word.role in _NAMES]
    if names and names[-1] in unknown and not faults:
        faults = [word for word in names if word in unknown]
    if not names:
        telling = [w for w in subject if w.is_meaningful and w.role is not Role.POSITION]
        faults = [word for word in telling if word in unknown or word.keys not in keys]
        if not telling and not any(word.keys in keys for word in subject):
            faults = subject
    if faults or not subject:
        known = [word for word in trained if word.role in _NOUNS]
        known += [word for word in trained if word.role is Role.UNKNOWN]
        listed = ", ".join(f'"{word.typed}"' for word in (known or trained)[:_LISTED])
        more = f" and {len(known) - _LISTED} more" if len(known) > _LISTED else ""
        asked = " ".join(word.typed for word in faults) or "that"
        raise ExpressionError(
            f'These weights were never trained on "{asked}", so their answer would mean nothing. '
            f"They know {listed}{more}.",
            remedy="Ask for one of those, or set {grounder} to cells and leave out {weights}.",
        )
