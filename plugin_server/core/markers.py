"""The markers of immunostains, by their names."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Marker:
    """A row of `markers.toml`, or just a name."""

    name: str
    location: str = ""
    """"nucleus" or "cytoplasm", if it is known."""
    also: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()
    """Words for the cells that it marks."""
    index: tuple[str, ...] = ()
    """Words that stand for it before "index"."""
    why: str = ""
    """Why it is not scored."""


@cache
def known_markers() -> tuple[Marker, ...]:
    """With those that are refused."""
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return tuple(
        Marker(
            name,
            "" if "why" in row else location,
            tuple(row.get("also", ())),
            tuple(row.get("cells", ())),
            tuple(row.get("index", ())),
            row.get("why", ""),
        )
        for location, rows in tomllib.loads(text).items()
        for name, row in rows.items()
    )


def marker_named(name: str) -> Marker:
    """The known marker that has this among its names, or else a new one."""
    return _markers_by_key().get(_key(name)) or Marker(" ".join(name.split()))


@cache
def _markers_by_key() -> dict[str, Marker]:
    """Of two markers with the same name, the first has it."""
    return {_key(name): it for it in reversed(known_markers()) for name in (it.name, *it.also)}


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
