"""From words or JSON to a query that the models can answer, with an account of every word."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pknet.knowledge import Knowledge, look_up
from plugin_server.core.classes import Role
from plugin_server.core.notes import Code, Note
from plugin_server.query import nodes as q
from plugin_server.query.binding import bound
from plugin_server.query.definitions import TUMOUR, dissection_figures
from plugin_server.query.dissection import dissection_asked
from plugin_server.query.json_form import from_json, to_json
from plugin_server.query.offers import nearest_wording
from plugin_server.query.paraphrases import paraphrased
from plugin_server.query.phrases import read_subjects
from plugin_server.query.printer import describe
from plugin_server.query.refusals import (
    EXAMPLES,
    Cause,
    WordingError,
    offering,
    quoted,
    refusal,
)
from plugin_server.query.subjects import nuclei_of
from plugin_server.query.tumour import (
    about_epithelium,
    asks_if_tumour,
    no_tumour,
    source_for,
    source_notes,
    tumour_needed,
)
from plugin_server.query.vocabulary import Part, TumourSource, Vocabulary, listed, wording
from plugin_server.query.words import Word, find_words

LONGEST_TEXT = 2000
_Reader = Callable[[str], tuple[q.Query, list[Word]]]
"""Gives a text's query, and the words that it passed over."""
_SEVERAL_HOTSPOTS = 3


@dataclass(frozen=True)
class Reading:
    """What was made of a text."""

    query: q.Query
    """As it was asked, for any models."""
    measured: q.Query
    """As these models will measure it."""
    unused: tuple[str, ...] = ()
    """Words of mere description, which were passed over."""
    notes: tuple[Note, ...] = ()
    knowledge: tuple[Knowledge, ...] = ()
    tumour_source: TumourSource | None = None
    """What says what the tumour is, if the query needs that."""


def read_expression(text: str, vocabulary: Vocabulary) -> Reading:
    """Reads a description of what to find, or a `Find` in JSON. Raises `WordingError`."""
    return _read(text, vocabulary, (q.Find,), _plainly(lambda it: _find(it, vocabulary), "tried"))


def read_question(text: str, vocabulary: Vocabulary, earlier: Sequence[str] = ()) -> Reading:
    """Reads a question, or a `Measure` in JSON. `earlier` are the questions that it follows up."""
    from plugin_server.query import asking
    from plugin_server.query.question_text import Question

    def read(words: str, before: q.Query | None) -> tuple[q.Query, list[Word]]:
        def as_worded(each: str) -> tuple[q.Query, list[Word]]:
            if outline := dissection_asked(each):
                return dissection_figures(outline), []
            question = Question.of(each, vocabulary)
            return asking.read_question(question, before), question.passed_over

        return _plainly(as_worded, "tried", "questions")(words)

    before: q.Query | None = None
    for words in earlier:
        try:
            before = read(words, before)[0]
        except WordingError as error:  # "And lymphocytes?" may follow "How many mitoses?"
            before = None
            for each in error.facts["words"][:1]:
                with suppress(WordingError):
                    before = read(words.replace(each, "cells"), None)[0]
    return _read(text, vocabulary, (q.Measure, q.Open), lambda each: read(each, before))


def _plainly(read: _Reader, *tables: str) -> _Reader:
    """A reader that first tries a text's paraphrase. A model is given the text as it was typed."""

    def reader(text: str) -> tuple[q.Query, list[Word]]:
        plain, query = paraphrased(text, "always"), None
        if (tried := paraphrased(plain, *tables)) != plain:
            with suppress(WordingError):
                query, passed_over = read(tried)
        if query is None or (isinstance(query, q.Open) and not query.measure):
            query, passed_over = read(plain)
        return replace(query, text=text) if isinstance(query, q.Open) else query, passed_over

    return reader


def is_question(text: str, vocabulary: Vocabulary) -> bool:
    """Whether a text is one for `read_question`, and not for `read_expression`."""
    from plugin_server.query import asking
    from plugin_server.query.question_text import Question

    if text.lstrip().startswith("{"):
        return not isinstance(from_json(text), q.Find)
    if re.search(r"(?i)^\s*(?:how|what|which|why|is|are|does|do|describe|count)\b|[?\uff1f]", text):
        return True
    with suppress(WordingError):
        read_expression(text, _assuming(vocabulary))
        return False
    with suppress(WordingError):
        plain = paraphrased(text, "always")
        return isinstance(asking.read_question(Question.of(plain, vocabulary)), q.Measure)
    return False


