"""What the shipped weights may be asked: any description of a subject that they know of."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from pydantic import BaseModel

from pknet.errors import ExpressionError
from pknet.knowledge.phrases import GRAMMAR, VAGUE, Phrase, entries, phrases_of
from pknet.knowledge.spelling import keys_of
from pknet.positions import split_position
from pknet.scope import Link

LEAST_RIGHT, LEAST_HITS = 0.8, 20
"""What a subject needs before it is searched for unasked."""
_LEAST_SURE = 0.7
"""On cases left out, many of the weaker hits for those subjects were wrong."""
_DIAGNOSES = "carcinoma", "lineage", "diagnosis"
_NAMING = "tissue", "epithelium", "cell", "structure", "site", *_DIAGNOSES
_NO_DIAGNOSIS = (
    "PKNet finds what looks like the description. That does not establish {}: it is no diagnosis."
)


class Record(NamedTuple):
    """How searches for a subject did on cases that were not trained on."""

    terms: Sequence[str]
    """The subject's terms in the glossary. The first was searched for; others may be narrower."""
    hits: int
    right: int
    is_tissue: bool = False
    """It is a class of the tissue map, so that only its variants would be left to PKNet."""
    least_confidence: float = 0
    """If set, the record is of the hits from this confidence up. With weaker ones it is poor."""

    @property
    def is_reliable(self) -> bool:
        return self.hits >= LEAST_HITS and self.right >= LEAST_RIGHT * self.hits


class Coverage(BaseModel):
    """What weights were trained on."""

    subjects: dict[str, Record]
    words: frozenset[str]
    """Those of the training expressions that the glossary lacks, as `spelling` folds them."""

    def record_of(self, phrase: Phrase) -> Record | None:
        """That of the subject which the phrase names."""
        name = phrase.term.name if phrase.term else ""
        return next((each for each in self.subjects.values() if name in each.terms), None)

    def knows(self, phrase: Phrase) -> bool:
        """Whether the glossary, everyday English or the training has the phrase."""
        return bool(phrase.term or phrase.use or {*phrase.keys} <= self.words)


def words_of(expression: str) -> set[str]:
    """For `Coverage.words`."""
    return {key for it in phrases_of(expression) if not it.term for key in keys_of(it.typed)}


def check_subject(expression: str, coverage: Coverage) -> tuple[str, ...]:
    """What a reader of the result must know. Raises `ExpressionError` for an unknown subject."""
    phrases = phrases_of(expression)
    if stain := next((it for it in phrases if it.term and it.term.kind == "stain"), None):
        raise ExpressionError(
            f'"{stain.typed}" takes another stain to show, and PKNet reads H&E.',
            remedy="Describe how the tissue looks in H&E.",
        )
    own = [it for it in _first_clause(phrases) if it.use in ("", VAGUE)]
    named = [it for it in own if _names_a_thing(it)]
    strange = [it.typed for it in own if not coverage.knows(it)]
    if not named and 2 * len(strange) >= len(own):
        subject = " ".join(strange) or expression
        raise ExpressionError(
            f'Neither PKNet\'s training nor its glossary covers "{subject}".',
            remedy="Describe how it looks, or teach it from examples (`slidequery teach`).",
        )
    notes = []
    if judged := [it.typed for it in phrases if _is_a_judgement(it)]:
        notes.append(_NO_DIAGNOSIS.format(f'"{judged[0]}"'))
    records = list(filter(None, map(coverage.record_of, named)))
    if named and not records:
        notes.append(
            f'PKNet knows "{named[-1].typed}" from its glossary alone, and was never tested on it. '
            "Check each hit, and take finding none for no evidence."
        )
    elif records and not records[-1].hits:
        notes.append(
            f'On cases that it had not seen, PKNet never found "{records[-1].terms[0]}". '
            "Check each hit, and take finding none for no evidence."
        )
    elif records and not (record := records[-1]).is_reliable:
        notes.append(
            f"On cases that it had not seen, {record.right} of PKNet's {record.hits} hits for "
            f'"{record.terms[0]}" were right. Check each hit.'
        )
    elif records and record.least_confidence:
        notes.append(
            f'On cases that it had not seen, PKNet\'s hits for "{record.terms[0]}" were reliable '
            f"only from a confidence of {record.least_confidence:g}."
        )
    if _has_relation(phrases_of(split_position(expression)[0])):
        notes.append("PKNet goes by looks. It does not measure what lies near, in or without what.")
    return tuple(notes)


def is_vouched_for(expression: str, coverage: Coverage | None) -> bool:
    """Whether it names one reliable subject, and says nothing else but how that looks."""
    phrases = phrases_of(expression)
    named = [it for it in _first_clause(phrases) if _names_a_thing(it)]
    if not coverage or not named or _has_relation(phrases) or any(map(str.isdigit, expression)):
        return False
    if any(it.term and it.term.kind in (*_DIAGNOSES, "stain", "position") for it in phrases):
        return False
    if any(it.keys in entries("beyond looks") for it in phrases):
        return False
    if not all(map(coverage.knows, phrases)):
        return False
    record = coverage.record_of(named[0])
    if not record or record.is_tissue or not record.is_reliable:
        return False
    return all(it.term and it.term.name == record.terms[0] for it in named)


def least_confidence_for(expression: str, coverage: Coverage, weak_too: bool = False) -> float:
    """The confidence from which hits for its subject are reliable.

    With `weak_too` it is 0, except for a diagnosis: a false tumour does harm whoever asked.
    """
    named = _first_clause(phrases_of(expression))
    strict = [*filter(_is_a_judgement, named)] if weak_too else named
    records = filter(None, map(coverage.record_of, strict))
    return max([_LEAST_SURE if strict else 0, *(each.least_confidence for each in records)])


def _first_clause(phrases: Sequence[Phrase]) -> list[Phrase]:
    """What stands before the first link that follows a subject."""
    start = next((at for at, it in enumerate(phrases) if it.use in ("", VAGUE)), 0)
    return list(takewhile(lambda it: it.use not in (*Link, "with"), phrases[start:]))


def _names_a_thing(phrase: Phrase) -> bool:
    return bool(phrase.term and phrase.term.kind in _NAMING and not phrase.use)


def _is_a_judgement(phrase: Phrase) -> bool:
    is_diagnosis = phrase.term and phrase.term.kind in _DIAGNOSES
    return bool(is_diagnosis or entries("beyond looks").get(phrase.keys) == "judgement")


def _has_relation(phrases: Sequence[Phrase]) -> bool:
    return any(it.use in (*Link, GRAMMAR) for it in phrases)
