"""Walking the GeoJSON that users bring."""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pathrag.transcript import printable
from plugin_server.api.features import Feature

_STRUCTURE = re.compile(r"""\s*[\[{]\s*['"{]""")


def features_in(node: Any, missing: bool = False) -> Iterator[tuple[Feature, bool]]:
    """The features of parsed GeoJSON in any shape that QuPath reads, each before its children.

    With each comes whether it is, or belongs to, a missing TMA core. A bare geometry comes as a
    feature without properties. Malformed input raises `ValueError`, `KeyError` or `AttributeError`.
    """
    if isinstance(node, list):
        for item in node:
            yield from features_in(item, missing)
    elif not isinstance(node, dict) or "type" not in node:
        raise ValueError("an object has no type")
    elif node["type"] == "FeatureCollection":
        yield from features_in(node["features"], missing)
    elif node["type"] == "Feature":
        missing |= str(property_of(node, "isMissing")).lower() in ("true", "1", "1.0")
        yield node, missing
        yield from features_in(property_of(node, "childObjects") or [], missing)
    elif "coordinates" in node or "geometries" in node:
        yield {"geometry": node}, missing
    else:
        raise ValueError(f"an object has the type {node['type']!r}")


def property_of(feature: Feature, name: str) -> Any:
    """A table library, such as geopandas, writes a structure as text and an empty cell as NaN."""
    value = (feature.get("properties") or {}).get(name)
    if not isinstance(value, str) or not _STRUCTURE.match(value):
        return None if isinstance(value, float) and math.isnan(value) else value
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(value)
    raise ValueError(f"the field {name} holds a structure as text that cannot be read")


def object_type(feature: Feature) -> str:
    """QuPath 0.2 gave the type as an id such as "PathCellObject", and 0.3 as `object_type`."""
    properties = feature.get("properties") or {}
    oldest = str(feature.get("id")).removeprefix("Path").removesuffix("Object")
    return str(properties.get("objectType") or properties.get("object_type") or oldest).lower()


def class_name(feature: Feature) -> str:
    """The feature's class on one line, which may be a number. Empty if it has none."""
    named = property_of(feature, "classification")
    if isinstance(named, dict):
        named = named.get("names") if named.get("name") in (None, "") else named["name"]
    names = named if isinstance(named, list) else [] if named is None else [named]
    words = (f"{name:g}" if isinstance(name, float) else str(name) for name in names)
    return printable(" ".join(": ".join(words).split()))
