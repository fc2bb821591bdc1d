"""The vocabulary that `find` knows, as the cells and places of a question.

A search may take a word loosely, since it shows what it found. A number cannot, so only words that
mean a whole class count as that class: "adipose" does, "muscle" and "comedo necrosis" do not.
"""

import re
from functools import partial

from pathrag.parts import Cells, Lexicon, Place, Site
from pathrag.slots import EPITHELIAL, IMMUNE_CELLS, LYMPHOCYTES, STROMAL, TILS, TUMOUR_CELLS
from pknet.knowledge import CellType
from pknet.knowledge.glossary import Entry, Role, glossary
from pknet.knowledge.spelling import keys_of
from pknet.knowledge.vocabulary import Vocabulary, vocabulary

_CELLS = {
    "lymphocyte": LYMPHOCYTES,
    "epithelium": EPITHELIAL,
    "stroma": STROMAL,
    "tumour cell": TUMOUR_CELLS,
    "carcinoma": TUMOUR_CELLS,
    "tumour-infiltrating lymphocyte": TILS,
}
_TISSUES = {
    "tumour cell": "tumour",
    "carcinoma": "tumour",
    "epithelium": "epithelium",
    "benign": "benign",
    "benign epithelium": "benign",
    "stroma": "stroma",
    "necrosis": "necrosis",
    "fat": "fat",
    "lymphoid tissue": "immune",
}
"""Glossary terms that mean a whole kind of tissue class."""
_NAMES_CELLS = re.compile(r"(?:cell|cyte|blast)s?$|nucle(?:i|us)$")
_LONGEST_ABBREVIATION = 5


def lexicon_for(tissue_classes: tuple[str, ...]) -> Lexicon:
    """The words for cells, and for the tissues of a model with these classes."""
    return partial(_meaning, vocabulary(tissue_classes))


def _meaning(known: Vocabulary, phrase: str) -> Cells | Place | None:
    keys = keys_of(phrase)
    entry = glossary().phrases.get(keys)
    kind = _TISSUES.get(entry.term, "") if entry and not _NAMES_CELLS.search(phrase) else ""
    kind = "immune" if phrase == "immune infiltrate" else kind
    own = known.class_words.get(keys)
    if own and not (kind and own in known.classes(kind) and keys == keys_of(kind)):
        return _of_class(known, own, kind)
    if classes := tuple(name for name in known.tissue if name in known.classes(kind) and kind):
        if kind == "tumour":
            return Place(Site.TUMOUR)
        return Place(Site.STROMA if kind == "stroma" else Site.CLASSES, classes)
    return _cells(entry, phrase) if entry else None


def _of_class(known: Vocabulary, name: str, kind: str) -> Place:
    """A class by its own name, with those derived from it, such as "Tumor: Solid"."""
    classes = tuple(each for each in known.tissue if name in (each, each.partition(":")[0]))
    if kind == "tumour" and known.knows_tumour and set(classes) == known.classes("tumour"):
        return Place(Site.TUMOUR)
    return Place(Site.CLASSES, classes)


def _cells(entry: Entry, phrase: str) -> Cells | None:
    is_short = len(phrase) <= _LONGEST_ABBREVIATION and entry.term != "tumour cell"
    if not _NAMES_CELLS.search(entry.term if is_short else phrase):
        return None
    types = [kind for kind in entry.types if isinstance(kind, CellType)]
    if entry.role is not Role.TYPE or len(types) != 1 or entry.features or entry.relation:
        return None
    if "immune" in entry.notes or re.search("immune|leuko|inflamm|mononuclear", phrase):
        return IMMUNE_CELLS
    if entry.term in _CELLS:
        return _CELLS[entry.term]
    nearest = types[0].value
    limit = (
        f"This kind of cell is not measured apart from other {nearest.lower()} cells. "
        f"What follows is for all {nearest.lower()} nuclei."
    )
    return Cells((entry.term.casefold(), phrase), nearest, limit)
