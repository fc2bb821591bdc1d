"""The pictures of the report. They are made while a slide is open, and kept in the run."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter
from shapely.geometry import shape

from plugin_server.annotations.features import colour_of
from plugin_server.api.features import Feature
from plugin_server.api.results import Result, Summary
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.errors import UnreadableSlideError
from plugin_server.slides.slide import Slide
from plugin_server.study.study import Study

_THUMBNAIL_PX = 320
_CROP_PX = 192
_CROPS = 4
_CROP_CONTEXT = 1.25
_SMALLEST_CROP_UM = 100
_BOXES = 200
_HEAT_CELLS = 48
_SAMPLES_A_CELL = 16
_LARGEST_CROP_UM = 1000
_HEAT_LEVELS = 16
_HEAT_COLOURS = (255, 235, 60), (255, 140, 0), (200, 0, 0)


def thumbnail(slide: Slide) -> bytes:
    """The whole slide as a small JPEG."""
    return _jpeg(slide.read_within(slide.box, _THUMBNAIL_PX))


def of_result(study: Study, kind: str, result: Result[Summary], outlined: bool) -> dict[str, Any]:
    """What the report shows of a search, an answer or a measurement, in QuPath's pixels."""
    view: dict[str, Any] = {"boxes": [], "crops": []}
    if kind == "find":
        view = of_hits(study.slide, result.features, outlined)
    elif kind == "ask":
        view = of_answer(study.slide, result.summary.model_dump(mode="json"))
    elif getattr(result.summary, "tissue_model", ""):  # a slide that is not H&E has no map
        view |= of_tissue(study)
    if study.scope.roi_geojson:
        view["roi"] = _path(study.area.outline_px, study.slide.box, _THUMBNAIL_PX)
    return view


def of_hits(slide: Slide, hits: Sequence[Feature], outlined: bool) -> dict[str, Any]:
    """The best hits, crops of the very best, and a heat map of them all. `hits` is best first."""
    shapes = [shape(hit["geometry"]) for hit in hits]
    boxes = [BoxPx.from_corners(*outline.bounds) for outline in shapes]
    view: dict[str, Any] = {"boxes": [], "crops": []}
    if outlined:
        view["outlines"] = [_path(one, slide.box, _THUMBNAIL_PX) for one in shapes[:_BOXES]]
    else:
        view["boxes"] = [_rounded(box) for box in boxes[:_BOXES]]
    for hit, outline, box in zip(hits[:_CROPS], shapes, boxes, strict=False):
        crop = _crop(slide, _part_to_show(slide, outline) if outlined else box, _CROP_CONTEXT)
        crop["score"] = hit["properties"]["measurements"]["Score"]
        if outlined:
            crop["outline"] = _path(outline, BoxPx(*crop["field"]), _CROP_PX)
        view["crops"].append(crop)
    if boxes:
        cover = outline_coverage(shapes, slide.box) if outlined else coverage(boxes, slide.box)
        view |= {"heat": _heat_map(cover), "peak": round(float(cover.max()), 5)}
    return view


def of_tissue(study: Study) -> dict[str, Any]:
    """The tissue map within the study's area, as a tint for the thumbnail, with its legend."""
    tissue, extent = study.tissue_map, study.slide.box
    step = max(extent.width, extent.height) / _THUMBNAIL_PX
    x, y = np.meshgrid(
        *(np.arange(step / 2, max(side, step), step) for side in (extent.width, extent.height))
    )
    points_px = np.stack([x.ravel(), y.ravel()], axis=1)
    size = study.slide.pixel_size
    labels = tissue.at(points_px * (size.x_um, size.y_um)) * study.area.holds(points_px)
    own = tissue.card.colours
    colours = {name: list(own.get(name) or colour_of(name)) for name in tissue.names}
    palette = [(0, 0, 0, 0), *((*colour, 170) for colour in colours.values())]
    shown = {tissue.names[label - 1] for label in np.unique(labels) if label}
    legend = [[name, colour] for name, colour in colours.items() if name in shown]
    tint = _png(labels.reshape(x.shape).astype(np.uint8), np.array(palette))
    return {"tint": tint, "legend": legend}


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


def outline_coverage(outlines: Sequence[shapely.Geometry], extent: BoxPx) -> NDArray[np.float64]:
    """The same as `coverage`, for polygons. Their holes do not count."""
    side = max(extent.width, extent.height) / _HEAT_CELLS
    columns, rows = (max(round(length / side), 1) for length in (extent.width, extent.height))
    x, y = (
        (np.arange(cells * _SAMPLES_A_CELL) + 0.5) * length / (cells * _SAMPLES_A_CELL)
        for cells, length in ((columns, extent.width), (rows, extent.height))
    )
    inside = np.zeros((len(y), len(x)), bool)
    for outline in outlines:
        left, top, right, bottom = outline.bounds
        across, down = slice(*x.searchsorted((left, right))), slice(*y.searchsorted((top, bottom)))
        shapely.prepare(outline)
        inside[down, across] |= shapely.contains_xy(outline, x[across], y[down, None])
    cover = inside.reshape(rows, _SAMPLES_A_CELL, columns, _SAMPLES_A_CELL).mean(axis=(1, 3))
    return np.asarray(gaussian_filter(cover, 1))


def _heat_map(cover: NDArray[np.float64]) -> str:
    levels = np.round(cover / max(cover.max(), 1e-12) * (_HEAT_LEVELS - 1)).astype(np.uint8)
    ramp = np.linspace(0, 1, _HEAT_LEVELS)
    channels = [np.interp(ramp, (0, 0.5, 1), ends) for ends in zip(*_HEAT_COLOURS, strict=True)]
    return _png(levels, np.stack([*channels, 150 * ramp**0.7], 1))


def _png(indices: NDArray[np.uint8], rgba: NDArray[np.number]) -> str:
    image, buffer = Image.fromarray(indices), io.BytesIO()
    image.putpalette(rgba.astype(np.uint8).tobytes(), "RGBA")
    image.save(buffer, "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def _path(outline: shapely.Geometry, field: BoxPx, shown_px: int) -> str:
    """An SVG path of `outline`, with the detail that shows when `field` is `shown_px` long."""
    detail = max(field.width, field.height) / shown_px / 2
    near = outline.intersection(shapely.box(*field.corners).buffer(8 * detail, join_style="mitre"))
    rings = shapely.get_rings(shapely.get_parts(near.simplify(detail)))
    return "".join(
        "M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in ring.coords[:-1]) + "Z" for ring in rings
    )


def _part_to_show(slide: Slide, outline: shapely.Geometry) -> BoxPx:
    """An outline's bounds, or if no cells would show at that size, a square within it."""
    box, size = BoxPx.from_corners(*outline.bounds), slide.known_pixel_size
    if not size or max(box.width, box.height) <= (side := _LARGEST_CROP_UM / size.x_um):
        return box
    centre = outline.representative_point()
    return BoxPx(centre.x - side / 2, centre.y - side / 2, side, side)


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
