"""Reading the region of interest that a user drew."""

import json
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from plugin_server.annotations.geojson import features_in
from plugin_server.api.requests import Scope
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import BoxPx
from plugin_server.errors import LimitError, RequestError

MAX_VERTICES = 150_000
_EXPORT_ADVICE = "In QuPath, select area annotations and use File > Export objects as GeoJSON."


def area_of(scope: Scope, extent: BoxPx) -> Area:
    """The part that `scope` names of a slide that covers `extent`."""
    region = BoxPx(**dict(scope.region)) if scope.region else None
    return Area.of(extent, region, read_roi(scope.roi_geojson) if scope.roi_geojson else None)


def read_roi(text: str) -> shapely.Geometry:
    """The union of the areas in GeoJSON of any shape that QuPath writes."""
    try:
        features = features_in(json.loads(text.removeprefix("\ufeff")), nested=False)
        with np.errstate(invalid="ignore"):
            shapes = [_shape(each["geometry"]) for each in features if each.get("geometry")]
        if shapely.get_num_coordinates(shapes).sum() > MAX_VERTICES:
            raise LimitError(f"The ROI has over {MAX_VERTICES:,} vertices. Simplify its outlines.")
        if not (np.abs(shapely.get_coordinates(shapes)) < 1e9).all():
            raise ValueError("a coordinate is not a number of pixels")
        outline = shapely.union_all(
            [polygons_of(shapely.make_valid(part)) for part in shapely.get_parts(shapes or [None])]
        )
    except LimitError:
        raise
    except json.JSONDecodeError as error:
        raise RequestError(
            f"The ROI is not JSON: {error.msg} on line {error.lineno}. {_EXPORT_ADVICE}"
        ) from error
    except Exception as error:  # shapely raises many kinds on malformed coordinates
        raise RequestError(f"The ROI is not valid GeoJSON ({error}). {_EXPORT_ADVICE}") from error
    if outline.is_empty:
        raise RequestError(f"The ROI holds no area: points and lines have none. {_EXPORT_ADVICE}")
    return outline


def _shape(geometry: Any) -> shapely.Geometry:
    """As in QuPath, a polygon marked as an ellipse is the one that fills its bounds."""
    outline = shapely.force_2d(shape(geometry))
    if geometry.get("isEllipse") is not True or outline.is_empty:
        return outline
    low, high = np.reshape(outline.bounds, (2, 2))
    circle = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=32)
    return shapely.transform(circle, lambda xy: low + xy * (high - low))
