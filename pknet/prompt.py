"""From what a user typed to the text that a network is given. This needs no torch."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pknet.card import Card
from pknet.config import Config, KnowledgeUse
from pknet.errors import ExpressionError
from pknet.knowledge import Knowledge, Target, describe, look_up
from pknet.scope import read_in_scope
from pknet.terms import check_terms

Sentences = Sequence[str | Knowledge]
_UNCHECKED = (
    "These weights do not record what they were trained on, so it could not be checked that they "
    "know the words of the expression."
)


@dataclass(frozen=True)
class GroundingPrompt:
    expression: str
    knowledge: tuple[str, ...]
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def make_prompt(card: Card, expression: str, knowledge: Sentences | None = None) -> GroundingPrompt:
    """Raises `ExpressionError` for empty text, or for a subject that the weights never learned."""
    expression = _tidy(expression)
    if not expression:
        raise ExpressionError('The expression is empty. Describe what to find: "tumour cells".')
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    if card.config.restricted:
        reading, target = read_in_scope(card.config, expression)
        unused, notes = reading.unused, reading.notes
        expression = _without(card.config, expression, unused, target)
    elif card.terms is None:
        notes = (_UNCHECKED,)
    else:
        checked = check_terms(expression, card.terms)
        expression, unused, notes = checked.text, checked.unused, checked.notes
    if knowledge is None:
        knowledge = default_knowledge(card.config, expression)
    sentences = [_tidy(str(s)) for s in ([knowledge] if isinstance(knowledge, str) else knowledge)]
    if card.config.knowledge is KnowledgeUse.NONE:
        sentences = []
    if not card.released:  # there an empty sentence keeps its place, as in the authors' code
        sentences = [sentence for sentence in sentences if sentence]
    return GroundingPrompt(expression, tuple(sentences), unused, notes)


def default_knowledge(config: Config, expression: str) -> tuple[str, ...]:
    return tuple(map(str, (*restatement(config, expression), *look_up(expression))))


def restatement(config: Config, expression: str) -> tuple[Knowledge, ...]:
    """For small networks, the whole expression in the plain terms of their first training."""
    if config.has_map:
        with suppress(ExpressionError):
            reading, target = read_in_scope(config, expression)
            if not reading.unused:
                return (restated(target),)
    return ()


def restated(target: Target) -> Knowledge:
    """The sentence that states a target."""
    return Knowledge("Look for", describe(target))


def _without(config: Config, expression: str, phrases: Iterable[str], target: Target) -> str:
    """Take out the words that are reported as unused, so that they truly have no effect."""
    for phrase in phrases:
        expression = _tidy(re.sub(rf"(?<!\w){re.escape(phrase)}(?!\w)", " ", expression))
    with suppress(ExpressionError):
        reading, read = read_in_scope(config, expression)
        if not reading.unused and len(reading.targets) == 1 and read == target:
            return expression
    return describe(target)


def _tidy(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())
