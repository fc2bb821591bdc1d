"""Every phrase that a query may use: the wording, the glossary, and the models' class names."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from pknet.knowledge.glossary import Term, glossary, terms
from pknet.knowledge.spelling import Keys, keys_of
from plugin_server.core.classes import UNKNOWN, ClassCard, Role, class_named
from plugin_server.query import nodes as q
from plugin_server.query.definitions import EPITHELIAL_ROLES, NOUNS
from plugin_server.query.grade_words import STAINED_NOUNS, grade_phrases, has_grade

ARTICLES = frozenset({"a", "an", "the", "this", "my"})
_SHIPPED_CELL_ROLES = Role.EPITHELIUM, Role.IMMUNE, Role.STROMA
_BROAD = "epithelial", "stromal"
"""These words take in the taught types of their role: a keratinocyte is an epithelial cell."""
_UNTYPED = "unknown", "untyped", "unclassified"


class Part(StrEnum):
    """What a word does in a query. Those up to `FILLER` are tables of `wording.toml`."""

    NOUN = auto()
    CELL = auto()
    PLACE = auto()
    GROUP = auto()
    TRAIT = auto()
    AMOUNT = auto()
    SCALE = auto()
    HOTSPOT = auto()
    ORDER = auto()
    ADJECTIVE = auto()
    LINK = auto()
    SUFFIX = auto()
    POSITION = auto()
    JOINT = auto()
    DESCRIPTION = auto()
    FILLER = auto()
    MEASURE = auto()
    NUMBER = auto()
    UNMEASURED = auto()
    GRADE = auto()


class TumourSource(StrEnum):
    """What says which tissue is tumour. Of several, the first here counts."""

    TISSUE_MODEL = auto()
    ASSUMED = auto()
    """The user states that all epithelium is."""
    REGIONS = auto()
    """The user has classed regions as tumour."""
    NUCLEI = auto()
    """A class of the cell model or of the user's own nuclei."""
    WEIGHTS = auto()
    """PKNet's weights, which a user trained on the word. Only their own searches use them."""


class Meaning(NamedTuple):
    """The part that a phrase plays, and its name in that part's table or its node."""

    part: Part
    value: Any = None
    term: Term | None = None


class Classes(Protocol):
    """As much of a model's card as words depend on."""

    @property
    def classes(self) -> tuple[ClassCard, ...]: ...

    @property
    def taught(self) -> bool: ...

    @property
    def marker(self) -> str: ...


