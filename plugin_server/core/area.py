"""The part of a slide that a request is about."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from plugin_server.core.geometry import BoxPx, Points
from plugin_server.errors import RequestError


@dataclass(frozen=True)
class Area:
    """A valid polygon or several, in QuPath's pixels and within the slide."""

    outline_px: shapely.Geometry

    @classmethod
    def of(
        cls, extent: BoxPx, region: BoxPx | None = None, roi: shapely.Geometry | None = None
    ) -> Self:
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
        if roi is not None:
            outline = polygons_of(outline.intersection(roi))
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


def polygons_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """Drop the points and lines that repairs and intersections leave behind."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.union_all(parts[shapely.area(parts) > 0])
