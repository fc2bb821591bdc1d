"""QuPath annotations as expressions with outlines."""

import html
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import shapely
from pydantic import BaseModel, Field, ValidationError

from pknet.positions import split_position
from plugin_server.annotations.geojson import class_name, features_in
from plugin_server.annotations.roi import read_roi
from plugin_server.core.text import read_text
from plugin_server.core.validation import explain_invalid
from plugin_server.errors import RequestError

_EXPORT_ADVICE = "In QuPath, use File > Export objects as GeoJSON."
_AREAS = "Polygon", "MultiPolygon", "GeometryCollection"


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
    try:
        features = list(features_in(json.loads(read_text(path)), nested=True))
    except json.JSONDecodeError as error:
        cause = f"{path}, line {error.lineno}: it is not JSON ({error.msg})"
        raise RequestError(f"{cause}. {_EXPORT_ADVICE}") from None
    except (ValueError, KeyError, AttributeError, RecursionError):
        raise RequestError(f"{path} does not hold GeoJSON features. {_EXPORT_ADVICE}") from None
    marks: list[Mark] = []
    skipped: Counter[str] = Counter()
    reviewed = False
    for number, feature in enumerate(features, 1):
        try:
            marks += _marks(feature, prefer_description)
            reviewed |= "slidequery.review" in (feature["properties"].get("metadata") or {})
        except _Skipped as what:
            skipped[str(what)] += 1
        except (RequestError, TypeError, AttributeError):
            raise RequestError(
                f"{path}, feature {number}: its outline or properties are not valid. "
                "Redraw or delete it, and export again."
            ) from None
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
        kinds = "; ".join(f"{what}: {count}" for what, count in skipped.items())
        notes.append(f"Left out of {path.name}: {kinds}.")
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


def _marks(feature: dict[str, Any], prefer_description: bool) -> list[Mark]:
    properties, geometry = feature.get("properties") or {}, feature.get("geometry") or {}
    metadata, plane = properties.get("metadata") or {}, geometry.get("plane") or {}
    if properties.get("objectType", properties.get("object_type", "annotation")) != "annotation":
        raise _Skipped("detections")
    if metadata.get("slidequery.kind", "hit") != "hit":
        raise _Skipped("answers and their evidence")
    if geometry.get("type") not in _AREAS:
        raise _Skipped("objects without an area")
    if plane.get("z") or plane.get("t"):
        raise _Skipped("objects on other planes")
    description = metadata.get("ANNOTATION_DESCRIPTION") or properties.get("description")
    texts = [_plain(properties.get("name")), _plain(description)]
    expression = next(filter(None, texts[::-1] if prefer_description else texts), "")
    verdict = Verdict.ACCEPTED
    if "slidequery.expression" in metadata:  # a hit's name and description are only about it
        expression, verdict = _plain(metadata["slidequery.expression"]), Verdict.UNREVIEWED
    kind = class_name(feature)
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
    parts = shapely.get_parts(read_roi(json.dumps(geometry)))
    return [
        Mark(expression, part, verdict, "slidequery.expression" not in metadata) for part in parts
    ]


def _plain(text: Any) -> str:
    text = "" if text is None else text.strip()
    if text.lower().startswith("<html>"):
        text = html.unescape(re.sub(r"<[^>]*>", " ", text))
    return " ".join(text.split())
