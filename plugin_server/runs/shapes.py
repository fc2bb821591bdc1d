"""The geometry of a result's hits, in QuPath's full-resolution pixels."""

from collections.abc import Sequence

import shapely
from shapely.geometry import shape

from plugin_server.api.features import Feature
from plugin_server.runs.records import QueryOutcome


def count_hits(result: QueryOutcome, hits: Sequence[Feature], outlined: bool) -> None:
    """Set the number of hits, their best score, and their area with overlaps counted once."""
    scores = [hit["properties"]["measurements"]["Score"] for hit in hits]
    result.hits, result.best_score = len(hits), max(scores, default=None)
    area_px = covered_px(hits)
    result.box_area_px, result.outline_area_px = (None, area_px) if outlined else (area_px, None)


def covered_px(hits: Sequence[Feature]) -> float:
    """The square pixels that hits cover, with overlaps counted once."""
    return float(shapely.union_all([shape(hit["geometry"]) for hit in hits]).area)


def is_box(hit: Feature) -> bool:
    """A field of a given area is round, even in a search for boxes."""
    outline = shape(hit["geometry"])
    return bool(outline.equals(outline.envelope))


def without_holes(outline: shapely.Geometry) -> list[shapely.Polygon]:
    """Polygons that together are `outline`, for formats that have no holes.

    A polygon is cut in two by a vertical line through its middle hole, until none is left.
    """
    waiting, pieces = [outline], []
    while waiting:
        for part in shapely.get_parts(waiting.pop()):
            if not isinstance(part, shapely.Polygon) or part.is_empty:
                continue
            if not part.interiors:
                pieces.append(part)
                continue
            middles = sorted((hole.bounds[0] + hole.bounds[2]) / 2 for hole in part.interiors)
            cut, (left, top, right, bottom) = middles[len(middles) // 2], part.bounds
            halves = shapely.box([left, cut], top, [cut, right], bottom)
            waiting += list(shapely.intersection(part, halves))
    return pieces
