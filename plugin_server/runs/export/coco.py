"""COCO detection JSON: each slide is an image, and each expression a category."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

from plugin_server.core.files import replacing
from plugin_server.runs.export.selection import Selection


def write_coco(selection: Selection, path: Path) -> list[str]:
    categories = {query.id: number for number, query in enumerate(selection.expressions, 1)}
    numbers = {entry.id: number for number, entry in enumerate(selection.manifest.slides, 1)}
    images: list[dict[str, Any]] = []
    count = 0
    with replacing(path) as file:
        file.write(b'{"annotations": [')
        for slide in selection.slides():
            # In COCO, an image without boxes of a category says that it holds none.
            if not all(map(slide.outcome.is_done, selection.expressions)):
                continue
            image = {"id": numbers[slide.entry.id], "file_name": slide.entry.name}
            images.append(
                {**image, "path": slide.entry.path}
                | slide.info.model_dump(exclude={"name", "downsamples"})
            )
            for hit in slide.hits:
                left, top, right, bottom = (round(at, 2) for at in hit.box.corners)
                count += 1
                annotation = {
                    "id": count,
                    "image_id": image["id"],
                    "category_id": categories[hit.query.id],
                    "bbox": [round(value, 2) for value in astuple(hit.box)],
                    "area": round(hit.box.width * hit.box.height, 2),
                    "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
                    "iscrowd": 0,
                    "score": hit.score,
                }
                file.write(f"{',' if count > 1 else ''}\n{json.dumps(annotation)}".encode())
        rest = {
            "images": images,
            "categories": [
                {"id": categories[query.id], "name": query.text, "supercategory": "find"}
                | {"unused": selection.unused.get(query.id, "")}
                for query in selection.expressions
            ],
            "info": {
                "description": "Boxes drawn by slidequery, in QuPath's full-resolution pixels",
                "models": sorted({selection.manifest.models.get(id, "") for id in categories}),
            },
            "licenses": [],
        }
        file.write(f"\n], {json.dumps(rest).removeprefix('{')}\n".encode())
    return []
