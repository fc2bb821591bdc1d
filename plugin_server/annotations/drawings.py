"""The one reader of what users draw, for regions, examples, nuclei and training alike.

A file may be plain, .gz or .zip, in UTF-8, UTF-16 or Windows-1252. An outline that is open or
crosses itself is closed by a straight line, and keeps all that it goes round.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import ParseError

import shapely

from pathrag.transcript import printable
from plugin_server.annotations.geojson import class_name, features_in, object_type, property_of
from plugin_server.annotations.outlines import parts_of, valid_outlines
from plugin_server.annotations.viewer_xml import read_xml
from plugin_server.api.ask import Viewer
from plugin_server.api.features import Feature
from plugin_server.core.area import polygons_of, union_of
from plugin_server.core.geometry import Plane
from plugin_server.core.text import encodable
from plugin_server.errors import RequestError

ADVICE = "In QuPath, use File > Export objects as GeoJSON. ImageScope's and ASAP's XML serve too."
SOME_PLANE = Plane(depth=2**31)
"""For a reader that has no slide at hand."""
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError


@dataclass(frozen=True, slots=True)
class Drawing:
    """One object of a file. What the file does not say is empty."""

    feature: Feature
    where: str
    """Its file and its number there, for a message."""
    name: str
    class_name: str
    kind: str
    """QuPath's type of object, in lower case."""
    metadata: Mapping[str, Any]

    @classmethod
    def of(cls, feature: Feature, where: str = "") -> "Drawing":
        return cls(
            feature,
            where,
            tidy((feature.get("properties") or {}).get("name")),
            tidy(class_name(feature)),
            object_type(feature),
            dict(property_of(feature, "metadata") or {}),
        )

    @property
    def negative(self) -> bool:
        """Whether it marks a hole in other regions."""
        return self.metadata.get("slidequery.negative") is True

    @property
    def is_context(self) -> bool:
        """Whether it is there only to say what the tumour is, and is no part of an ROI's area."""
        return self.metadata.get("slidequery.context") is True

    @property
    def own(self) -> dict[str, str]:
        """The metadata that the user gave it, without its description."""
        pairs = ((tidy(key), tidy(value)) for key, value in self.metadata.items())
        ours = "slidequery.", "ANNOTATION_DESCRIPTION"
        return {key: text for key, text in pairs if key and text and not key.startswith(ours)}

    @property
    def is_area(self) -> bool:
        kind = (self.feature.get("geometry") or {}).get("type")
        return kind not in (None, "Point", "MultiPoint", "LineString", "MultiLineString")

    @property
    def is_own_line(self) -> bool:
        """Whether it is a line that the user drew, and none of our results."""
        kind = (self.feature.get("geometry") or {}).get("type")
        return kind in ("LineString", "MultiLineString") and "slidequery.kind" not in self.metadata

    @property
    def is_detection(self) -> bool:
        return self.kind in ("detection", "cell", "tile")

    @property
    def is_ignored(self) -> bool:
        """QuPath ends such a class in *. Its `Region*`, however, marks where to work."""
        return any(name.endswith("*") and name != "region*" for name in _levels(self.class_name))

    def is_of(self, wanted: str) -> bool:
        """Whether its class is `wanted`, or like "Tumor: Invasive" for "Tumor", is under it."""
        levels = _levels(wanted)
        return _levels(self.class_name)[: len(levels)] == levels

    def parts(self, member: str = "geometry") -> list[shapely.Geometry]:
        """Its single polygons, lines and points as they were drawn, in QuPath's pixels."""
        with _explained(self.where, "GeoJSON"):
            return parts_of(self.feature[member]) if self.feature.get(member) else []


@dataclass(frozen=True)
class Drawings:
    """What a file holds for one plane, in the file's order."""

    objects: list[Drawing]
    left_out: Counter[str]
    """How many objects of each kind are not among them."""
    viewer: Viewer
    """Empty for GeoJSON."""


def read_drawings(text: str, subject: str, plane: Plane = SOME_PLANE) -> Drawings:
    """Read GeoJSON, or the XML of ImageScope or ASAP. `subject` names it in messages.

    Nested objects count, once each. Missing TMA cores and objects on other planes do not.
    """
    text = text.removeprefix("\ufeff")
    is_xml = text[:1000].lstrip().startswith("<")
    objects: list[tuple[tuple[int, int], Drawing]] = []
    left_out: Counter[str] = Counter()
    with _explained(subject, "XML" if is_xml else "GeoJSON"):
        viewer: Viewer
        viewer, content = read_xml(text, plane) if is_xml else ("", json.loads(text))
        features = list(features_in(content))
        seen = {str(feature.get("id")): feature for feature, missing in features if missing}
        for number, (feature, missing) in enumerate(features, 1):
            drawing = Drawing.of(feature, f"{subject}, feature {number},")
            # An export of all objects with their children holds each child twice.
            first = seen.setdefault(str(feature.get("id")), feature)
            if missing:
                left_out.update(["missing TMA cores"] * (drawing.kind == "tmacore"))
            elif drawing.kind != "root" and not (feature.get("id") and _repeats(feature, first)):
                at = (feature.get("geometry") or {}).get("plane") or {}
                objects.append(((int(at.get("z") or 0), int(at.get("t") or 0)), drawing))
    # The planes of a focal stack show the same tissue, so any one of them will do.
    planes = {(z, t) for (z, t), _ in objects if z < plane.depth and not t}
    chosen = planes.pop() if len(planes) == 1 else (plane.z, 0)
    kept = [drawing for at, drawing in objects if at == chosen]
    left_out += Counter({"objects on other planes": len(objects) - len(kept)})
    return Drawings(kept, left_out, viewer)


def areas_of(
    drawings: Sequence[Drawing], holes: Sequence[Drawing] = ()
) -> list[tuple[Drawing, shapely.Geometry]]:
    """Each drawing with its valid outline less `holes`, which may leave it empty.

    A negative region cuts only its own layer, and spares an island that was drawn inside it.
    """
    outlines = valid_outlines([each.parts() for each in (*drawings, *holes)])
    cutters = outlines[len(drawings) :]
    tree, areas = shapely.STRtree(cutters), []
    for drawing, outline in zip(drawings, outlines, strict=False):
        layers = None, drawing.metadata.get("slidequery.layer")
        own = [
            cutters[at]
            for at in tree.query(outline)
            if not holes[at].negative
            or (
                holes[at].metadata.get("slidequery.layer") in layers
                and not cutters[at].covers(outline)
            )
        ]
        areas.append((drawing, polygons_of(outline.difference(union_of(own))) if own else outline))
    return areas


def counted(left_out: Counter[str]) -> str:
    """As in "detections: 3; points and lines: 1"."""
    return "; ".join(f"{what}: {count}" for what, count in left_out.items())


def tidy(value: Any) -> str:
    """A name on one line, which is the same whichever system typed its accents."""
    text = "" if value is None else printable(encodable(str(value)))
    return " ".join(unicodedata.normalize("NFC", text).split())


def _levels(name: str) -> list[str]:
    return [level.strip() for level in tidy(name).casefold().split(":")]


def _repeats(feature: Feature, first: Feature) -> bool:
    same = feature.get("geometry") == first.get("geometry")
    return first is not feature and same and class_name(feature) == class_name(first)


@contextmanager
def _explained(subject: str, form: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        cause = f"is not JSON: {error.msg} on line {error.lineno}"
        raise RequestError(f"{subject} {cause}. {ADVICE}") from None
    except (*_MALFORMED, ParseError, shapely.errors.ShapelyError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise RequestError(f"{subject} is not valid {form} ({cause}). {ADVICE}") from None
