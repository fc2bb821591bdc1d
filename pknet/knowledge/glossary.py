"""The glossary: terms of pathology, each with a sentence on how it looks. See terms/README.md."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from pknet.knowledge.spelling import Keys, Token, keys_of, tokenize

_Meaning = TypeVar("_Meaning")
_LONGEST_PHRASE = 7


class Term(NamedTuple):
    """One entry of the glossary."""

    name: str
    kind: str
    """Its table, such as "cell" or "diagnosis"."""
    looks: str
    phrases: tuple[str, ...]
    """Its name and its synonyms."""


@dataclass(frozen=True)
class Knowledge:
    """A term as it was typed, and one sentence on how it looks on a slide."""

    term: str
    looks: str
    source: str = "glossary"
    """"glossary", or the name of the language model that wrote `looks`."""

    def __str__(self) -> str:
        return f"{self.term} - {self.looks}"


@cache
def terms() -> dict[str, Term]:
    """Every term, by its name."""
    return {
        name: Term(name, kind, entry["looks"], (name, *filter(None, map(str.strip, synonyms))))
        for path in sorted(Path(__file__).with_name("terms").glob("*.toml"))
        for kind, table in tomllib.loads(path.read_text(encoding="utf-8")).items()
        for name, entry in table.items()
        for synonyms in [entry.get("also", "").split(",")]
    }


@cache
def glossary() -> dict[Keys, Term]:
    """Every term, by the keys of each of its phrases."""
    return {keys_of(phrase): term for term in terms().values() for phrase in term.phrases}


def longest_phrases(
    tokens: Sequence[Token], known: Mapping[Keys, _Meaning]
) -> Iterator[tuple[Sequence[Token], _Meaning | None]]:
    """Covers `tokens` with the longest `known` phrases from the left. Any other stands alone."""
    keys, at = tuple(token.key for token in tokens), 0
    while at < len(keys):
        stops = range(min(len(keys), at + _LONGEST_PHRASE), at, -1)
        stop = next((stop for stop in stops if keys[at:stop] in known), at + 1)
        yield tokens[at:stop], known.get(keys[at:stop])
        at = stop


def typed(text: str, tokens: Sequence[Token]) -> str:
    """The stretch of `text` that its `tokens` span, with single spaces."""
    return " ".join(text[tokens[0].start : tokens[-1].end].split())


def look_up(text: str) -> tuple[Knowledge, ...]:
    """What the glossary knows of each term in `text`, in order."""
    found: dict[str, Knowledge] = {}
    for tokens, term in longest_phrases(tokenize(text), glossary()):
        if term:
            found.setdefault(term.name, Knowledge(typed(text, tokens), term.looks))
    return tuple(found.values())
