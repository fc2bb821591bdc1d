"""One vocabulary: the glossary, together with the class names of the models in use."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from pknet.knowledge.glossary import ClassSource, Entry, Named, Role, glossary
from pknet.knowledge.reading import CellType
from pknet.knowledge.spelling import is_mistyping, keys_of

_TISSUE_OF = {CellType.EPITHELIAL: "epithelium", CellType.STROMAL: "stroma"}
_TISSUE_OF |= {CellType.LYMPHOCYTE: "immune"}
_PLAIN_TERMS = (
    *("tumour cell", "epithelium", "benign", "benign epithelium", "stroma", "inflammatory cell"),
    *("necrosis", "fat"),
)
"""A class of such a name stands for a whole kind of tissue, and not for a special sort of it."""
_INERT = (Role.CELL, Role.GROUP, Role.PLACE, Role.QUALITY, Role.FEATURE, Role.NUMBER, Role.CONTEXT)


def cell_type_of(name: str) -> CellType | None:
    """The cell type that a term or an imported class name stands for, if it is one of the three.

    "CAFs" and "Tumor: Positive" have one. "Plasma cells" and "Non-tumour" have none.
    """
    terms = _terms(name)
    if any(term.role is Role.FOREIGN for term in terms):
        return None
    for term in reversed(terms):
        if term.role is Role.TYPE:
            return next(kind for kind in term.types if isinstance(kind, CellType))
    return next((term.class_type for term in terms if term.class_type), None)


def classes_named(term: str, tissue: Sequence[str]) -> frozenset[str]:
    """Those of a tissue model's classes, `tissue`, that a term stands for. There may be none.

    "Tumour" is all epithelium unless the model has a class for tumour.
    """
    known = vocabulary(tuple(tissue))
    entry = known.phrases.get(keys_of(term))
    if entry is None or entry.role is not Role.TYPE:
        return frozenset()
    named = frozenset(k.name for k in entry.types if isinstance(k, Named))
    return named or known.tissue_of(kind for kind in entry.types if isinstance(kind, CellType))


class Vocabulary:
    """Every phrase that is known when a tissue model, or a user's nuclei, have these classes."""

    def __init__(self, tissue: tuple[str, ...], nuclei: tuple[str, ...]) -> None:
        self.tissue = tissue
        self._by_kind: dict[str, frozenset[str]] = {}
        for name in tissue:
            kind = _kind_of_tissue(name)
            self._by_kind[kind] = self.classes(kind) | {name}
        for kind, names in self._by_kind.items():
            # Beside a class "Tumor", one called "DCIS" is something else.
            self._by_kind[kind] = frozenset(filter(_has_plain_name, names)) or names
        self.knows_tumour = bool(self.classes("tumour"))
        """Whether a class is tumour, and not all epithelium."""
        if self.knows_tumour and (self.classes("benign") or self.classes("epithelium")):
            self._by_kind["benign"] = self.classes("benign") or self.classes("epithelium")
            self._by_kind["epithelium"] = self.classes("benign") | self.classes("tumour")
        elif not self.knows_tumour:
            self._by_kind["tumour"] = self.classes("epithelium")
        self.phrases = ChainMap(dict(self._changed_terms()) if tissue else {}, glossary().phrases)
        self.class_words: dict[tuple[str, ...], str] = {}
        """The name of each class by its keys."""
        self._add_classes(ClassSource.TISSUE, tissue)
        self._add_classes(ClassSource.NUCLEI, nuclei)
        self.longest = max(map(len, self.phrases))

    def classes(self, kind: str) -> frozenset[str]:
        """Of "tumour", "benign", "epithelium", "stroma", "immune", "necrosis" or "fat"."""
        return self._by_kind.get(kind, frozenset())

    def tissue_of(self, types: Iterable[CellType]) -> frozenset[str]:
        """The classes of the tissue that cells of these types make up."""
        return frozenset().union(*(self.classes(_TISSUE_OF[kind]) for kind in types))

    def suggest(self, key: str) -> str | None:
        """The known word, or word of a class's name, of which `key` is probably a mistyping."""
        for keys, name in self.class_words.items():
            if key not in keys and any(is_mistyping(key, known, technical=True) for known in keys):
                return name
        return glossary().suggest(key)

    def _changed_terms(self) -> Iterator[tuple[tuple[str, ...], Entry]]:
        """The glossary's phrases that mean more, or something else, with this tissue model."""
        for phrases in (glossary().phrases, glossary().map_phrases):
            for keys, entry in phrases.items():
                if (entry.tissue or entry.notes) and (changed := self._with_tissue(entry)):
                    yield keys, changed

    def _with_tissue(self, entry: Entry) -> Entry | None:
        if entry.tissue:
            if not (names := self.classes(entry.tissue)):
                return None
            own = entry.role is Role.FOREIGN
            return _as_class(entry, ClassSource.TISSUE, names) if own else entry
        if not self.knows_tumour:
            return None
        if "benign" in entry.notes and (names := self.classes("benign")):
            value = "weak" if entry.role is Role.QUALITY else ""
            types = _kinds(ClassSource.TISSUE, names) | {CellType.EPITHELIAL}
            return entry._replace(role=Role.TYPE, value=value, types=types, needs="")
        if "tumour" in entry.notes and CellType.EPITHELIAL in entry.types:
            return entry._replace(
                types=entry.types | _kinds(ClassSource.TISSUE, self.classes("tumour"))
            )
        return None

    def _add_classes(self, layer: ClassSource, names: tuple[str, ...]) -> None:
        """Make each name a word. "Tumor: Solid" is a "Tumor" too, as it is in QuPath."""
        meanings: dict[tuple[str, ...], set[str]] = {}
        for name in names:
            self.class_words[keys_of(name)] = name
            for wording in (name, name.replace(":", " "), name.partition(":")[0]):
                meanings.setdefault(keys_of(wording), set()).add(name)
            parent, _, child = name.partition(":")
            meanings.setdefault(keys_of(f"{child} {parent}"), set()).add(name)
        for keys, meant in meanings.items():
            known = glossary().phrases.get(keys)
            if not keys or (known and self._is_plain(known, layer, meant)):
                continue
            entry = _as_class(known or Entry(min(meant), Role.TYPE), layer, meant)
            self.phrases[keys] = entry
            if known and known.looks:
                # A glossary term's other names are its synonyms, but not always each other's.
                whole = keys == keys_of(known.term) or known.role is Role.TYPE
                for other, term in glossary().phrases.items():
                    same = term is known and (whole or other == keys_of(known.term))
                    if same and other not in meanings and known.term not in _PLAIN_TERMS:
                        self.phrases[other] = entry._replace(notes=("class",))

    def _is_plain(self, known: Entry, layer: ClassSource, meant: set[str]) -> bool:
        """Whether the glossary's own meaning of a class's name already leads to that class."""
        if layer is ClassSource.NUCLEI:
            return known.role is Role.TYPE and known.term in (*_PLAIN_TERMS, "lymphocyte")
        if known.term == "benign":
            return self.knows_tumour and meant == self.classes("benign")
        return known.term in _PLAIN_TERMS and meant == self.classes(_kind_of_tissue(min(meant)))