@dataclass(frozen=True)
class Vocabulary:
    """The classes of a tissue model and of the nuclei, and the words that follow from them."""

    tissue: tuple[ClassCard, ...]
    cells: tuple[ClassCard, ...]
    taught: bool = False
    """The tissue model is a user's."""
    given: bool = False
    """The nuclei are a user's."""
    stated: TumourSource | None = None
    """How the user has said what the tumour is."""
    marker: str = ""
    """What the slide is stained for, if it is an immunostain."""

    @classmethod
    def of(
        cls, tissue: Classes, cells: Classes, assumed: bool = False, drawn: bool = False
    ) -> Self:
        """From the cards of a tissue model and of the nuclei, and what the user said of tumour."""
        stated = TumourSource.ASSUMED if assumed else TumourSource.REGIONS if drawn else None
        return cls(tissue.classes, cells.classes, tissue.taught, cells.taught, stated, cells.marker)

    @property
    def tumour_source(self) -> TumourSource | None:
        """What says which tissue is tumour, if anything does."""
        if any(card.role is Role.TUMOUR for card in self.tissue):
            return TumourSource.TISSUE_MODEL
        by_nuclei = any(card.role is Role.TUMOUR for card in self.cells)
        return self.stated or (TumourSource.NUCLEI if by_nuclei else None)

    @property
    def grades(self) -> frozenset[str]:
        """Those that the classes of the nuclei have."""
        return frozenset(card.grade for card in self.cells if card.grade)

    @property
    def has_only_grades(self) -> bool:
        """Whether the classes of the nuclei say how each is stained, and none what it is."""
        return bool(self.grades) and not any(card.role for card in self.cells)

    @property
    def is_blind_to_epithelium(self) -> bool:
        """Whether this is an immunostain whose map does not show epithelium."""
        return bool(self.marker) and all(it.role is not Role.EPITHELIUM for it in self.tissue)

    def names_a_grade(self, node: q.Nuclei) -> bool:
        """Whether `node` chooses nuclei by their grade."""
        return bool(node.grade or class_named(node.name).grade)

    def is_part_of_epithelium(self, node: q.Node) -> bool:
        """Whether `node` is tumour that regions or nuclei mark out within the map's epithelium."""
        marks = TumourSource.REGIONS, TumourSource.NUCLEI
        is_tumour = isinstance(node, q.Tissue) and node.role is Role.TUMOUR
        return is_tumour and self.tumour_source in marks

    def is_told_by_map(self, node: q.Nuclei) -> bool:
        """As `is_told_by_tissue`, but not where the user's regions are that tissue."""
        return self.is_told_by_tissue(node) and not self.is_part_of_epithelium(q.Tissue(node.role))

    def tissue_classes(self, node: q.Tissue) -> tuple[str, ...]:
        """The names of the classes that `node` stands for. All tissue includes Unknown."""
        if self.is_part_of_epithelium(node):
            if self.is_blind_to_epithelium:
                return self.tissue_classes(q.Tissue())
            unsorted = tuple(card for card in self.tissue if card.role is Role.EPITHELIUM)
            return _chosen(unsorted, replace(node, role=None))
        if node.role or node.name:
            return _chosen((*self.tissue, ClassCard(UNKNOWN)), node)
        return *(each.name for each in self.tissue if each.role is not Role.IGNORE), UNKNOWN

    def cell_classes(self, node: q.Nuclei) -> tuple[str, ...]:
        """The names of the classes of nuclei that `node` names, whatever its `others`."""
        if node.grade:
            names, cards = self.cell_classes(replace(node, grade="")), self.cells
            return tuple(
                it.name for it in cards if it.name in names and has_grade(it.grade, node.grade)
            )
        if self.is_told_by_tissue(node):
            return _chosen(self.cells, q.Nuclei(None if self.has_only_grades else Role.EPITHELIUM))
        everything = tuple(each.name for each in self.cell_labels)
        return _chosen(self.cell_labels, node) if node.role or node.name else everything

    @property
    def cell_labels(self) -> tuple[ClassCard, ...]:
        """The classes of the nuclei, and last of all Unknown."""
        return *self.cells, ClassCard(UNKNOWN)

    @property
    def has_own_cells(self) -> bool:
        """Whether the classes of the nuclei are a user's, which roles alone do not tell apart."""
        return self.given or tuple(each.role for each in self.cells) != _SHIPPED_CELL_ROLES

    def is_typed(self, node: q.Nuclei) -> bool:
        """Whether `node` names nuclei of some types, which an Unknown nucleus might belong to."""
        return bool(node.role or node.name or node.grade) and node.name != UNKNOWN

    def is_told_by_tissue(self, node: q.Nuclei) -> bool:
        """Whether these are the epithelial nuclei in some tissue, as tumour cells mostly are."""
        roles = EPITHELIAL_ROLES[0 if self.has_only_grades else 1 :]
        return node.role in roles and not _chosen(self.cells, node)

    def has(self, node: q.Tissue | q.Nuclei) -> bool:
        """Whether any class stands for `node`."""
        if isinstance(node, q.Tissue):
            return bool(self.tissue_classes(node))
        in_tissue = not self.is_told_by_map(node) or self.has(q.Tissue(node.role))
        return in_tissue and bool(
            self.cell_classes(node) or not (node.role or node.name or node.grade)
        )

    def role_of(self, node: q.Tissue | q.Nuclei) -> Role | None:
        """The role that `node` states, or else the one that all its classes have."""
        cards = self.tissue if isinstance(node, q.Tissue) else self.cells
        roles = {each.role for each in cards if node.name and each.name in _chosen(cards, node)}
        return roles.pop() if len(roles) == 1 else node.role

    @property
    def phrases(self) -> dict[Keys, Meaning]:
        """The meaning of each phrase."""
        return _phrases(self)

    def _class_phrases(self) -> Iterator[tuple[Keys, Meaning]]:
        """Each class's names, unless the wording already leads to just that class."""
        for card in (*self.tissue, ClassCard(UNKNOWN)):
            for keys, name in _names(card):
                usual = _usual_noun(keys)
                by_name = [
                    _chosen(self.tissue, q.Tissue(name=name, exactly=it)) for it in (False, True)
                ]
                same = isinstance(usual, q.Tissue) and self.tissue_classes(usual) in by_name
                if not (same or (usual and not self.taught and isinstance(usual, q.Nuclei))):
                    yield keys, Meaning(Part.NOUN, q.Tissue(name=name))
        for word, noun in product(_UNTYPED, ("cell", "nucleus")):
            yield phrase_keys(f"{word} {noun}"), Meaning(Part.NOUN, q.Nuclei(name=UNKNOWN))
        for card in self.cells:
            for stem, name in _names(card, subclasses=True):
                named = q.Nuclei(name=name)
                if stem[0] == card.grade:  # That is a word of its own.
                    continue
                if not self.given and stem in map(phrase_keys, _BROAD):
                    continue
                for keys in stem, (*stem, "cell"), (*stem, "nucleus"):
                    usual = _usual_noun(keys) or _usual_noun(stem)
                    role = None if getattr(usual, "inside", None) else getattr(usual, "role", None)
                    by_role = _chosen(self.cells, q.Nuclei(role)) if role else None
                    same = by_role == _chosen(self.cells, named)
                    tissue_word = keys == stem and isinstance(usual, q.Tissue)
                    if not (same or tissue_word):
                        yield keys, Meaning(Part.NOUN, named)


