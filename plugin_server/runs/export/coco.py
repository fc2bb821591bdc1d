"""COCO detection JSON: each slide is an image, and each expression a category."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

from plugin_server.core.files import replacing
from plugin_server.runs.export.selection import RunPart
from plugin_server.runs.shapes import without_holes


def write_coco(part: RunPart, path: Path) -> list[str]:
    """Write one file. An outline with holes becomes several polygons of one annotation."""
    categories = {query.id: number for number, query in enumerate(part.expressions, 1)}
    numbers = {entry.id: number for number, entry in enumerate(part.manifest.slides, 1)}
    images: list[dict[str, Any]] = []
    count, models = 0, {part.manifest.models.get(id, "") for id in categories}
    with replacing(path) as file:
        file.write(b'{"annotations": [')
        for slide in part.slides():
            # In COCO, an image without boxes of a category says that it holds none.
            if not all(map(slide.outcome.is_done, part.expressions)):
                continue
            image = {"id": numbers[slide.entry.id], "file_name": slide.entry.name}
            images.append(
                {**image, "path": slide.entry.path}
                | slide.info.model_dump(exclude={"name", "downsamples"})
            )
            for hit in slide.hits:
                left, top, right, bottom = (round(at, 2) for at in hit.box.corners)
                rings = [[left, top, right, top, right, bottom, left, bottom]]
                if hit.is_outline:
                    corners = (
                        piece.exterior.coords[:-1] for piece in without_holes(hit.outline_px)
                    )
                    rings = [[round(at, 2) for point in ring for at in point] for ring in corners]
                models.add(hit.says("model"))
                count += 1
                annotation = {
                    "id": count,
                    "image_id": image["id"],
                    "category_id": categories[hit.query.id],
                    "bbox": [round(value, 2) for value in astuple(hit.box)],
                    "area": round(hit.outline_px.area, 2),
                    "segmentation": rings,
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
    return []
