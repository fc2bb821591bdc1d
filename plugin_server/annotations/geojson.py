"""Walking the GeoJSON that users bring."""

from collections.abc import Iterator
from typing import Any


def features_in(node: Any, *, nested: bool) -> Iterator[dict[str, Any]]:
    """The features of parsed GeoJSON, in any shape that QuPath reads.

    A bare geometry comes as a feature without properties. With `nested`, child objects come too.
    Malformed input raises `ValueError`, `KeyError` or `AttributeError`.
    """
    if isinstance(node, list):
        for item in node:
            yield from features_in(item, nested=nested)
    elif not isinstance(node, dict) or "type" not in node:
        raise ValueError("an object has no type")
    elif node["type"] == "FeatureCollection":
        yield from features_in(node["features"], nested=nested)
    elif node["type"] == "Feature":
        yield node
        if nested:
            children = (node.get("properties") or {}).get("childObjects")
            yield from features_in(children or [], nested=True)
    elif "coordinates" in node or "geometries" in node:
        yield {"geometry": node}
    else:
        raise ValueError(f"an object has the type {node['type']!r}")
