"""The points, detections and areas with which a user shows what some cells are."""

from collections import Counter
from dataclasses import dataclass

import shapely

from plugin_server.annotations.drawings import SOME_PLANE, Drawing, areas_of, read_drawings, tidy
from plugin_server.annotations.examples import colour_of
from plugin_server.api.features import Feature
from plugin_server.core.classes import DEBRIS, UNKNOWN, Colour
from plugin_server.core.geometry import Plane

MOST_PICKED = 200
"""More of our own nuclei than this on a slide are a whole result, and not a user's choice."""
_NO_TYPES = {name.casefold() for name in (UNKNOWN, DEBRIS, "Rejected", "Region*")}


@dataclass(frozen=True)
class CellExample:
    """A point on one nucleus of the class `name`, or an area whose nuclei all have that class."""

    name: str
    outline_px: shapely.Geometry
    colour: Colour | None = None


@dataclass(frozen=True)
class DrawnCells:
    """What a file of drawings holds by way of examples of cells."""

    examples: list[CellExample]
    features: list[Feature]
    """The objects that the examples rest on."""
    left_out: Counter[str]
    """How many objects of each kind are not examples."""


def read_cell_examples(
    text: str, plane: Plane = SOME_PLANE, names_as_classes: bool = False
) -> DrawnCells:
    """A detection stands for a point at its centre. An ignored area is a hole in the others."""
    drawings = read_drawings(text.strip() or "[]", "The file of examples", plane)
    drawn, areas, holes = DrawnCells([], [], drawings.left_out), [], []
    picked = sum(_kind(each) == "nucleus" for each in drawings.objects) <= MOST_PICKED
    for each in drawings.objects:
        name = each.class_name or each.name * (names_as_classes and not _kind(each))
        is_area = each.is_area and each.kind not in ("detection", "cell")
        is_area &= _kind(each) not in ("nucleus", "suggestion")
        if is_area and (each.negative or each.is_ignored):
            holes.append(each)
        elif fault := _fault(each, name, picked):
            drawn.left_out[fault] += 1
            continue
        elif is_area:
            areas.append((each, name))
        else:
            points = _points(each)
            drawn.examples.extend(CellExample(name, it, colour_of(each)) for it in points)
            drawn.left_out.update(["lines and empty objects"] * (not points))
        drawn.features.append(each.feature)
    outlines = areas_of([each for each, _ in areas], holes)
    for (each, outline_px), (_, name) in zip(outlines, areas, strict=True):
        if outline_px.area:
            drawn.examples.append(CellExample(name, outline_px, colour_of(each)))
        else:
            drawn.left_out["areas that are empty or ignored"] += 1
    return drawn


def _kind(drawing: Drawing) -> object:
    """Which of our results it is, or None for a user's own object."""
    return drawing.metadata.get("slidequery.kind")


def _fault(drawing: Drawing, name: str, picked: bool) -> str:
    """Why an object is no example, or "" if it is one."""
    if not name:
        return "objects without a class"
    if name.casefold() in _NO_TYPES or drawing.is_ignored:
        return f"objects of the class {name}"
    unchanged = tidy(drawing.metadata.get("slidequery.class")) in ("", name)
    if _kind(drawing) == "nucleus":
        counts = picked or not unchanged or drawing.metadata.get("slidequery.review") == "accepted"
        return "" if counts else "detected nuclei whose class you did not change"
    return "results whose class you did not change" if _kind(drawing) and unchanged else ""


def _points(drawing: Drawing) -> list[shapely.Geometry]:
    parts = drawing.parts("nucleusGeometry") or drawing.parts()
    if shapely.area(parts).any():
        return [shapely.GeometryCollection(parts).centroid]
    return [part for part in parts if part.geom_type == "Point" and not part.is_empty]