@cache
def wording() -> dict[str, dict[str, str]]:
    """The tables of `wording.toml`."""
    return tomllib.loads(Path(__file__).with_name("wording.toml").read_text(encoding="utf-8"))


def listed(phrases: str) -> list[str]:
    """The entries of a list in `wording.toml`."""
    return [" ".join(phrase.split()) for phrase in phrases.split(",")]


def phrase_keys(phrase: str) -> Keys:
    """The keys by which a phrase is looked up. Articles have none."""
    return tuple(key for key in keys_of(phrase) if key not in ARTICLES)


@cache
def _usual_phrases() -> dict[Keys, Meaning]:
    known = {
        tuple(key for key in keys if key not in ARTICLES) or keys: Meaning(
            Part.UNMEASURED, "", term
        )
        for keys, term in glossary().items()
        # "Infiltrating" is a link wherever it stands, and "luminal A" would lose its letter.
        if keys[0] != "infiltrating" and keys != ("luminal", "a")
    }
    entries = [
        (entry, Meaning(part, NOUNS[value] if part is Part.NOUN else value))
        for part in Part
        for value, phrases in wording().get(part, {}).items()
        for entry in listed(phrases)
    ]
    # A phrase that is listed by itself overrules the synonyms of a term.
    for entry, meaning in sorted(entries, key=lambda each: not each[0].startswith("@")):
        for phrase in terms()[entry[1:]].phrases if entry.startswith("@") else [entry]:
            keys = phrase_keys(phrase)
            known[keys] = meaning._replace(term=glossary().get(keys_of(phrase)))
    return known


@lru_cache(16)
def _phrases(vocabulary: Vocabulary) -> dict[Keys, Meaning]:
    grades = grade_phrases(vocabulary.marker) if vocabulary.grades else ()
    graded = {phrase_keys(phrase): Meaning(Part.GRADE, grade) for phrase, grade in grades}
    if vocabulary.marker:
        graded |= {phrase_keys(it): Meaning(Part.NOUN, noun) for it, noun in STAINED_NOUNS.items()}
    return _usual_phrases() | graded | dict(vocabulary._class_phrases())


def _usual_noun(keys: Keys) -> q.Zone | q.Nuclei | None:
    meaning = _usual_phrases().get(keys)
    return meaning.value if meaning and meaning.part is Part.NOUN else None


def _names(card: ClassCard, subclasses: bool = False) -> Iterator[tuple[Keys, str]]:
    """The keys of each name of a class, and the class that they name.

    "Tumor: Solid" is also "solid tumour", and a part of "Tumor", as it is in QuPath.
    """
    parent, _, child = (part.strip() for part in card.name.partition(":"))
    phrases = [card.name, f"{parent} {child}", f"{child} {parent}", *card.synonyms]
    term = glossary().get(keys_of(card.name))
    usual = _usual_noun(keys_of(card.name))
    if term and (not usual or getattr(usual, "inside", None)):
        # The other names of a term are not always each other's.
        phrases += (
            term.phrases if usual or keys_of(term.name) == keys_of(card.name) else [term.name]
        )
    names = dict.fromkeys(phrases, card.name) | {child * subclasses: child}
    # A word of the wording goes by role, so "Tumor: Necrosis" is no tumour.
    names |= {} if child and _usual_noun(phrase_keys(parent)) else {parent: parent}
    return ((keys, name) for phrase, name in names.items() if (keys := phrase_keys(phrase)))


def _chosen(cards: tuple[ClassCard, ...], node: q.Tissue | q.Nuclei) -> tuple[str, ...]:
    roles = EPITHELIAL_ROLES if node.role is Role.EPITHELIUM else (node.role,)
    parts = slice(0 if node.exactly else 1 if isinstance(node, q.Tissue) else None)
    return tuple(
        card.name
        for card in cards
        if (not node.role or card.role in roles)
        and node.name in ("", card.name, *map(str.strip, card.name.split(":")[parts]))
    )
