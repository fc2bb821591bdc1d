"""The annotations that a user draws to show what some tissue looks like."""

import json
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

import shapely

from pathrag.transcript import printable
from plugin_server.annotations.geojson import class_name, features_in, is_detection
from plugin_server.annotations.roi import read_roi
from plugin_server.core.geometry import BoxPx
from plugin_server.core.text import encodable
from plugin_server.errors import RequestError

_ADVICE = "In QuPath, draw areas and use File > Export objects as GeoJSON."
_POINTS_AND_LINES = "Point", "MultiPoint", "LineString", "MultiLineString"
_REJECTED, _ANY_CLASS = "Rejected", "Match"
_KINDS_OF_TISSUE = "hit", "tissue"
"""The results whose class names tissue. An accepted answer is no example of "Answer"."""


@dataclass(frozen=True)
class Example:
    """An area in QuPath's pixels that is of the class `name`, or if `rejected`, is not."""

    name: str
    """Empty for a rejected area that is of none of the classes."""
    outline_px: shapely.Geometry
    rejected: bool = False
    colour: tuple[int, int, int] | None = None


@dataclass(frozen=True)
class Drawn:
    """What a piece of GeoJSON holds by way of examples."""

    examples: list[Example]
    left_out: Counter[str]
    """How many objects of each kind are not examples."""
    without_area: list[str]
    """The class of each point and line."""


class _NotAnExample(Exception):
    """The argument says what the object is."""


def read_examples(text: str, *, classified: bool) -> Drawn:
    """The examples in GeoJSON.

    With `classified`, an example must have a class or a name, and one of our own results counts
    only once the user has accepted it, rejected it or given it another class.
    """
    try:
        features = list(features_in(json.loads(text.removeprefix("\ufeff")), nested=classified))
    except json.JSONDecodeError as error:
        raise RequestError(
            f"The examples are not JSON: {error.msg} on line {error.lineno}. {_ADVICE}"
        ) from None
    except (ValueError, KeyError, AttributeError, RecursionError):
        raise RequestError(f"The examples are not GeoJSON features. {_ADVICE}") from None
    drawn = Drawn([], Counter(), [])
    for number, feature in enumerate(features, 1):
        try:
            properties, geometry = feature.get("properties") or {}, feature.get("geometry") or {}
            name, rejected = _meaning(feature, classified)
            plane = geometry.get("plane") or {}
            if plane.get("z") or plane.get("t"):
                raise _NotAnExample("objects on other planes")
            if not geometry or geometry.get("type") in _POINTS_AND_LINES:
                drawn.without_area.append(name)
                raise _NotAnExample("points and lines")
            outline_px = read_roi(json.dumps(geometry))
            drawn.examples.append(Example(name, outline_px, rejected, _colour(properties)))
        except _NotAnExample as what:
            drawn.left_out[str(what)] += 1
        except (RequestError, TypeError, AttributeError):
            raise RequestError(
                f"Example {number} has no valid outline with an area, or its properties are not "
                "valid. Redraw or delete it, and export again."
            ) from None
    return drawn


def left_out_note(left_out: Counter[str]) -> list[str]:
    """A sentence about the objects that are not examples, if there are any."""
    kinds = "; ".join(f"{what}: {count}" for what, count in left_out.items())
    return [f"Not used as examples: {kinds}."] if kinds else []


def no_area_error(what: str) -> RequestError:
    """For when `what` was shown with points or lines alone."""
    return RequestError(
        f"{what} is only a point or a line, which has no area to learn from. "
        "Draw it with the brush, the wand, or a rectangle, ellipse or polygon."
    )


def require_on_slide(examples: list[Example], extent: BoxPx, slide_name: str) -> None:
    """Raise if an example is off the slide, since the others are then misplaced too."""
    whole = shapely.box(*extent.corners)
    if off := [each for each in examples if not each.outline_px.intersection(whole).area]:
        x, y = off[0].outline_px.centroid.coords[0]
        raise RequestError(
            f"{len(off)} of {len(examples)} examples {'lies' if len(off) == 1 else 'lie'} off "
            f"{slide_name}, which is {extent.width:.0f} x {extent.height:.0f} px; the first is at "
            f"{x:.0f},{y:.0f}. Check that they were drawn on this slide."
        )


def _meaning(feature: dict[str, Any], classified: bool) -> tuple[str, bool]:
    """An object's class, and whether it is an example of what that class is not."""
    properties = feature.get("properties") or {}
    metadata, given = properties.get("metadata") or {}, _tidy(class_name(feature))
    kind, review = metadata.get("slidequery.kind"), metadata.get("slidequery.review")
    rejected = given == _REJECTED or review == "rejected"
    name = "" if given == _REJECTED else given
    if classified and is_detection(feature):
        raise _NotAnExample("detections")
    if kind is None:
        name = name or _tidy(properties.get("name"))
    else:
        ours = _tidy(metadata.get("slidequery.class"))
        reclassified = bool(ours) and name not in ("", ours)
        reviewed = kind in _KINDS_OF_TISSUE and (rejected or review == "accepted")
        if classified and not (reviewed or reclassified):
            raise _NotAnExample("results that were neither accepted nor rejected")
        name = (rejected and ours) or name
        if name in ("", _ANY_CLASS):
            name = _tidy(metadata.get("slidequery.expression"))
    if not classified:
        return name, rejected
    if name == "Region*" or (rejected and name == "Unknown"):
        raise _NotAnExample(f"annotations of the class {name}")
    if name.endswith("*") or name.casefold() == "unknown":  # QuPath's classes to be ignored
        return "", True
    if not (name or rejected):
        raise _NotAnExample("annotations without a class or a name")
    return name, rejected


def _colour(properties: dict[str, Any]) -> tuple[int, int, int] | None:
    match properties.get("classification"):
        case {"color": [int(red), int(green), int(blue), *_]}:
            return red % 256, green % 256, blue % 256
    return None


def _tidy(text: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", printable(encodable(str(text or "")))).split())
