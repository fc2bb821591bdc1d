"""QuPath annotations as expressions with outlines."""

import html
import json
import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import shapely
from pydantic import BaseModel, Field, ValidationError

from pknet.positions import split_position
from plugin_server.annotations.drawings import Drawing, areas_of, counted, read_drawings
from plugin_server.core.geometry import Plane
from plugin_server.core.text import read_text
from plugin_server.core.validation import explain_invalid
from plugin_server.errors import RequestError


class Verdict(Enum):
    ACCEPTED = auto()
    REJECTED = auto()
    UNREVIEWED = auto()


@dataclass(frozen=True)
class Mark:
    expression: str
    outline_px: shapely.Geometry
    """One polygon, in QuPath's pixels."""
    verdict: Verdict = Verdict.ACCEPTED
    drawn: bool = True
    """Whether a person drew its edge. The edge of a hit may cut through what it shows."""


class _Skipped(Exception):
    """An object that is not a training example. The argument says what it is."""


def read_marks(path: Path, prefer_description: bool = False) -> tuple[list[Mark], list[str]]:
    """Return the file's marks, and notes on what was left out or assumed."""
    drawings = read_drawings(read_text(path), str(path), Plane())
    marks: list[Mark] = []
    skipped = drawings.left_out
    reviewed = False
    for drawing in drawings.objects:
        try:
            marks += _marks(drawing, prefer_description)
            reviewed |= "slidequery.review" in drawing.metadata
        except _Skipped as what:
            skipped[str(what)] += 1
    notes = []
    if unreviewed := sum(mark.verdict is Verdict.UNREVIEWED for mark in marks):
        if reviewed:
            skipped["hits that were not reviewed"] = unreviewed
        else:
            notes.append(f"{path.name} has no review marks, so its hits are taken as correct.")
            marks = [
                replace(m, verdict=Verdict.ACCEPTED) if m.verdict is Verdict.UNREVIEWED else m
                for m in marks
            ]
    if skipped:
        notes.append(f"Left out of {path.name}: {counted(skipped)}.")
    if all(mark.verdict is Verdict.UNREVIEWED for mark in marks):
        raise RequestError(
            " ".join([f"{path} has no area annotation with a name, description or class.", *notes])
        )
    return marks, notes


class Origin(BaseModel):
    """What our own exports from QuPath say of the slide that they were drawn on."""

    slide: str = ""
    no_crop: bool = False
    mpp: float | None = Field(default=None, gt=0, allow_inf_nan=False)


def read_origin(path: Path) -> Origin:
    """For a file that `read_marks` accepts."""
    content = json.loads(read_text(path))
    recorded = content.get("slidequery") if isinstance(content, dict) else None
    try:
        return Origin.model_validate(recorded or {})
    except ValidationError as error:
        raise RequestError(
            f"{path} has an invalid {explain_invalid(error)}. Export it again."
        ) from None


def _marks(drawing: Drawing, prefer_description: bool) -> list[Mark]:
    metadata, properties = drawing.metadata, drawing.feature.get("properties") or {}
    if drawing.is_detection or drawing.kind == "tmacore":
        raise _Skipped("detections")
    if metadata.get("slidequery.kind", "hit") != "hit":
        raise _Skipped("answers and their evidence")
    if not drawing.is_area:
        raise _Skipped("objects without an area")
    ((_, outline_px),) = areas_of([drawing])
    if not outline_px.area or not isinstance(properties.get("name") or "", str):
        raise RequestError(
            f"{drawing.where} has no area, or a name that is not text. Redraw it, and export again."
        )
    description = metadata.get("ANNOTATION_DESCRIPTION") or properties.get("description")
    texts = [_plain(drawing.name), _plain(description)]
    expression = next(filter(None, texts[::-1] if prefer_description else texts), "")
    verdict = Verdict.ACCEPTED
    if "slidequery.expression" in metadata:  # a hit's name and description are only about it
        expression, verdict = _plain(metadata["slidequery.expression"]), Verdict.UNREVIEWED
    kind = drawing.class_name
    rejected = kind == "Rejected"
    if not (expression or rejected or kind.endswith("*")):  # QuPath's mark of an ignored class
        expression = _plain(kind.replace(":", " "))
    if not expression:
        raise _Skipped("annotations without a name, description or class")
    if rejected or metadata.get("slidequery.review") == "rejected":
        verdict = Verdict.REJECTED
    elif metadata.get("slidequery.review") == "accepted":
        verdict = Verdict.ACCEPTED
    expression, _ = split_position(expression)  # it spoke of the region, not of a tile
    parts = shapely.get_parts(outline_px)
    return [
        Mark(expression, part, verdict, "slidequery.expression" not in metadata) for part in parts
    ]


def _plain(text: Any) -> str:
    text = "" if text is None else str(text).strip()
    if text.lower().startswith("<html>"):
        text = html.unescape(re.sub(r"<[^>]*>", " ", text))
    return " ".join(text.split())
