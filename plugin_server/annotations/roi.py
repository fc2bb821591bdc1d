"""Reading the region of interest that a user drew."""

import json
from dataclasses import dataclass, replace
from typing import Any

import shapely

from pathrag.transcript import printable
from plugin_server.annotations.geojson import class_name, features_in, is_detection, parts_of
from plugin_server.api.requests import Scope
from plugin_server.core.area import Area, polygons_of, union_of
from plugin_server.core.geometry import BoxPx
from plugin_server.errors import LimitError, RequestError

MAX_VERTICES = 150_000
_EXPORT_ADVICE = "In QuPath, select area annotations and use File > Export objects as GeoJSON."


@dataclass(frozen=True)
class DrawnRegion:
    """One object of an ROI file. What the file does not say is empty."""

    id: str
    name: str
    class_name: str
    outline_px: shapely.Geometry
    """A valid polygon or several, in QuPath's pixels."""
    is_detection: bool


def area_of(scope: Scope, extent: BoxPx) -> Area:
    """The part that `scope` names of a slide that covers `extent`."""
    region = BoxPx(**dict(scope.region)) if scope.region else None
    if not scope.roi_geojson:
        return Area.of(extent, region)
    drawn = read_regions(scope.roi_geojson)
    area = Area.of(extent, region, union_of([each.outline_px for each in drawn]))
    note = f"The ROI holds no annotation, so its {len(drawn):,} detections were used as areas."
    return replace(area, notes=(note,)) if drawn[0].is_detection else area


def read_roi(text: str) -> shapely.Geometry:
    """The union of the areas in GeoJSON of any shape that QuPath writes, in QuPath's pixels."""
    return union_of([region.outline_px for region in read_regions(text)])


def read_regions(text: str) -> list[DrawnRegion]:
    """The objects that have an area, in the file's order. There is at least one.

    Detections, cells and tiles count only where the file has no other area, since QuPath's
    "all objects" exports them beside the annotation that was meant.
    """
    try:
        features = list(features_in(json.loads(text.removeprefix("\ufeff")), nested=False))
        regions = _regions([f for f in features if not is_detection(f)]) or _regions(features)
    except LimitError:
        raise
    except json.JSONDecodeError as error:
        raise RequestError(
            f"The ROI is not JSON: {error.msg} on line {error.lineno}. {_EXPORT_ADVICE}"
        ) from error
    except Exception as error:  # shapely raises many kinds on malformed coordinates
        raise RequestError(f"The ROI is not valid GeoJSON ({error}). {_EXPORT_ADVICE}") from error
    if not regions:
        raise RequestError(f"The ROI holds no area: points and lines have none. {_EXPORT_ADVICE}")
    return regions


def _regions(features: list[dict[str, Any]]) -> list[DrawnRegion]:
    regions, vertices = [], 0
    for feature in features:
        parts = parts_of(feature["geometry"]) if feature.get("geometry") else []
        vertices += shapely.get_num_coordinates(parts).sum()
        if vertices > MAX_VERTICES:
            raise LimitError(f"The ROI has over {MAX_VERTICES:,} vertices. Simplify its outlines.")
        outline = union_of([polygons_of(_repaired(part)) for part in parts])
        if not outline.is_empty:
            labels = feature.get("id"), (feature.get("properties") or {}).get("name")
            identity, name = ("" if label is None else printable(str(label)) for label in labels)
            regions.append(
                DrawnRegion(identity, name, class_name(feature), outline, is_detection(feature))
            )
    return regions


def _repaired(part: shapely.Geometry) -> shapely.Geometry:
    """An outline that crosses itself keeps all that it goes round."""
    return part if part.is_valid else shapely.make_valid(part, method="structure")
