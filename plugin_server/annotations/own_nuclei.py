"""Nuclei from another detector, such as StarDist or InstanSeg, as QuPath exports them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from plugin_server.annotations.drawings import Drawing, read_drawings
from plugin_server.api.ask import MAX_CLASSES, OwnNuclei
from plugin_server.core.classes import DEBRIS
from plugin_server.core.text import read_text
from plugin_server.errors import RequestError

UNCLASSIFIED = "Unclassified"
EXPORT_ADVICE = "In QuPath, select the detections and use File > Export objects as GeoJSON."
_MOST_FRAGMENTS = 8


def read_own_nuclei(path: Path) -> OwnNuclei:
    """The detections and cells of a file of drawings, or all its objects if it marks none."""
    drawings = read_drawings(read_text(path), str(path))
    objects = [each for each in drawings.objects if not each.negative]
    marked = [each for each in objects if each.kind in ("detection", "cell")]
    counted = (each for each in marked or objects if not (each.is_ignored or _is_debris(each)))
    # A detection that was exported both nested and by itself is one nucleus.
    rows = dict.fromkeys(row for each in counted for row in _rows(each))
    if not rows:
        raise RequestError(f"{path} holds no nuclei. {EXPORT_ADVICE}")
    if any(len(row[-1]) > 200 for row in rows):
        raise RequestError(f"{path} has a class name of over 200 characters. Shorten it in QuPath.")
    x, y, area, names = map(list, zip(*rows, strict=True))
    classes = sorted(set(names))
    if len(classes) > MAX_CLASSES:
        raise RequestError(f"{path} has {len(classes)} classes. Merge them to {MAX_CLASSES}.")
    label = list(map(classes.index, names))
    return OwnNuclei(classes=classes, x=x, y=y, area=area, label=label, viewer=drawings.viewer)


def _is_debris(drawing: Drawing) -> bool:
    """Whether slidequery flagged it so, and the user has not given it another class since."""
    return drawing.class_name == DEBRIS and drawing.metadata.get("slidequery.kind") == "nucleus"


def _rows(drawing: Drawing) -> Iterator[tuple[float, float, float, str]]:
    """The x, y, area and class of each nucleus in an object."""
    nucleus = drawing.parts("nucleusGeometry")
    parts = [part for part in nucleus or drawing.parts() if "Line" not in part.geom_type]
    if len(parts) > 1 and _are_fragments(parts, drawing.is_detection):
        parts = [shapely.GeometryCollection(parts)]
    # The outline of a whole cell gives a place, but not the size of its nucleus.
    whole_cell = drawing.kind == "cell" and not nucleus
    name = drawing.class_name or UNCLASSIFIED
    for part in parts:
        centre = part.centroid
        yield centre.x, centre.y, 0.0 if whole_cell else part.area, name


def _are_fragments(parts: list[shapely.Geometry], one_detection: bool) -> bool:
    """Whether polygons are one nucleus in pieces, and not a class's nuclei as CellViT writes."""
    areas = shapely.area(parts)
    if len(parts) > _MOST_FRAGMENTS or not areas.any():
        return False
    close = shapely.distance(parts[areas.argmax()], parts).max() <= np.sqrt(areas.max())
    return bool(close and (one_detection or areas.max() > 0.8 * areas.sum()))
