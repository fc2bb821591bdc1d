"""Walking the GeoJSON that users bring."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from pathrag.transcript import printable
from plugin_server.core.geometry import Points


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


def is_detection(feature: dict[str, Any]) -> bool:
    """Whether QuPath marks the feature as a detection, a cell or a tile."""
    return object_type(feature) in ("detection", "cell", "tile")


def object_type(feature: dict[str, Any]) -> str:
    """QuPath 0.2 gave the type as an id such as "PathCellObject", and 0.3 as `object_type`."""
    properties = feature.get("properties") or {}
    oldest = str(feature.get("id")).removeprefix("Path").removesuffix("Object")
    return str(properties.get("objectType") or properties.get("object_type") or oldest).lower()


def class_name(feature: dict[str, Any]) -> str:
    """The feature's class on one line, which may be a number. Empty if it has none."""
    named = (feature.get("properties") or {}).get("classification")
    if isinstance(named, dict):
        named = named.get("names") if named.get("name") in (None, "") else named["name"]
    names = named if isinstance(named, list) else [] if named is None else [named]
    words = (f"{name:g}" if isinstance(name, float) else str(name) for name in names)
    return printable(" ".join(": ".join(words).split()))


def parts_of(geometry: dict[str, Any]) -> list[shapely.Geometry]:
    """The single polygons, lines and points of a GeoJSON geometry, in its pixels.

    An outline with too few corners for a polygon, as tracing leaves them, comes as a point.
    As in QuPath, a polygon marked as an ellipse is the one that fills its bounds.
    """
    kind = geometry["type"]
    if kind == "GeometryCollection":
        return [part for member in geometry["geometries"] for part in parts_of(member)]
    if kind in ("Polygon", "MultiPolygon"):
        polygons = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
        parts = [_polygon(rings) for rings in polygons if len(rings) and len(rings[0])]
    else:
        with np.errstate(invalid="ignore"):
            parts = [p for p in shapely.get_parts(shapely.force_2d(shape(geometry))) if p]
        _require_pixels(shapely.get_coordinates(parts))
    if geometry.get("isEllipse") is not True or not parts:
        return parts
    low, high = np.reshape(shapely.total_bounds(parts), (2, 2))
    circle = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=32)
    return [shapely.transform(circle, lambda xy: low + xy * (high - low))]


def _polygon(rings: Any) -> shapely.Geometry:
    shell, *holes = (_require_pixels(np.array(ring, float)[:, :2]) for ring in rings if len(ring))
    if len(shell) < 3:
        return shapely.points(shell.mean(axis=0))
    return shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2])


def _require_pixels(xy: Points) -> Points:
    if xy.shape[1:] != (2,) or not (np.abs(xy) < 1e9).all():
        raise ValueError("a coordinate is not a number of pixels")
    return xy
