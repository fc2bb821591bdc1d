"""Loads the glossary and the wording tables in `data/`. See `data/README.md` for their format."""

import tomllib
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pknet.knowledge.reading import CellType, Zone
from pknet.knowledge.spelling import fold, is_mistyping, stems

DATA = Path(__file__).with_name("data")


class Role(Enum):
    """What a word or phrase does in an expression."""

    # Nouns
    TYPE = auto()  # lymphocytes, stroma
    CELL = auto()  # cells, nuclei
    GROUP = auto()  # cluster, cord
    PLACE = auto()  # region, tissue
    ASPECT = auto()  # pattern, appearance
    SITE = auto()  # lung: not measurable, but only says where
    FOREIGN = auto()  # necrosis: not measurable, and changes what is asked for
    # Modifiers
    FEATURE = auto()  # dense, hyperchromatic
    CONTEXT = auto()  # peritumoral, inflamed
    AMOUNT = auto()  # high, mild
    QUALITY = auto()  # irregular: not measurable, and leaves the subject what it is
    NUMBER = auto()
    UNIT = auto()
    MEASURE = auto()  # fewer than 15 cells
    POSITION = auto()
    SUFFIX = auto()  # -rich, -free
    NOT = auto()
    # Joints
    LINK = auto()
    OF = auto()
    AND = auto()
    OR = auto()
    COMMA = auto()
    TAIL = auto()  # suggests
    # The rest
    FILLER = auto()
    UNKNOWN = auto()


_TERMS = (Role.TYPE, Role.FOREIGN, Role.FEATURE, Role.CONTEXT)
_MINOR = (None, Role.FILLER, Role.QUALITY, Role.NUMBER, Role.UNIT, Role.TAIL, Role.ASPECT)


class ClassSource(Enum):
    """Whose class a name is: a tissue model's, or that of a user's own nuclei."""

    TISSUE = auto()
    NUCLEI = auto()


class Named(NamedTuple):
    """A class that a model or a user named."""

    layer: ClassSource
    name: str


Kinds = frozenset[CellType | Named | Zone]
"""What a noun stands for. A cell type beside a tissue class means those cells in that tissue."""


class Entry(NamedTuple):
    """The meaning of a word or phrase. Only glossary terms have `looks`."""

    term: str
    role: Role
    value: str = ""
    """The kind of link, suffix, position or amount."""
    types: Kinds = frozenset()
    features: tuple[str, ...] = ()
    relation: tuple[str, ...] = ()
    """A link and a term, as in ("near", "tumour")."""
    notes: tuple[str, ...] = ()
    needs: str = ""
    instead: str = ""
    looks: str = ""
    tissue: str = ""
    """The kind of tissue class that makes it measurable."""
    class_type: CellType | None = None
    """The cell type that it stands for as the name of a class of nuclei, as "Spindle" does."""


class Glossary:
    """Every known phrase, by the folded keys of its words."""

    def __init__(self) -> None:
        self.phrases: dict[tuple[str, ...], Entry] = {}
        self.map_phrases: dict[tuple[str, ...], Entry] = {}
        """Those that take the place of `phrases` when there is a tissue map."""
        self.terms: list[Entry] = []
        self.clashes: list[str] = []
        self._written: list[str] = []
        wording = _load(DATA / "wording.toml")
        self.notes: dict[str, str] = wording.pop("notes")
        self.needs: dict[str, str] = wording.pop("needs")
        for role, table in wording.items():
            for value, phrases in table.items():
                self._add(Entry(value, Role[role.upper()], value), phrases)
        for path in sorted((DATA / "glossary").glob("*.toml")):
            for role, table in _load(path).items():
                for term, fields in table.items():
                    self.terms.append(_entry(term, Role[role.upper()], fields))
                    self._add(self.terms[-1], f"{term}, {fields.get('also', '')}")
        for role, table in _load(DATA / "tissue_map.toml").items():
            for term, fields in table.items():
                entry = _entry(term, Role[role.upper()], fields)
                self._add(entry, f"{term}, {fields['also']}", self.map_phrases)

    def _add(
        self, entry: Entry, phrases: str, table: dict[tuple[str, ...], Entry] | None = None
    ) -> None:
        table = self.phrases if table is None else table
        self._written.append(phrases)
        for phrase in phrases.replace("-", " ").split(","):
            key = tuple(map(fold, phrase.split()))
            if key and table.setdefault(key, entry) is not entry:
                self.clashes.append(phrase.strip())

    def suggest(self, key: str) -> str | None:
        """The known word of which an unknown word is probably a mistyping."""
        if not (4 <= len(key) <= 30 and key.isalpha()):
            return None
        if key in self._words or any(stem in self._words for stem in stems(key)):
            return None
        for known, (word, role) in self._words.items():
            # A mistyped "necrosis" may have lost an "s" that was taken for a plural.
            typed = f"{key}s" if known.endswith(("is", "us")) and key[-1] != "s" else key
            technical = role in _TERMS
            if role not in _MINOR and any(
                is_mistyping(form, known, technical=technical) for form in {key, typed}
            ):
                return word
        return None

    @cached_property
    def _words(self) -> dict[str, tuple[str, Role | None]]:
        """Each word of any phrase by its key, with its role when alone. Cell types come first."""
        words: dict[str, tuple[str, Role | None]] = {}
        for word in " ".join(self._written).replace(",", " ").replace("-", " ").split():
            entry = self.phrases.get((fold(word),))
            if len(word) >= 4:
                words.setdefault(fold(word), (word, entry.role if entry else None))
        return dict(sorted(words.items(), key=lambda item: item[1][1] is not Role.TYPE))


def _load(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _entry(term: str, role: Role, fields: dict[str, str]) -> Entry:
    types = [*map(CellType, fields.get("cells", "").split())]
    return Entry(
        term,
        role,
        value=fields.get("kind", ""),
        types=frozenset([Zone(fields["zone"])] if "zone" in fields else types),
        features=tuple(fields.get("features", "").split()),
        relation=tuple(fields.get("relation", "").split()),
        notes=tuple(fields.get("notes", "").split()),
        needs=fields.get("needs", ""),
        instead=fields.get("instead", ""),
        looks=fields["looks"],
        tissue=fields.get("tissue", ""),
        class_type=CellType(fields["class"]) if "class" in fields else None,
    )


@cache
def glossary() -> Glossary:
    return Glossary()
