"""The picture that a notebook shows of a result."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from plugin_server.api.features import Feature
from plugin_server.api.requests import Scope
from plugin_server.errors import SlideQueryError

_SIDE_PX = 800
_MOST_FEATURES = 50_000


@dataclass(frozen=True)
class SlidePicture:
    """Draws features on the part of a slide that a request named.

    It opens the file itself, since a notebook shows a result after its client has closed.
    """

    slide: str
    """Empty for a server's slide, whose name may mean another file on this computer."""
    scope: Scope

    def __call__(self, features: Sequence[Feature]) -> bytes | None:
        """A PNG. Without the slide, the features are drawn on white."""
        import shapely
        from PIL import Image
        from shapely.geometry import shape

        from plugin_server.annotations.preview import draw_preview
        from plugin_server.annotations.roi import area_of
        from plugin_server.core.geometry import BoxPx
        from plugin_server.slides.opening import local_path, open_slide

        step = len(features) // _MOST_FEATURES + 1
        caption = f"One in {step} of {len(features):,} is drawn." if step > 1 else ""
        features, scope, view = features[::step], self.scope, None
        with suppress(SlideQueryError):
            if self.slide:
                path, crop = local_path(self.slide), not scope.no_crop
                with open_slide(path, mpp=scope.mpp, crop=crop, series=scope.series) as slide:
                    box = area_of(scope, slide.box, slide.plane).box
                    view = Image.fromarray(slide.read_within(box, _SIDE_PX))
        if view is None:
            if not features:
                return None
            box = BoxPx.from_corners(
                *shapely.total_bounds([shape(f["geometry"]) for f in features])
            )
            scale = _SIDE_PX / max(box.width, box.height)
            view = Image.new(
                "RGB", (int(box.width * scale) + 1, int(box.height * scale) + 1), "white"
            )
        buffer = io.BytesIO()
        draw_preview(view, box, features, caption).save(buffer, "PNG")
        return buffer.getvalue()
