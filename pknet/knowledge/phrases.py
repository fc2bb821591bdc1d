"""Cuts a text into terms of the glossary, everyday phrases, and the words left over."""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pknet.knowledge.glossary import Term, glossary, longest_phrases, terms, typed
from pknet.knowledge.spelling import Keys, keys_of, tokenize

FILLER, VAGUE, GRAMMAR = "filler", "vague", "grammar"
_MARKS = frozenset(",.;:?!()")


class Phrase(NamedTuple):
    """One phrase or word, and its place in the text."""

    typed: str
    start: int
    end: int
    keys: Keys
    term: Term | None
    use: str
    """Its entry among the everyday phrases of `phrases.toml`, if it has one."""


@cache
def table(name: str) -> dict[str, list[str]]:
    """The phrases of each entry in one table of `phrases.toml`."""
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {
        entry: [phrase for each in listed.split(",") for phrase in _spelled_out(each.strip())]
        for entry, listed in tables[name].items()
    }


@cache
def entries(name: str) -> dict[Keys, str]:
    """The entry of each phrase in one table, by the phrase's keys."""
    return {keys_of(each): entry for entry, phrases in table(name).items() for each in phrases}


def phrases_of(text: str, others: Iterable[Keys] = ()) -> list[Phrase]:
    """The longest known phrases of `text`, without its filler. `others` are known phrases too."""
    everyday, found = entries("everyday"), []
    for tokens, _ in longest_phrases(
        tokenize(text), dict.fromkeys([*glossary(), *everyday, *others])
    ):
        keys = tuple(token.key for token in tokens)
        term, use = glossary().get(keys), everyday.get(keys, "")
        if use != FILLER and keys[0] not in _MARKS:
            span = tokens[0].start, tokens[-1].end
            found.append(Phrase(typed(text, tokens), *span, keys, term, use))
    return found


def _spelled_out(entry: str) -> Iterable[str]:
    if entry.startswith("#"):
        return (it for term in terms().values() if term.kind == entry[1:] for it in term.phrases)
    return terms()[entry[1:]].phrases if entry.startswith("@") else [entry]
