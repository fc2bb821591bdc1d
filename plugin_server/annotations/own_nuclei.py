"""Nuclei from another detector, such as StarDist or InstanSeg, as QuPath exports them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from plugin_server.annotations.geojson import (
    class_name,
    features_in,
    is_detection,
    object_type,
    parts_of,
)
from plugin_server.api.ask import MAX_CLASSES, OwnNuclei
from plugin_server.core.text import read_text
from plugin_server.errors import RequestError

UNCLASSIFIED = "Unclassified"
EXPORT_ADVICE = "In QuPath, select the detections and use File > Export objects as GeoJSON."
_MOST_FRAGMENTS = 8


def read_own_nuclei(path: Path) -> OwnNuclei:
    """The detections and cells of a GeoJSON file, or all its objects if it marks none as such."""
    try:
        features = list(features_in(json.loads(read_text(path)), nested=True))
        marked = [each for each in features if object_type(each) in ("detection", "cell")]
        # A detection that was exported both nested and by itself is one nucleus.
        rows = dict.fromkeys(row for feature in marked or features for row in _rows(feature))
    except json.JSONDecodeError as error:
        raise RequestError(
            f"{path} is not JSON: {error.msg} on line {error.lineno}. {EXPORT_ADVICE}"
        ) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise RequestError(f"{path} is not valid GeoJSON ({error}). {EXPORT_ADVICE}") from None
    except shapely.errors.ShapelyError as error:
        raise RequestError(f"{path} has a malformed shape ({error}). {EXPORT_ADVICE}") from None
    if not rows:
        raise RequestError(f"{path} holds no nuclei. {EXPORT_ADVICE}")
    if any(len(row[-1]) > 200 for row in rows):
        raise RequestError(f"{path} has a class name of over 200 characters. Shorten it in QuPath.")
    x, y, area, names = map(list, zip(*rows, strict=True))
    classes = sorted(set(names))
    if len(classes) > MAX_CLASSES:
        raise RequestError(f"{path} has {len(classes)} classes. Merge them to {MAX_CLASSES}.")
    return OwnNuclei(classes=classes, x=x, y=y, area=area, label=list(map(classes.index, names)))


def _rows(feature: dict[str, Any]) -> Iterator[tuple[float, float, float, str]]:
    """The x, y, area and class of each nucleus in a feature."""
    geometry = feature.get("nucleusGeometry") or feature.get("geometry")
    parts = (
        [part for part in parts_of(geometry) if "Line" not in part.geom_type] if geometry else []
    )
    if len(parts) > 1 and _are_fragments(parts, is_detection(feature)):
        parts = [shapely.GeometryCollection(parts)]
    # The outline of a whole cell gives a place, but not the size of its nucleus.
    whole_cell = object_type(feature) == "cell" and not feature.get("nucleusGeometry")
    name = class_name(feature) or UNCLASSIFIED
    for part in parts:
        centre = part.centroid
        yield centre.x, centre.y, 0.0 if whole_cell else part.area, name


def _are_fragments(parts: list[shapely.Geometry], one_detection: bool) -> bool:
    """Whether polygons are one nucleus in pieces, and not a class's nuclei as CellViT writes."""
    areas = shapely.area(parts)
    if len(parts) > _MOST_FRAGMENTS or not areas.any():
        return False
    close = shapely.distance(parts[areas.argmax()], parts).max() <= np.sqrt(areas.max())
    return bool(close and (one_detection or areas.max() > 0.8 * areas.sum()))
