"""The pictures of the report. They are made while a slide is open, and kept in the run."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from plugin_server.annotations.features import box_of
from plugin_server.api.features import Feature
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.errors import UnreadableSlideError
from plugin_server.slides.slide import Slide

_THUMBNAIL_PX = 320
_CROP_PX = 192
_CROPS = 4
_CROP_CONTEXT = 1.25
_SMALLEST_CROP_UM = 100
_BOXES = 200
_HEAT_CELLS = 48
_HEAT_LEVELS = 16
_HEAT_COLOURS = (255, 235, 60), (255, 140, 0), (200, 0, 0)


def thumbnail(slide: Slide) -> bytes:
    return _jpeg(slide.read_within(slide.box, _THUMBNAIL_PX))


def of_hits(slide: Slide, hits: Sequence[Feature]) -> dict[str, Any]:
    """The best boxes, crops of the very best, and a heat map of them all. `hits` is best first."""
    boxes = [box_of(hit) for hit in hits]
    view: dict[str, Any] = {"boxes": [_rounded(box) for box in boxes[:_BOXES]]}
    view["crops"] = [
        {**_crop(slide, box, _CROP_CONTEXT), "score": hit["properties"]["measurements"]["Score"]}
        for hit, box in zip(hits[:_CROPS], boxes, strict=False)
    ]
    if boxes:
        cover = coverage(boxes, slide.box)
        view |= {"heat": _heat_map(cover), "peak": round(float(cover.max()), 5)}
    return view


def of_answer(slide: Slide, summary: dict[str, Any]) -> dict[str, Any]:
    """An answer's whole text and its evidence."""
    boxes = [BoxPx(**patch["box"]) for patch in summary["evidence"]]
    crops = [
        {**_crop(slide, box, 1), **{key: patch[key] for key in ("number", "counts", "said")}}
        for patch, box in zip(summary["evidence"], boxes, strict=True)
    ]
    return {"boxes": [_rounded(box) for box in boxes], "crops": crops, "answer": summary["answer"]}


def coverage(boxes: Sequence[BoxPx], extent: BoxPx) -> NDArray[np.float64]:
    """For each cell of a coarse grid, the share of it and its surroundings that is boxed."""
    side = max(extent.width, extent.height) / _HEAT_CELLS
    corners = np.array([box.corners for box in boxes])

    def shares(length: float, low: int, high: int) -> NDArray[np.float64]:
        edges = np.linspace(0, length, max(round(length / side), 1) + 1)
        inside = np.clip(edges, corners[:, [low]], corners[:, [high]])
        return np.asarray(np.diff(inside) / np.diff(edges))

    cover = shares(extent.height, 1, 3).T @ shares(extent.width, 0, 2)
    return np.asarray(gaussian_filter(cover.clip(0, 1), 1))


def _heat_map(cover: NDArray[np.float64]) -> str:
    levels = np.round(cover / max(cover.max(), 1e-12) * (_HEAT_LEVELS - 1)).astype(np.uint8)
    ramp = np.linspace(0, 1, _HEAT_LEVELS)
    channels = [np.interp(ramp, (0, 0.5, 1), ends) for ends in zip(*_HEAT_COLOURS, strict=True)]
    image = Image.fromarray(levels)
    image.putpalette(np.stack([*channels, 150 * ramp**0.7], 1).astype(np.uint8).tobytes(), "RGBA")
    buffer = io.BytesIO()
    image.save(buffer, "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def _crop(slide: Slide, box: BoxPx, context: float) -> dict[str, Any]:
    size = slide.known_pixel_size
    smallest = _SMALLEST_CROP_UM / size.x_um if size and context > 1 else 1
    side = max(box.width * context, box.height * context, smallest)
    left = min(max(box.x + (box.width - side) / 2, 0), max(slide.box.width - side, 0))
    top = min(max(box.y + (box.height - side) / 2, 0), max(slide.box.height - side, 0))
    field = BoxPx(left, top, side, side)
    crop: dict[str, Any] = {"box": _rounded(box), "field": _rounded(field)}
    crop["width_um"] = round(side * size.x_um) if size else None
    try:
        crop["jpeg"] = base64.b64encode(_jpeg(slide.read(field, _CROP_PX, _CROP_PX))).decode()
    except UnreadableSlideError:  # a damaged tile beside a hit
        crop["jpeg"] = None
    return crop


def _rounded(box: BoxPx) -> list[int]:
    return [round(box.x), round(box.y), max(round(box.width), 1), max(round(box.height), 1)]


def _jpeg(pixels: Rgb) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=65, optimize=True)
    return buffer.getvalue()
