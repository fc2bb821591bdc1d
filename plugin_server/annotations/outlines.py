"""From GeoJSON geometries to valid outlines, in bounded time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import shape

from plugin_server.core.area import polygons_of, union_of
from plugin_server.core.geometry import Points
from plugin_server.errors import LimitError

MAX_VERTICES = 10_000_000
_MOST_CROSSINGS = 10_000
_MOST_NEAR_PAIRS = 2_000_000
"""Of edges whose boxes overlap, beyond their neighbours along the outline."""
_STRETCHES = 20_000
_STRETCHES_AT_ONCE = 50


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


def valid_outlines(objects: Sequence[list[shapely.Geometry]]) -> list[shapely.Geometry]:
    """The area that each object's parts cover. One that crosses itself keeps all it goes round."""
    parts = np.array([part for own in objects for part in own], object)
    if shapely.get_num_coordinates(parts).sum() > MAX_VERTICES:
        raise LimitError(f"The drawings have over {MAX_VERTICES:,} vertices. Simplify them.")
    _require_untangled(parts, None, _MOST_NEAR_PAIRS)
    invalid = ~shapely.is_valid(parts)
    _require_untangled(parts[invalid], "crosses", _MOST_CROSSINGS)
    parts[invalid] = shapely.make_valid(parts[invalid], method="structure")
    repaired = map(polygons_of, parts)
    return [union_of([next(repaired) for _ in own]) for own in objects]


def _require_untangled(parts: NDArray[Any], predicate: str | None, most_pairs: int) -> None:
    """Checks and repairs take time by the pairs of edges that meet, and cannot be interrupted.

    So those pairs are counted first. Long outlines are counted in stretches of several edges.
    """
    xy, ring = shapely.get_coordinates(shapely.get_rings(parts), return_index=True)
    edges = np.flatnonzero(ring[:-1] == ring[1:])
    length = len(edges) // _STRETCHES + 1
    _, stretch = np.unique(edges // length + ring[edges], return_inverse=True)
    ends = np.stack([xy[edges], xy[edges + 1]], axis=1).reshape(-1, 2)
    stretches = shapely.linestrings(ends, indices=stretch.repeat(2))
    tree = shapely.STRtree(stretches)
    left = 2 * most_pairs // length + len(stretches) * (4 if predicate else 40)
    for start in range(0, len(stretches), _STRETCHES_AT_ONCE):
        some = stretches[start : start + _STRETCHES_AT_ONCE]
        left -= tree.query(some, predicate).shape[1]
        if left < 0:
            raise LimitError(
                "The outlines cross themselves or each other many thousands of times. Check that "
                "their vertices are in order, or simplify them."
            )


def _polygon(rings: Any) -> shapely.Geometry:
    shell, *holes = (_require_pixels(np.array(ring, float)[:, :2]) for ring in rings if len(ring))
    if len(shell) < 3:
        return shapely.points(shell.mean(axis=0))
    return shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2])


def _require_pixels(xy: Points) -> Points:
    if xy.shape[1:] != (2,) or not (np.abs(xy) < 1e9).all():
        raise ValueError("a coordinate is not a number of pixels")
    return xy