def reading_of(query: q.Query, vocabulary: Vocabulary) -> Reading:
    """The reading of a query that needed no words."""
    source = source_for(query, vocabulary)
    notes = source_notes(source, TUMOUR in tumour_needed(query), vocabulary.is_blind_to_epithelium)
    if tumour_needed(query) and not source:
        # A model may be asked if there is tumour, and is then shown epithelium as epithelium.
        if not (isinstance(query, q.Open) and asks_if_tumour(query)):
            raise tumour_refusal(query, vocabulary)
        return replace(reading_of(about_epithelium(query), vocabulary), query=query)
    if not isinstance(query, q.Open):
        counted = bound(query, vocabulary)
        notes += _pooled_classes(counted, vocabulary)
        return Reading(query, counted, notes=notes, tumour_source=source)
    focus = []
    for target in query.focus:
        with suppress(WordingError):
            focus.append(bound(target, vocabulary))
    measure = None if query.measure == "presence" and not focus else query.measure
    measured = replace(query, focus=tuple(dict.fromkeys(focus)), measure=measure)
    return Reading(query, measured, notes=notes, tumour_source=source)


def _pooled_classes(query: q.Query, vocabulary: Vocabulary) -> tuple[Note, ...]:
    """A note for each type of cell that takes in several of a user's classes."""
    notes = []
    for role in dict.fromkeys(it.role for it in q.walk(query) if isinstance(it, q.Nuclei)):
        if role and len(names := vocabulary.cell_classes(q.Nuclei(role))) > 1:
            text = f"Counted as {describe(q.Nuclei(role))}: {', '.join(map(quoted, names))}."
            notes.append(Note(text, Code.GIVEN_CLASSES, {"type": role.value, "classes": [*names]}))
    return tuple(notes)


def tumour_refusal(query: q.Query, vocabulary: Vocabulary) -> WordingError:
    """The refusal of a query that needs tumour, with the same about epithelium if that works."""
    offer = _epithelium_offer(query, vocabulary)
    return offering(no_tumour(), offer) if offer else no_tumour()


def epithelium_wording(expression: str, vocabulary: Vocabulary) -> str:
    """An expression with epithelium in place of its tumour, or nothing if there is none."""
    with suppress(WordingError):
        query = read_expression(expression, _assuming(vocabulary)).query
        return _epithelium_offer(query, vocabulary)
    return ""


def _assuming(vocabulary: Vocabulary) -> Vocabulary:
    return replace(vocabulary, stated=TumourSource.ASSUMED)


def _epithelium_offer(query: q.Query, vocabulary: Vocabulary) -> str:
    """Words that are read as the same query about epithelium. Empty if that has no sense."""
    wanted = about_epithelium(query)
    if isinstance(wanted, q.Open):
        named = " and the ".join(describe(it).removeprefix("the ") for it in wanted.focus)
        wanted = replace(
            wanted, text=f"Is there any {named}?" if wanted.measure else f"Describe the {named}."
        )
    plainer = replace(wanted, verdict=None) if isinstance(wanted, q.Measure) else wanted
    read = read_expression if isinstance(query, q.Find) else read_question
    for words, meant in (
        (_worded(wanted), wanted),
        (_worded(plainer), plainer),
        (to_json(wanted), wanted),
    ):
        with suppress(WordingError):
            found = read(words, _assuming(vocabulary)).query
            is_open = isinstance(found, q.Open) and isinstance(meant, q.Open)
            if found == meant or (is_open and not tumour_needed(found)):
                return words
    return ""


def _worded(query: q.Query) -> str:
    is_figure = isinstance(query, q.Measure) and not query.verdict
    return f"What is {describe(query)}?" if is_figure else describe(query)


def _read(
    text: str,
    vocabulary: Vocabulary,
    kinds: tuple[type, ...],
    read: _Reader,
) -> Reading:
    if text.lstrip().startswith("{"):
        if not isinstance(query := from_json(text), kinds):
            command = "find" if isinstance(query, q.Find) else "ask"
            raise refusal(Cause.UNCLEAR, f"This query is one for `{command}`. Give it to that.")
        return reading_of(query, vocabulary)
    if len(text) > LONGEST_TEXT:
        raise refusal(Cause.UNCLEAR, f"The text is over {LONGEST_TEXT:,} characters. Shorten it.")
    try:
        query, passed_over = read(text)
        reading = reading_of(query, vocabulary)
    except WordingError as error:
        with suppress(WordingError):
            error = _with_offer(error, text, vocabulary, read)
        raise error from None
    is_measured = not isinstance(query, q.Open) or query.measure
    notes = _stand_ins(find_words(text, vocabulary), vocabulary) if is_measured else []
    unused = tuple(dict.fromkeys(word.typed for word in passed_over))
    return replace(reading, unused=unused, notes=(*reading.notes, *notes), knowledge=look_up(text))