@lru_cache(16)
def vocabulary(tissue: tuple[str, ...] = (), nuclei: tuple[str, ...] = ()) -> Vocabulary:
    """The vocabulary for these class names of tissue, and of a user's nuclei."""
    return Vocabulary(tissue, nuclei)


def _kinds(layer: ClassSource, names: Iterable[str]) -> frozenset[Named]:
    return frozenset(Named(layer, name) for name in names)


def _as_class(entry: Entry, layer: ClassSource, names: Iterable[str]) -> Entry:
    notes = entry.notes if entry.tissue else ()
    return Entry(entry.term, Role.TYPE, types=_kinds(layer, names), notes=notes, looks=entry.looks)


def _terms(name: str) -> list[Entry]:
    """The glossary's terms in a class name, before any colon. None if it is more than a name."""
    keys, terms = keys_of(name.partition(":")[0]), []
    while keys:
        stop = next((n for n in range(len(keys), 0, -1) if keys[:n] in glossary().phrases), 0)
        if stop:
            terms.append(glossary().phrases[keys[:stop]])
        elif keys[0].startswith(("non", "peri", "para")):
            return []
        keys = keys[stop or 1 :]
    plain = (Role.TYPE, Role.FOREIGN, Role.SITE, Role.FILLER, *_INERT)
    return terms if all(term.role in plain for term in terms) else []


def _has_plain_name(name: str) -> bool:
    terms = _terms(name)
    return len(terms) == 1 and terms[0].term in _PLAIN_TERMS


def _kind_of_tissue(name: str) -> str:
    """Which kind of `Vocabulary.classes` a class is of, or "" if none."""
    terms = _terms(name)
    if foreign := [term for term in terms if term.role is Role.FOREIGN]:
        return foreign[-1].tissue if len(foreign) == 1 else ""
    typed = [term for term in terms if term.role is Role.TYPE]
    benign = any("benign" in term.notes for term in terms)
    if any(term.relation for term in typed):
        return ""
    if not typed:
        return "benign" if keys_of(name) in (("benign",), ("normal", "mucosa")) else ""
    if CellType.EPITHELIAL not in typed[-1].types:
        return "stroma" if CellType.STROMAL in typed[-1].types else "immune"
    if benign or any("tumour" in term.notes for term in typed):
        return "benign" if benign else "tumour"
    return "epithelium" if typed[-1].term == "epithelium" else ""
