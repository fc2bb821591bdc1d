"""The part of a slide that a request is about."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import shape

from plugin_server.errors import LimitError, RequestError
from plugin_server.geojson import features_in
from plugin_server.geometry import BoxPx, Points

MAX_VERTICES = 150_000
_EXPORT_ADVICE = "In QuPath, select area annotations and use File > Export objects as GeoJSON."


@dataclass(frozen=True)
class Area:
    """A valid polygon or several, in QuPath's pixels and within the slide."""

    outline_px: shapely.Geometry

    @classmethod
    def of(cls, extent: BoxPx, region: BoxPx | None = None, roi_geojson: str = "") -> Self:
        """What the slide, the region and the ROI have in common."""
        size = f"{extent.width:.0f} x {extent.height:.0f} px"
        box = extent.intersection(region or extent)
        if box is None:
            assert region
            given = ",".join(f"{n:.10g}" for n in (region.x, region.y, region.width, region.height))
            raise RequestError(
                f"The region {given} lies outside the slide, which is {size}. "
                "Give X,Y,W,H in full-resolution pixels, as QuPath shows them."
            )
        outline = shapely.box(*box.corners)
        if roi_geojson:
            outline = polygons_of(outline.intersection(read_roi(roi_geojson)))
            if outline.is_empty:
                raise RequestError(
                    f"The ROI lies outside the {'region' if region else f'slide, which is {size}'}"
                    ". Check that it was drawn on this slide."
                )
        shapely.prepare(outline)
        return cls(outline)

    @property
    def box(self) -> BoxPx:
        return BoxPx.from_corners(*self.outline_px.bounds)

    def holds(self, points_px: Points) -> NDArray[np.bool_]:
        """Which points are inside. Two rectangles side by side never share a point."""
        inside = self.box.holds(points_px)
        if not self.outline_px.equals(self.outline_px.envelope):
            inside[inside] = shapely.intersects_xy(self.outline_px, points_px[inside])
        return inside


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


def polygons_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """Drop the points and lines that repairs and intersections leave behind."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.union_all(parts[shapely.area(parts) > 0])


def _shape(geometry: Any) -> shapely.Geometry:
    """As in QuPath, a polygon marked as an ellipse is the one that fills its bounds."""
    outline = shapely.force_2d(shape(geometry))
    if geometry.get("isEllipse") is not True or outline.is_empty:
        return outline
    low, high = np.reshape(outline.bounds, (2, 2))
    circle = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=32)
    return shapely.transform(circle, lambda xy: low + xy * (high - low))