def _find(text: str, vocabulary: Vocabulary) -> tuple[q.Find, list[Word]]:
    if outline := dissection_asked(text):
        return q.Find((outline,)), []
    scope = (
        r"(?i)\b(?:in|on|of) (?:the |this |my )?(?:whole )?(?:slide|image|section|picture|view)\b"
        r"|^\s*(?:(?:find|show|show me) )?(?:only|just)\b|\bonly\W*$"
    )
    words = find_words(re.sub(scope, lambda found: " " * len(found[0]), text), vocabulary)
    if all(word.part is Part.JOINT for word in words):
        cause = f"{quoted(text)} names nothing to find." if text.strip() else "The text is empty."
        raise refusal(Cause.UNCLEAR, cause, remedy=f"Describe some cells, {EXAMPLES}.")
    subjects = read_subjects(words, vocabulary)
    targets = [subject.node(vocabulary) for subject in subjects]
    if vocabulary.given:  # What is asked for is sought among the user's own nuclei.
        targets = [_as_given(target, vocabulary) for target in targets]
    query, first = q.Find(tuple(dict.fromkeys(targets))), subjects[0]
    for subject, target in zip(subjects, targets, strict=True):
        ranks = subject.number or subject.order
        if ranks and not (isinstance(target, q.Structures) and target.largest):
            if subject is not first or (subject.number and not (subject.order or subject.hotspot)):
                advice = 'Write it first, as in "top 3 lymphoid aggregates".'
                raise refusal(
                    Cause.UNCLEAR, f"Cannot apply {quoted(ranks.typed)}.", [ranks.typed], advice
                )
            if subject.order and subject.order.value == "largest":
                query = replace(query, order="area")
            elif subject.number or not subject.plural:
                query = replace(query, top=subject.number.value if subject.number else 1)
    if first.hotspot and first.plural and not query.top:
        query = replace(query, top=_SEVERAL_HOTSPOTS)
    return query, [word for subject in subjects for word in subject.passed_over]


def _as_given(target: q.Target, vocabulary: Vocabulary) -> q.Target:
    if isinstance(target, q.Nuclei | q.Hotspot | q.Structures):
        return target
    own, *places = q.conjuncts(target)
    nuclei = nuclei_of(own, vocabulary) if isinstance(own, q.Tissue) and own.role else None
    return replace(nuclei, inside=q.both(*places) if places else None) if nuclei else target


def _stand_ins(words: Sequence[Word], vocabulary: Vocabulary) -> list[Note]:
    """A note for each word that is narrower or wider than the class that was measured."""
    notes = []
    for word in words:
        if word.part is Part.NOUN and word.term and not getattr(word.value, "name", ""):
            texts = [
                it
                for it, of in wording()["stand_ins"].items()
                if f"@{word.term.name}" in listed(of)
            ]
            of_own = isinstance(word.value, q.Nuclei) and (
                vocabulary.given or vocabulary.cell_classes(word.value)[1:]
            )
            notes += [_stand_in(word, it) for it in texts if not of_own]
        elif word.value == "infiltrating" and not any(
            getattr(it.value, "role", None) is Role.IMMUNE for it in words
        ):
            text = "Lying next to it stands for that. Invasion is not established."
            notes.append(_stand_in(word, text))
    return notes


def _stand_in(word: Word, text: str) -> Note:
    return Note(f'"{word.typed}": {text}', Code.STAND_IN, {"word": word.typed})


def _with_offer(
    error: WordingError, text: str, vocabulary: Vocabulary, read: _Reader
) -> WordingError:
    """The refusal with a wording that works, if the text has a corrected or a wider one."""
    changed = nearest_wording(text, error.facts["words"], vocabulary)
    if not changed or error.facts["code"] in (Cause.UNCLEAR, Cause.NO_TUMOUR):
        return error
    query = reading_of(read(changed)[0], _assuming(vocabulary)).query
    if isinstance(query, q.Open):
        return error
    if error.facts["code"] is Cause.MISTYPED:
        return offering(error, changed)
    lacks_tumour = tumour_needed(query) and not vocabulary.tumour_source
    offer = _epithelium_offer(query, vocabulary) if lacks_tumour else _worded(query)
    return offering(error, offer) if offer else error
