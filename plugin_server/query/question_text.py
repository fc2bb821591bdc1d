"""A question's folded words, and the parts of it that a frame hands to the phrase reader."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

from pknet.knowledge.spelling import Token, tokenize
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.measures import Dimension, find_measures
from plugin_server.query.phrases import read_subjects
from plugin_server.query.refusals import Cause, WordingError, quoted, refusal
from plugin_server.query.relations import Relation
from plugin_server.query.subjects import Subject, nuclei_of
from plugin_server.query.vocabulary import ARTICLES, Part, Vocabulary, listed, phrase_keys, wording
from plugin_server.query.words import Word, find_words

_SCOPE = (
    r"(?:(?:whole|entire|selected|current|tma) )?"
    r"(?:slide|image|region|selection|roi|section|sample|specimen|(?<!power )(?<!per )field|view|"
    r"picture|biopsy|annotation|wsi|box|(?<!tumor )core)|(?:whole|entire) tissue|selected area"
)
"""The words for all that is measured."""
_IDLE = (
    r"[?.!()]",
    rf"(?:in|on|within|across|inside|for) (?:{_SCOPE}|area)(?! of)",
    rf"doe (?:{_SCOPE}) (?:contain|have|hold|show)$"
    r"|(?<=is )there|there is(?= in | at | within |$)|"
    r"total|combined|together|(?<=is )(?:detected|counted|left)$",
    r"^,|,$",
    r"^what(?: is)?|is$",
)
"""Patterns of the words that ask nothing, in the order in which they are taken out."""
_EACH_CLASS = r"(?:by|per|of each|for each|each) (?:cell )?(?:type|class)"
_VERBS = {"are": "is", "was": "is", "were": "is", "whats": "what", "ly": "lie", "exceed": "over"}
_VERBS |= {"counting": "count"}


@cache
def _filler() -> str:
    """The pattern of the phrases of courtesy, the longest first."""
    filler = [phrase_keys(it) for table in wording()["filler"].values() for it in listed(table)]
    return "|".join(sorted((re.escape(" ".join(keys)) for keys in filler if keys), key=len)[::-1])


@dataclass(frozen=True)
class Question:
    """`text` has one folded word for each of `tokens`, whose places are in `typed`."""

    typed: str
    tokens: tuple[Token, ...]
    vocabulary: Vocabulary
    by_class: bool = False
    passed_over: list[Word] = field(default_factory=list)

    @classmethod
    def of(cls, typed: str, vocabulary: Vocabulary) -> Self:
        """Without articles, courtesy and the words for the slide as a whole."""
        tokens = [it._replace(key=_VERBS.get(it.key, it.key)) for it in tokenize(typed)]
        question = cls(typed, tuple(it for it in tokens if it.key not in ARTICLES), vocabulary)
        for pattern in _filler(), *_IDLE:
            question = question.without(pattern)
        if leading := re.match(r"((?:in|within|at) [^,]+) , (?:what (?:is )?)?(.+)", question.text):
            place, rest = (question.part(*leading.span(n)).tokens for n in (1, 2))
            question = replace(question, tokens=rest + place)
        each = question.replacing("each cell type", "cell").without(_EACH_CLASS)
        return replace(each, by_class=each.text != question.text).replacing(_SCOPE, "tissue")

    @property
    def text(self) -> str:
        """What the frames are matched against."""
        return " ".join(token.key for token in self.tokens)

    def says(self, pattern: str) -> bool:
        """Whether the question as typed has these words."""
        return bool(re.search(rf"(?i)\b(?:{pattern})\b", self.typed))

    def part(self, start: int, end: int) -> Self:
        """The words from one place in `text` to another."""
        first = self.text[:start].count(" ")
        return replace(self, tokens=self.tokens[first:][: len(self.text[start:end].split())])

    def without(self, pattern: str) -> Self:
        """Without the whole words that match."""
        return self.replacing(pattern, "")

    def replacing(self, pattern: str, word: str) -> Self:
        """With one `word`, or none, for each run of whole words that matches."""
        tokens = list(self.tokens)
        for found in reversed(list(re.finditer(rf"(?<!\S)(?:{pattern})(?!\S)", self.text))):
            first, count = self.text[: found.start()].count(" "), len(found[0].split())
            tokens[first : first + count] = [Token(word, 0, 0, False)] * bool(word and count)
        return replace(self, tokens=tuple(tokens))

    def as_typed(self) -> str:
        """The remaining words in their own spelling, with the brackets among them."""
        pieces, end = [], None
        for token in self.tokens:
            between = self.typed[end : token.start] if end and end <= token.start else " "
            pieces.append(between if not re.search(r"\w", between) else _brackets(between))
            pieces.append(self.typed[token.start : token.end] or token.key)
            end = token.end
        text = "".join(pieces).strip()
        depths = [text[:at].count("(") - text[:at].count(")") for at in range(len(text) + 1)]
        return "(" * -min(depths) + text + ")" * (depths[-1] - min(depths))

    def each_class(self) -> list[q.Nuclei]:
        """The nuclei of each class."""
        own, cards = self.vocabulary.has_own_cells, self.vocabulary.cells
        return [
            q.Nuclei(name=it.name, exactly=True) if own or not it.role else q.Nuclei(it.role)
            for it in cards
        ]


@dataclass(frozen=True)
class Slots:
    """The slots of a frame that fits a question. One that holds the wrong thing is refused."""

    question: Question
    found: re.Match[str]

    def __getitem__(self, name: str) -> str:
        return self.found.groupdict().get(name) or ""

    @property
    def vocabulary(self) -> Vocabulary:
        """That of the question."""
        return self.question.vocabulary

    def question_of(self, name: str) -> Question:
        """The words of one slot."""
        return self.question.part(*self.found.span(name))

    def typed(self, *names: str) -> str:
        """Some slots, as they were typed."""
        return " ".join(self.question_of(name).as_typed() for name in names if self[name])

    def unclear(
        self, name: str, remedy: str = "Ask for a count of cells or an area of tissue."
    ) -> WordingError:
        """The refusal of a slot that does not hold what its frame needs."""
        words = " ".join(self.typed(name).split())
        return refusal(
            Cause.UNCLEAR, f"Cannot give that figure for {quoted(words)}.", [words], remedy
        )

    def field_mm2(self, name: str) -> float | None:
        """The area that a slot states, if it is filled."""
        if not self[name]:
            return None
        text = self.typed(name)
        areas = [it for it in find_measures(text) if (it.start, it.end) == (0, len(text))]
        mm2 = round((areas[0].bounds.most or 0) / 1e6, 9) if areas else 0
        if not (0.001 <= mm2 <= 100 and areas[0].dimension is Dimension.AREA and areas[0].is_exact):
            raise self.unclear(name, "A field has from 0.001 to 100 mm².")
        return mm2

    def relations(self, name: str) -> list[list[Relation]]:
        """Those of a slot such as "in the stroma"."""
        [subject, *more] = self._subjects(f"nuclei {self.typed(name)}")
        if (
            more
            or subject.node(self.vocabulary) == defined.NUCLEI
            or subject.noun
            or subject.traits
            or subject.grade
            or subject.sizes
        ):
            raise self.unclear(name)
        return subject.relations

    def targets(self, *names: str) -> list[q.Target]:
        """Each thing that the slots name, when read as one phrase."""
        return [target for _, target in self._read(*names)]

    def target(self, *names: str) -> q.Target:
        """The one thing that the slots name."""
        first, *more = self.targets(*names)
        if more:
            raise self.unclear(names[0], "Ask about one thing at a time.")
        return first

    def zones(self, *names: str) -> list[q.Zone]:
        """Each tissue or structure that the slots name."""
        zones = [it for it in self.targets(*names) if not isinstance(it, q.Nuclei | q.Hotspot)]
        if len(zones) < len(self.targets(*names)):
            words = find_words(self.typed(*names), self.vocabulary)
            if [word.typed.casefold() for word in words if word.part is Part.NOUN] != [
                "immune cells"
            ]:
                raise self.unclear(names[0], "Cells are counted, and tissue is measured by area.")
            return [q.Tissue(defined.LYMPHOCYTES.role)]
        return [q.either(*zones)] if self.question.says("or|plus|combined|together") else zones

    def zone(self, name: str) -> q.Zone:
        """The tissue that a slot names."""
        return q.either(*self.zones(name))

    def each_nuclei(self, *names: str) -> list[q.Nuclei]:
        """The cells that a slot names. A tissue's name stands for its cells."""
        found = [nuclei_of(each, self.vocabulary) for each in self.targets(*names)]
        if None in found:
            raise self.unclear(names[0])
        return [each for each in found if each]

    def nuclei(self, *names: str) -> q.Nuclei:
        """The one kind of cell that the slots name."""
        nuclei = self.target(*names)
        if not isinstance(nuclei, q.Nuclei):
            raise self.unclear(names[0])
        return nuclei

    def objects(self, *names: str) -> list[q.Nuclei | q.Structures]:
        """What can be counted: nuclei, structures, or the "areas" of a tissue."""
        objects: list[q.Nuclei | q.Structures] = []
        for subject, target in self._read(*names):
            role = isinstance(target, q.Tissue) and target.name and self.vocabulary.role_of(target)
            if isinstance(target, q.Nuclei | q.Structures):
                objects.append(target)
            elif role is defined.LYMPHOCYTES.role and self[names[0]].endswith(("cell", "cyte")):
                objects.append(defined.LYMPHOCYTES)
            elif subject.plural and not isinstance(target, q.Hotspot):
                objects.append(q.Structures(target))
            else:
                raise self.unclear(names[0], "Ask for its area, or count its islands.")
        return objects

    def _read(self, *names: str) -> list[tuple[Subject, q.Target]]:
        found: list[tuple[Subject, q.Target]] = []
        for subject in self._subjects(self.typed(*names)):
            target = subject.node(self.vocabulary)
            ranked = isinstance(target, q.Structures) and target.largest
            if (subject.order or subject.number) and not ranked:
                raise self.unclear(names[0], 'Give a number, as in "the 3 largest".')
            self.question.passed_over.extend(subject.passed_over)
            if (
                self.question.by_class
                and isinstance(target, q.Nuclei)
                and not (target.role or target.name)
            ):
                classes = self.question.each_class()
                found += [
                    (subject, replace(it, where=target.where, inside=target.inside))
                    for it in classes
                ]
            else:
                found.append((subject, target))
        return found

    def _subjects(self, text: str) -> list[Subject]:
        return read_subjects(find_words(text, self.vocabulary), self.vocabulary)


def _brackets(text: str) -> str:
    return f" {' '.join(re.findall(r'[()]', text))} "
