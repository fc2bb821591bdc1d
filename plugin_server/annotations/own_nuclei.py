"""Nuclei from another detector, such as StarDist or InstanSeg, as QuPath exports them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from pathrag.transcript import printable
from plugin_server.annotations.geojson import features_in
from plugin_server.api.ask import MAX_CLASSES, OwnNuclei
from plugin_server.core.text import read_text
from plugin_server.errors import RequestError

UNCLASSIFIED = "Unclassified"
EXPORT_ADVICE = "In QuPath, select the detections and use File > Export objects as GeoJSON."


def read_own_nuclei(path: Path) -> OwnNuclei:
    """The detections and cells of a GeoJSON file, or all its objects if it marks none as such."""
    try:
        features = list(features_in(json.loads(read_text(path)), nested=True))
        kinds = [(feature.get("properties") or {}) for feature in features]
        marked = [
            feature
            for feature, kind in zip(features, kinds, strict=True)
            if _object_type(feature, kind) in ("detection", "cell")
        ]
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


def _object_type(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    """QuPath 0.2 gave the type as an id such as "PathCellObject", and 0.3 as `object_type`."""
    oldest = str(feature.get("id")).removeprefix("Path").removesuffix("Object")
    return str(properties.get("objectType") or properties.get("object_type") or oldest).lower()


def _rows(feature: dict[str, Any]) -> Iterator[tuple[float, float, float, str]]:
    properties = feature.get("properties") or {}
    geometry = feature.get("nucleusGeometry") or feature.get("geometry")
    if not geometry:
        return
    named = properties.get("classification") or {}
    name = (
        named if isinstance(named, str) else named.get("name") or ": ".join(named.get("names", []))
    )
    name = printable(" ".join(name.split())) or UNCLASSIFIED
    with np.errstate(invalid="ignore"):
        outline = shape(geometry)
    if not (np.abs(shapely.get_coordinates(outline)) < 1e9).all():
        raise ValueError("a coordinate is not a number of pixels")
    # The outline of a whole cell gives a place, but not the size of its nucleus.
    whole_cell = _object_type(feature, properties) == "cell" and not feature.get("nucleusGeometry")
    for part in outline.geoms if outline.geom_type == "MultiPoint" else [outline]:
        if not part.is_empty and "Line" not in part.geom_type:
            centre = part.centroid
            yield centre.x, centre.y, 0.0 if whole_cell else part.area, name
