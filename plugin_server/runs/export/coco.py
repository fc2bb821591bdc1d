"""COCO detection JSON: each slide is an image, and each expression a category."""

import itertools
import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

import shapely

from plugin_server.core.area import polygons_of
from plugin_server.core.geometry import BoxPx
from plugin_server.core.outputs import output_file
from plugin_server.runs.export.selection import RunPart, StoredMark
from plugin_server.runs.export.tables import has_no_result
from plugin_server.runs.shapes import without_holes

_MOST_PIXELS = 2**32 - 1
"""COCO's tools count an image's pixels in 32 bits."""
_SECTION_PX = 2**15


def write_coco(part: RunPart, path: Path) -> list[str]:
    """Write one file. An outline with holes becomes several polygons of one annotation."""
    categories = {query.id: number for number, query in enumerate(part.expressions, 1)}
    numbers = {entry.id: number for number, entry in enumerate(part.manifest.slides, 1)}
    images: list[dict[str, Any]] = []
    spare_numbers, notes = itertools.count(len(numbers) + 1), {}
    count, models = 0, {part.manifest.models.get(id, "") for id in categories}
    with output_file(path) as file:
        file.write(b'{"annotations": [')
        for slide in part.slides():
            # In COCO, an image without boxes of a category says that it holds none.
            if not all(map(slide.outcome.is_done, part.expressions)):
                continue
            results = (slide.outcome.queries[query.id] for query in part.expressions)
            if any(map(has_no_result, results)):
                notes[slide.entry.id] = (
                    f"{slide.entry.name} is left out: a search found nothing there, but could "
                    "have missed much. Choose one query to keep its other boxes."
                )
                continue
            about = slide.info.model_dump(exclude={"name", "downsamples"})
            sections = _sections(slide.info.width, slide.info.height)
            for at, section in enumerate(sections):
                image: dict[str, Any] = {
                    "id": next(spare_numbers) if at else numbers[slide.entry.id],
                    "file_name": slide.entry.name,
                    "path": slide.entry.path,
                } | about
                if len(sections) > 1:
                    x, y, width, height = map(int, astuple(section))
                    image["file_name"] += f"#xywh={x},{y},{width},{height}"
                    image |= {"x": x, "y": y, "width": width, "height": height}
                    image |= {"offset_x": about["offset_x"] + x, "offset_y": about["offset_y"] + y}
                    notes[slide.entry.id] = (
                        f"{slide.entry.name} is too large for COCO's masks, so it is "
                        f"{len(sections)} images. Add an image's x and y to its coordinates."
                    )
                images.append(image)
                for hit in slide.hits:
                    if not (shape := _shape_within(hit, section)):
                        continue
                    models.add(hit.says("model"))
                    count += 1
                    annotation = {
                        "id": count,
                        "image_id": image["id"],
                        "category_id": categories[hit.query.id],
                        **shape,
                        "iscrowd": 0,
                        "score": hit.score,
                    }
                    file.write(f"{',' if count > 1 else ''}\n{json.dumps(annotation)}".encode())
        rest = {
            "images": images,
            "categories": [
                {"id": categories[query.id], "name": query.text, "supercategory": "find"}
                | {"unused": part.unused.get(query.id, "")}
                for query in part.expressions
            ],
            "info": {
                "description": "Regions drawn by slidequery, in QuPath's full-resolution pixels",
                "models": sorted(models),
            },
            "licenses": [],
        }
        file.write(f"\n], {json.dumps(rest).removeprefix('{')}\n".encode())
    return list(notes.values())


def _sections(width: int, height: int) -> list[BoxPx]:
    """The whole slide, or the squares of one whose masks would wrap around."""
    side = max(width, height) if width * height <= _MOST_PIXELS else _SECTION_PX
    return [
        BoxPx(x, y, min(side, width - x), min(side, height - y))
        for y in range(0, height, side)
        for x in range(0, width, side)
    ]


def _shape_within(hit: StoredMark, section: BoxPx) -> dict[str, Any]:
    """The hit's part in `section`, in that one's pixels. Empty if it has none."""
    outline, frame = hit.outline_px, shapely.box(*section.corners)
    if not frame.covers(outline):
        outline = polygons_of(outline.intersection(frame))
    if outline.is_empty:
        return {}
    outline = shapely.transform(outline, lambda xy: xy - (section.x, section.y))
    left, top, right, bottom = outline.bounds
    rings = [[left, top, right, top, right, bottom, left, bottom]]
    if hit.is_outline:
        corners = (piece.exterior.coords[:-1] for piece in without_holes(outline))
        rings = [[at for point in ring for at in point] for ring in corners]
    return {
        "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
        "area": round(outline.area, 2),
        "segmentation": [[round(at, 2) for at in ring] for ring in rings],
    }
