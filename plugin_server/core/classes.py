"""Classes of tissue and of nuclei: what each means, and which names are clear enough to say so."""

import re
import tomllib
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from pathlib import Path
from typing import Any

from plugin_server.core.markers import marker_named

UNKNOWN = "Unknown"
"""The class of whatever a model is unsure of."""
DEBRIS = "Debris"
"""The class under which a nucleus that is flagged as debris is shown."""
Colour = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""
_INTENSITY = re.compile(r":\s*(positive|negative|[123]\+)\s*$", re.IGNORECASE)
"""The part that QuPath adds to a class when it grades a marker."""
_GRADED = re.compile(r"(?i)(?:(?P<marker>.+)[ _-])?(?P<grade>positive|negative|[123]\+)")


class Role(StrEnum):
    """What a class means. Definitions rest on roles, and never on names."""

    TUMOUR = auto()
    BENIGN = auto()
    IN_SITU = auto()
    EPITHELIUM = auto()
    """Epithelium of no stated growth."""
    STROMA = auto()
    MUSCLE = auto()
    IMMUNE = auto()
    NECROSIS = auto()
    FAT = auto()
    BLOOD = auto()
    MUCUS = auto()
    KERATIN = auto()
    NEURAL = auto()
    BONE = auto()
    IGNORE = auto()
    """Drawn on a map, but not tissue."""


@dataclass(frozen=True)
class ClassCard:
    """One class of a model."""

    name: str
    role: Role | None = None
    colour: Colour | None = None
    synonyms: tuple[str, ...] = ()
    coarse: bool = False
    """It is drawn as whole patches, and so takes in other tissue."""
    grade: str = ""
    """Of a marker, in lower case: "negative", "positive", "1+", "2+" or "3+"."""
    miscounted_in: tuple[Role, ...] = ()
    """The tissues within which these nuclei are too often mistaken to be given a figure."""
    unlearned: bool = False
    """Teaching failed to find its own examples of these nuclei, so they get no figure anywhere."""
    often_missed: bool = False
    """The map misses so much of this tissue that its area is only the least that there is."""


def class_named(name: str) -> ClassCard:
    """The card of a class that is known only by its name. An unclear name has no role."""
    standard, grade = _table()["standard"].get(name, {}), _grade_in(name)
    coloured = standard or _table()["standard"].get(grade.capitalize())
    colour = tuple(coloured["colour"]) if coloured else None
    parent, _, child = _INTENSITY.sub("", name).partition(":")
    is_a_sort = _key(child) in map(_key, _table()["sorts"])
    role = _roles().get(_key(parent if is_a_sort else f"{parent} {child}"))
    return ClassCard(name, role, colour, tuple(standard.get("synonyms", ())), grade=grade)


def _grade_in(name: str) -> str:
    """As in "Positive", "Tumor: 2+" or "Ki67 negative"."""
    found = _GRADED.fullmatch(name.rpartition(":")[2].strip())
    is_graded = found and (not found["marker"] or marker_named(found["marker"]).location)
    return found["grade"].casefold() if found and is_graded else ""


def cell_type_of(role: Role | None) -> Role | None:
    """The role of the shipped class of nuclei that takes in this one: tumour is epithelium."""
    return Role.EPITHELIUM if role in (Role.TUMOUR, Role.BENIGN, Role.IN_SITU) else role


def is_cell_synonym(name: str, shipped: str) -> bool:
    """Whether a user's class of cells means the same as the shipped class of that name."""
    return _key(name) in map(_key, [shipped, *_table()["cell_synonyms"].get(shipped, [])])


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def _roles() -> dict[str, Role]:
    return {_key(name): Role(role) for role, names in _table()["roles"].items() for name in names}


def _key(name: str) -> str:
    """The name without case, punctuation, plurals or a last word such as "cells"."""
    words = re.split(r"[\s_:-]+", name.casefold().replace("tumour", "tumor").strip())
    words = [word.removesuffix("s") for word in words]
    if words[1:] and words[-1] in ("cell", "nuclei", "tissue", "area", "region"):
        words.pop()
    return " ".join(words)
