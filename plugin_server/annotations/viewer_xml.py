"""The XML of Aperio ImageScope and of ASAP, as GeoJSON features.

The metadata `slidequery.negative` marks a negative region, and `slidequery.layer` what it cuts.

A layer of ImageScope and a group of ASAP are classes. ASAP's groups Exclusion, Exclude and Ignore,
and CAMELYON16's _2, are negative.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from plugin_server.api.ask import Viewer
from plugin_server.api.features import Feature
from plugin_server.core.geometry import Plane
from plugin_server.errors import RequestError

_SHAPES = {"0": "Polygon", "1": "Rectangle", "2": "Ellipse"}
"""ImageScope's numbers. The others are arrows, rulers and counters."""
_AREAS = "Polygon", "Rectangle", "Ellipse", "Spline"
_EXCLUDED = re.compile(r"exclu(sions?|ded?)|ignored?", re.IGNORECASE)


def read_xml(text: str, plane: Plane) -> tuple[Viewer, list[Feature]]:
    """The viewer that wrote it, and its objects in QuPath's pixels."""
    root = fromstring(text.lstrip())
    if root.tag == "ASAP_Annotations":
        return "asap", list(_of_asap(root, origin_of("asap", plane)))
    if root.tag == "Annotations" and root.find("Annotation/Coordinates") is None:
        return "imagescope", list(_of_imagescope(root, origin_of("imagescope", plane)))
    raise ValueError(f"its root is <{root.tag}>, which is neither ImageScope's nor ASAP's")


def origin_of(viewer: Viewer, plane: Plane) -> tuple[int, int]:
    """Where QuPath's image starts in the pixels of `viewer`. ASAP shows the file uncropped."""
    if viewer == "imagescope" and (plane.left or plane.top):
        raise RequestError(
            "ImageScope lays this slide out in a way of its own, so its drawings cannot be placed. "
            "Draw them in QuPath or ASAP."
        )
    return (plane.left, plane.top) if viewer else (0, 0)


def _of_imagescope(root: Element, origin: tuple[int, int]) -> Iterator[Feature]:
    for number, layer in enumerate(root.iterfind("Annotation"), 1):
        # A layer of results repeats the regions that were analysed.
        regions = [r for r in layer.iter("Region") if r.get("InputRegionId", "0") == "0"]
        cuts_all = all(region.get("NegativeROA") == "1" for region in regions)
        for region in regions:
            shape = region.get("Type", "0")
            yield _feature(
                _SHAPES.get(shape, shape),
                _points(region.iterfind("Vertices/*"), origin),
                name=region.get("Text"),
                classification=layer.get("Name"),
                negative=region.get("NegativeROA") == "1",
                layer=None if cuts_all else number,
            )


def _of_asap(root: Element, origin: tuple[int, int]) -> Iterator[Feature]:
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.iter("Group")}
    annotations = list(root.iter("Annotation"))
    # CAMELYON16 has tumour in the groups _0 and _1, and the holes in it in _2.
    is_camelyon = {each.get("PartOfGroup") for each in annotations} <= {"_0", "_1", "_2", "None"}
    for each in annotations:
        groups: list[str] = []
        group = each.get("PartOfGroup")
        while group and group != "None" and group not in groups:
            groups.insert(0, group)
            group = parents.get(group)
        corners = sorted(each.iter("Coordinate"), key=lambda at: int(at.get("Order", 0)))
        yield _feature(
            each.get("Type", "Polygon"),
            _points(corners, origin),
            name=each.get("Name"),
            classification=groups,
            negative=any(map(_EXCLUDED.fullmatch, groups)) or (is_camelyon and groups == ["_2"]),
        )


def _points(vertices: Iterable[Element], origin: tuple[int, int]) -> list[list[float]]:
    """Both programs write the decimal mark of the computer's language."""
    axes = list(zip("XY", origin, strict=True))
    return [[float(at.attrib[a].replace(",", ".")) - zero for a, zero in axes] for at in vertices]


def _feature(
    shape: str,
    points: list[list[float]],
    negative: bool,
    layer: int | None = None,
    **properties: Any,
) -> Feature:
    properties["metadata"] = {"slidequery.negative": negative, "slidequery.layer": layer}
    if shape in ("Rectangle", "Ellipse") and len(points) == 2:
        (left, top), (right, bottom) = points
        points = [[left, top], [right, top], [right, bottom], [left, bottom]]
    geometry: dict[str, Any] = {"type": "Polygon", "coordinates": [points]}
    if shape not in _AREAS:
        is_line = shape in ("3", "4", "Measurement") and len(points) > 1
        geometry = {"type": "LineString" if is_line else "MultiPoint", "coordinates": points}
    geometry["isEllipse"] = shape == "Ellipse"
    return {"type": "Feature", "geometry": geometry, "properties": properties}
