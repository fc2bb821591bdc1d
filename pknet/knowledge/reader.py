"""Turns text into a Reading, and accounts for every word of it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pknet.errors import ExpressionError
from pknet.knowledge import refusals
from pknet.knowledge.alternatives import alternatives
from pknet.knowledge.amounts import check_not_reversed, settle_amounts
from pknet.knowledge.glossary import Role, glossary
from pknet.knowledge.phrase import Phrase
from pknet.knowledge.reading import (
    CellType,
    Knowledge,
    Link,
    Population,
    Position,
    Reading,
    Relation,
    Target,
)
from pknet.knowledge.sentence import Sentence
from pknet.knowledge.words import Word, find_words, settle

MAX_CHARACTERS = 1000
_MILD = (Role.QUALITY, Role.NUMBER)
_SIDES = {"left": ("x", -1), "right": ("x", 1), "top": ("y", -1), "bottom": ("y", 1)}


def read_expression(text: str) -> Reading:
    """Read a description of what to find.

    Raises ExpressionError if it names nothing or is unclear, and its subclass UnmeasurableError
    if what it names cannot be measured on nuclei.
    """
    if len(text) > MAX_CHARACTERS:
        raise refusals.unclear(f"The expression is over {MAX_CHARACTERS} characters long")
    words = find_words(text)
    if not words:
        raise ExpressionError(f"The expression is empty. Describe some cells, {refusals.EXAMPLES}.")
    for word in words:
        if word.keys == ("-",):
            raise ExpressionError('Cannot tell what "-" means. For an absence, write "without".')
        doubtful = word.role is Role.UNKNOWN and len(word.keys[0]) > 4
        if doubtful and (meant := glossary().suggest(word.keys[0])):
            raise refusals.mistyped(word, meant)
    account = _Account()
    targets = []
    settled = settle_amounts(settle(words))
    for alternative in alternatives(settled):
        sentence = Sentence(alternative)
        targets += [account.target(subject, text) for subject in sentence.subjects]
        account.used.update(sentence.used)
        account.notes += sentence.notes
    check_not_reversed(settled, account.used)
    return account.reading(text, words, targets)


def read_topic(question: str) -> Reading | None:
    """The cells that a question is about, or None if it names none that can be measured.

    Negations and relations are ignored: "Is the stroma free of tumour?" is about both.
    """
    words = find_words(question[: 10 * MAX_CHARACTERS])
    named = [word for word in words if word.role is Role.TYPE and word.value != "weak"]
    named = named or [word for word in words if word.role is Role.TYPE]
    targets = [Target(Population(word.entry.types)) for word in named]
    for word in words:
        if word.role is Role.CONTEXT:
            named.append(word)
            kind = frozenset({CellType(word.entry.relation[1])})
            targets.append(Target(Population(kind)))
    if not targets:
        named = [
            w for w in words if w.role is Role.FEATURE and w.value not in ("everyday", "scale")
        ]
        phrase = Phrase()
        phrase.claims = [(name, [word]) for word in named for name in word.entry.features]
        if phrase.is_vague:
            return None
        targets = [Target(phrase.population())]
    account = _Account()
    account.used.update(named)
    return account.reading(question, words, targets)


def look_up(text: str) -> tuple[Knowledge, ...]:
    """What the glossary knows of each term in any text, measurable or not, in order."""
    return _knowledge(find_words(text))


def _knowledge(words: Iterable[Word]) -> tuple[Knowledge, ...]:
    found: dict[str, Knowledge] = {}
    for word in words:
        if word.entry.looks:
            found.setdefault(word.entry.term, Knowledge(word.typed, word.entry.looks))
    return tuple(found.values())


class _Account:
    """Builds targets while it records which words had an effect on them."""

    def __init__(self) -> None:
        self.used: set[Word] = set()
        self.notes: list[str] = []

    def target(self, subject: Phrase, text: str) -> Target:
        if subject.blockers:
            raise refusals.unmeasurable(subject.blockers)
        relations = list(subject.relations)
        nameless = subject.is_vague and subject.role in (None, Role.PLACE)
        for relation in relations:
            # A "lymphocyte-rich area" is the lymphocytes, and "fibroblast-rich stroma" the stroma.
            itself = nameless or (subject.types and relation[1].types == subject.types)
            if itself and relation[2] and relation[2][0].value in ("rich", "dominant"):
                relations.remove(relation)
                relations += relation[1].relations
                subject.absorb(relation[1])
                self.used.update(relation[2])
                break
        population = self._population(subject)
        found = dict.fromkeys(self._relations(relations, population))
        for among in [r for r in found if r.link is Link.AMONG and not population.arrangement]:
            # Cells "in single file" form the file; they do not lie among other cells that do.
            if (pattern := among.other.arrangement) and among.other == Population(
                arrangement=pattern
            ):
                population = replace(population, arrangement=pattern)
                del found[among]
        # What is dense in a "dense pink area" may not be nuclei at all.
        of_cells = subject.types or subject.role in (Role.CELL, Role.GROUP)
        if not of_cells and (doubts := list(filter(_narrows, subject.own_words))):
            raise refusals.unmeasurable(doubts)
        if subject.is_vague:
            self._check_vague(subject, bool(found), text)
            # Every nucleus of a tumour is near tumour, but "cells near tumour" are the others.
            beside = [r.other for r in found if r.link is Link.NEAR]
            if len(beside) == 1 and beside[0].types and beside[0] == Population(beside[0].types):
                population = Population(frozenset(CellType) - beside[0].types)
        _check_possible(list(found))
        position = self._position(subject.positions)
        return Target(population, tuple(found), position, subject.features()[0].get("extent"))

    def _check_vague(self, subject: Phrase, related: bool, text: str) -> None:
        """Refuse a subject that would match all nuclei because its telling words were lost."""
        quiet = (Role.POSITION, Role.CELL, Role.SUFFIX)
        lost = [w for w in subject.words if w.is_meaningful and w not in self.used]
        lost = [word for word in lost if word.role not in quiet]
        if lost and (not related or any(word.role not in _MILD for word in lost)):
            raise refusals.unmeasurable([word for word in lost if word.entry.needs] or lost)
        if not related and subject.role is not Role.CELL:
            raise refusals.nothing_to_find(text)

    def _population(self, phrase: Phrase) -> Population:
        self.used.update(phrase.used, phrase.features()[1])
        self.notes += phrase.notes
        return phrase.population()

    def _relations(
        self, relations: Sequence[tuple[Link, Phrase, list[Word]]], own: Population
    ) -> list[Relation]:
        found = []
        for link, other, sources in relations:
            if other.types and other.population() == Population(own.types):
                continue  # "inflamed lymphocytes" adds nothing
            excluded = link in (Link.WITHOUT, Link.FAR)
            if excluded and (other.relations or any(map(_narrows, other.words))):
                continue  # Leaving out all tumour would not be leaving out "high-grade tumour".
            other.claims = [c for c in other.claims if c[0] not in ("extensive", "focal")]
            self.used.update(sources)
            found.append(Relation(link, self._population(other)))
            for further in self._relations(other.relations, own):
                # Tumour "with stromal TILs" is near that stroma, but need not lie within it.
                beside = link is Link.NEAR and further.link is Link.AMONG
                found.append(replace(further, link=Link.NEAR) if beside else further)
        return found

    def _position(self, words: list[Word]) -> Position | None:
        sides = {_SIDES[word.value] for word in words if word.value in _SIDES}
        axes = dict(sides)
        if not words or len(axes) < len(sides):
            return None
        centred = any(word.value == "centre" for word in words)
        if not axes and not centred:
            return None
        corner = len(axes) == 2
        self.used.update(
            word
            for word in words
            if word.value in _SIDES
            or (word.value == "centre" and not corner)
            or (word.value == "corner" and corner)
            or (word.value == "side" and axes)
        )
        rest = 0 if centred else None
        return Position(axes.get("x", rest), axes.get("y", rest))

    def reading(self, text: str, words: list[Word], targets: list[Target]) -> Reading:
        table = glossary().notes
        notes = []
        placed = all(map(_involves_epithelium, targets))
        for word in words:
            for name in word.entry.notes:
                if name in ("tumour", "benign"):
                    notes.append(table["tumour"])
                elif word in self.used and not (name == "anywhere" and placed):
                    notes.append(table[name].format(term=word.typed))
        notes += [table[name] for name in self.notes]
        return Reading(
            text,
            tuple(dict.fromkeys(targets)),
            self._unused(text, words),
            tuple(dict.fromkeys(notes)),
            _knowledge(words),
        )

    def _unused(self, text: str, words: list[Word]) -> tuple[str, ...]:
        """Runs of words without effect, as typed. Filler inside a run stays in it."""
        spans: list[list[int]] = []
        running = False
        for word in words:
            if word.is_meaningful and word not in self.used:
                if not running or word.role is Role.TAIL:
                    spans.append([word.start, word.end])
                spans[-1][1], running = word.end, True
            elif word.role is Role.COMMA or (word.is_meaningful and word.keys != ("nuclear",)):
                running = False
        return tuple(dict.fromkeys(" ".join(text[start:end].split()) for start, end in spans))


def _check_possible(relations: Sequence[Relation]) -> None:
    """Or a wording that was misread would look like a search that found nothing."""
    wanted = {r.other for r in relations if r.link in (Link.NEAR, Link.AMONG)}
    if any(r.link in (Link.WITHOUT, Link.FAR) and r.other in wanted for r in relations):
        raise ExpressionError(
            "The same cells are both wanted nearby and excluded. Leave one of the two out, as in "
            '"stroma near tumour", or put ";" between two things to find.'
        )


def _involves_epithelium(target: Target) -> bool:
    populations = (target.population, *(relation.other for relation in target.relations))
    return any(CellType.EPITHELIAL in population.types for population in populations)


def _narrows(word: Word) -> bool:
    """Whether a word that cannot be measured picks out only some of what its phrase names."""
    if word.entry.role is Role.QUALITY:
        return word.value not in ("degree", "hedge") and not word.entry.notes
    return word.role in (Role.UNKNOWN, Role.SITE)
