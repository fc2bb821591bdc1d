"""The subjects of `labels/subjects.toml`: what the many names in the labels come to."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache

from pknet.knowledge.glossary import terms
from recipes.pknet.structures import LABELS
from recipes.tissue.kinds import KINDS, label_of


@dataclass(frozen=True)
class Subject:
    """One kind of thing to find. `labels/README.md` explains the fields."""

    name: str
    kinds: str
    names: str = ""
    terms: str = ""
    of: str = ""
    typical: str = "none"
    marked: str = "none"
    plain: bool = False
    common: bool = False
    holds: bool = False
    mixed: bool = False
    fills: bool = False

    @property
    def label(self) -> int:
        """The kinds of tissue that it can be made of."""
        return label_of("|".join(KINDS) if self.kinds == "any" else self.kinds)

    @property
    def glossary_terms(self) -> list[str]:
        """The names of its entries in the glossary."""
        return [terms()[name].name for name in filter(None, self.terms.split(", "))]

    @property
    def lineage(self) -> list[str]:
        """Its name, and those of the wider subjects that it belongs to."""
        return [self.name, *(subjects()[self.of].lineage if self.of else [])]


@cache
def subjects() -> dict[str, Subject]:
    """Every subject, by its name."""
    table = tomllib.loads((LABELS / "subjects.toml").read_text("utf-8"))
    return {name: Subject(name, **fields) for name, fields in table.items()}


def subject_of(name: str, label: int = 0) -> Subject | None:
    """The narrowest subject for a structure's name, and for its kinds of tissue if known."""
    possible = [each for each in subjects().values() if not label or each.label & label]
    named = [each for each in possible if each.names and re.search(each.names, name, re.I)]
    plain = [each for each in possible if label and each.plain and not label & ~each.label]
    return max(named or plain, key=lambda each: len(each.lineage), default=None)
