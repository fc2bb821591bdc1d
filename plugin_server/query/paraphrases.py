"""Puts a text into the plainer words that the reader knows, by the rules of `paraphrases.toml`."""

import math
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from plugin_server.query.definitions import HPF_MM2

_MOST_NEIGHBOURS = 100
# Bare "cells" are left out, since "groups with over 5 cells per mm²" counts groups.
_DENSITY = re.compile(
    r"(?i)\b(?:with|having|containing) "
    r"(?:(?P<over>more than|over|>)|(?P<least>at least|>=|≥)|fewer than|less than|under|<) ?"
    r"(?P<number>[1-9]\d{0,2}(?:,?\d{3})?) (?!cells)"
    r"(?P<cells>(?:[a-z]+ )?[a-z]*(?:cells|cytes|blasts|tils|nuclei)) ?(?:per |/ ?)"
    r"(?:(?P<hpf>HPF|high.power field)|mm\^?[2²]|square mm)(?!\w)"
)


def paraphrased(text: str, *tables: str) -> str:
    """`text` without its preamble, and after the rules of these tables."""
    text = re.sub(_rules()["preamble"], "", text, flags=re.IGNORECASE)
    for table in tables:
        for pattern, plainer in _rules()[table].items():
            text = re.sub(pattern, plainer, text.strip(), flags=re.IGNORECASE)
    return _DENSITY.sub(_as_distance, text)


@cache
def _rules() -> dict[str, Any]:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return tomllib.loads(text)


def _as_distance(found: re.Match[str]) -> str:
    """A place has a density if the round field about it holds that many cells.

    The field shrinks where it would hold more cells than a distance can count.
    """
    count = int(found["number"].replace(",", "")) + bool(found["over"])
    nth = min(count, _MOST_NEIGHBOURS)
    mm2 = (HPF_MM2 if found["hpf"] else 1) * nth / count
    reach = "within {} µm of" if found["over"] or found["least"] else "more than {} µm from"
    return f"{reach.format(round(1000 * math.sqrt(mm2 / math.pi)))} at least {nth} {found['cells']}"
