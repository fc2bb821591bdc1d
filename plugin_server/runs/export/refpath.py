"""RefPath JSON lines, with a crop of the slide around each box, for `slidequery train`.

A crop is a JPEG at 0.25 µm/px, or coarser if its box needs the room. Its `bbox` is in the crop's
pixels, and `origin_px` is the crop's corner on the slide. The boxes are model-labelled.
"""

import json
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from plugin_server.core.files import replacing
from plugin_server.core.geometry import BoxPx
from plugin_server.core.outputs import check_outputs, output_file
from plugin_server.errors import RequestError
from plugin_server.query.vocabulary import Part, Vocabulary
from plugin_server.query.words import find_words
from plugin_server.runs.export.selection import RunPart, Scanned, StoredMark
from plugin_server.runs.records import ScanQuery
from plugin_server.slides.slide import Slide

_MPP = 0.25
_SMALL_PX, _LARGE_PX = 1024, 2048
"""RefPath's two image sizes, which it calls 40× and 20×."""
_FULLEST = 0.9
"""The most of a crop's side that its box may take."""
_PLACEMENTS = 8


def write_refpath(part: RunPart, path: Path) -> list[str]:
    is_file = path.suffix.lower() in (".jsonl", ".json") and not path.is_dir()
    lines = path if is_file else path / "refpath.jsonl"
    reasons = [(query, _why_untrue(query, part)) for query in part.expressions]
    notes = [f'"{query.text}" is left out: {why}.' for query, why in reasons if why]
    queries = [query for query, why in reasons if not why]
    if not queries:
        raise RequestError(f"{notes[0]} Scan for it without those words.")
    check_outputs(lines, overwrite=part.overwrite)
    with output_file(lines) as file:
        for scanned in part.slides():
            groups = [[hit for hit in scanned.hits if hit.query == query] for query in queries]
            if not any(groups):
                continue
            with scanned.open() as slide:
                for hits in groups:
                    corners = np.array([hit.box.corners for hit in hits])
                    for hit in hits:
                        record = _record(slide, scanned, hit, corners, lines.parent / "images")
                        file.write(f"{json.dumps(record)}\n".encode())
    return notes


def _why_untrue(query: ScanQuery, part: RunPart) -> str:
    """Why the expression would be a false label for a crop, if it would."""
    if _names_a_place(query):
        return "it names a part of the slide, which is untrue of a crop"
    if unused := part.unused.get(query.id):
        return f'a network would learn "{unused}" from boxes that were drawn without it'
    return ""


def _names_a_place(query: ScanQuery) -> bool:
    return any(word.part is Part.POSITION for word in find_words(query.text, Vocabulary((), ())))


def _record(
    slide: Slide, scanned: Scanned, hit: StoredMark, rivals: NDArray[np.float64], images: Path
) -> dict[str, Any]:
    size, box = slide.pixel_size, hit.box
    needed_um = max(box.width * size.x_um, box.height * size.y_um) / _FULLEST
    side = _SMALL_PX if needed_um <= _SMALL_PX * _MPP else _LARGE_PX
    mpp = _MPP * 2 ** max(math.ceil(math.log2(needed_um / (side * _MPP))), 0)
    spans = side * mpp / size.x_um, side * mpp / size.y_um
    field = _field(box, spans, slide.box, rivals, random.Random(hit.feature["id"]))
    name = f"{hit.feature['id']}.jpg"
    with replacing(images / name) as file:  # no file but ours has a hit's id for its name
        Image.fromarray(slide.read(field, side, side)).save(file, "JPEG", quality=92)
    inside = (np.array(box.corners) - (field.x, field.y) * 2) * side / (spans * 2)
    return {
        "image": name,
        "bbox": inside.clip(0, side).round(1).tolist(),
        "expression": hit.query.text,
        "magnification": 40 if side == _SMALL_PX else 20,
        "mpp": mpp,
        "score": hit.score,
        "labelled_by": hit.says("model"),
        "slide": scanned.entry.name,
        "origin_px": [round(field.x, 2), round(field.y, 2)],
    }


def _field(
    box: BoxPx,
    spans: Sequence[float],
    extent: BoxPx,
    rivals: NDArray[np.float64],
    chance: random.Random,
) -> BoxPx:
    """A place for the crop that shows little of other hits, and does not centre this one."""

    def start(at: float, length: float, span: float, limit: float) -> float:
        wanted = chance.uniform(at + length - span, at)
        return min(max(wanted, min(0, limit - span)), max(0, limit - span))

    def boxed(field: BoxPx) -> float:
        inside = rivals.clip(field.corners[:2] * 2, field.corners[2:] * 2)
        return round(float((inside[:, 2:] - inside[:, :2]).prod(axis=1).sum()))

    fields = [
        BoxPx(
            start(box.x, box.width, spans[0], extent.width),
            start(box.y, box.height, spans[1], extent.height),
            *spans,
        )
        for _ in range(_PLACEMENTS)
    ]
    return min(fields, key=boxed)
