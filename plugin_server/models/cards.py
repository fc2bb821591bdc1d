"""Model cards: what a model reads, and what its classes mean."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from plugin_server.core.classes import UNKNOWN, ClassCard, Colour, Role, class_named
from plugin_server.core.validation import explain_invalid

__all__ = [
    "HDAB",
    "HE",
    "UNKNOWN",
    "Card",
    "ClassCard",
    "Role",
    "card_of",
    "shipped_facts",
    "shipped_names",
]

HE, HDAB = "H&E", "H-DAB"


@dataclass(frozen=True)
class Card:
    """The facts of one model."""

    name: str
    version: str
    """Changes whenever the model's results would."""
    classes: tuple[ClassCard, ...]
    """In the order of their labels, without `UNKNOWN` and glass."""
    pixel_size_um: float | None = None
    """Of the images that it reads."""
    context_um: float = 0
    """How far from a point the pixels that decide its class may lie."""
    stains: tuple[str, ...] = (HE,)
    precision: str = ""
    licence: str = ""
    citation: str = ""
    """The paper that its users should cite, starting with its first author's surname."""
    organ: str = ""
    """The one that it was made for. Empty for any."""
    limits: tuple[str, ...] = ()
    """Sentences that hold for every result of the model."""
    caveats: tuple[str, ...] = ()
    """The limits without which a result would mislead, so that each result repeats them."""
    replaces: tuple[str, ...] = ()
    """The versions of retired models. What was taught on their output now reads this one's."""
    taught: bool = False
    """A user's model may name only some tissue, so much Unknown casts no doubt on its classes."""
    least_probability: float = 0
    """A nucleus or tissue whose likeliest class is less probable than this is `UNKNOWN`."""
    marker: str = ""
    """What the request says that the slide is stained for."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its classes."""
        return tuple(each.name for each in self.classes)

    @property
    def colours(self) -> dict[str, Colour]:
        """By name, for the classes that have one."""
        return {each.name: each.colour for each in self.classes if each.colour}

    @property
    def unlearned(self) -> tuple[str, ...]:
        """The names of the classes of nuclei that get no count."""
        return tuple(each.name for each in self.classes if each.unlearned)

    def with_role(self, *roles: Role) -> tuple[str, ...]:
        """The names of the classes that have any of these roles."""
        return tuple(each.name for each in self.classes if each.role in roles)


_CARD = TypeAdapter(Card)


def card_of(
    name: str, version: str, classes: Iterable[str], facts: Mapping[str, Any] | None = None
) -> Card:
    """The card of a model with these class names. Bad `facts` raise a `ValueError`.

    `facts` has fields of `Card`. Its "classes" maps a class's name to fields of `ClassCard`, and
    what is not stated there follows from the name.
    """
    stated, classes = dict((facts or {}).get("classes", {})), list(classes)
    if strays := stated.keys() - classes:
        raise ValueError(f'the model has no class "{min(strays)}"')
    cards = [vars(class_named(each)) | stated.get(each, {}) | {"name": each} for each in classes]
    try:
        card = _CARD.validate_python(
            {**(facts or {}), "name": name, "version": version, "classes": cards}
        )
    except ValidationError as error:
        raise ValueError(explain_invalid(error)) from None
    if not all(0 <= level <= 255 for colour in card.colours.values() for level in colour):
        raise ValueError("a colour is not from 0 to 255")
    return card


def shipped_facts(kind: str, name: str = "") -> Mapping[str, Any]:
    """What `cards.toml` says of all models of a kind, and of the one called `name`."""
    table = dict(_shipped()[kind])
    named = table.pop("models")
    return {**table, **named.get(name, {})}


def shipped_names(kind: str) -> tuple[str, ...]:
    """The models of that kind that `cards.toml` names."""
    return tuple(_shipped()[kind]["models"])


@cache
def _shipped() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
