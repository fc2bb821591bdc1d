"""GeoJSON features that QuPath 0.6 and 0.7 import. One bad feature would lose the whole file."""

import hashlib
import html
import json
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from typing import Any

import shapely
from shapely.geometry import mapping, shape

from plugin_server.api.features import Feature
from plugin_server.core.area import polygons_of
from plugin_server.core.geometry import BoxPx

COLOURS = {
    "Epithelial": (255, 110, 0),
    "Lymphocyte": (0, 110, 255),
    "Stromal": (0, 160, 70),
    "Match": (140, 190, 0),
    "Answer": (20, 20, 20),
    "Evidence": (0, 200, 200),
}
"""Every class that we write. QuPath refuses a class without a colour."""
_NAME_CHARS = 40
_IDS = uuid.UUID("5f1d7c0e-6b0b-4a53-9a55-0c6f3c1de7a4").bytes


@dataclass(frozen=True)
class Annotation:
    """An outline in QuPath's pixels, and what to say of it."""

    outline_px: shapely.Geometry | BoxPx
    name: str
    classification: str
    """A key of `COLOURS`."""
    description: str = ""
    """Plain text; it is escaped here."""
    measurements: Mapping[str, float] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Keys get the prefix `slidequery.`, by which our objects are told from the user's."""

    def feature(self, *identity: str) -> Feature:
        """As GeoJSON. The id follows from `identity` (slide and query) and the place."""
        geometry, (left, top, right, bottom) = _geometry(self.outline_px)
        name, shared = _texts(self.name, self.description, tuple(self.metadata.items()))
        # QuPath keeps no history, so this is how a box that the user corrected is recognised.
        place = f"{left:.2f},{top:.2f},{right - left:.2f},{bottom - top:.2f}"
        is_box = isinstance(self.outline_px, BoxPx)
        return {
            "type": "Feature",
            "id": stable_id(*identity, place if is_box else repr(geometry["coordinates"])),
            "geometry": geometry,
            "properties": {
                "objectType": "annotation",
                "name": name,
                "classification": classification(self.classification),
                "measurements": {
                    key: round(float(value) * 1e4) / 1e4
                    for key, value in self.measurements.items()
                    if math.isfinite(float(value) * 1e4)
                },
                "metadata": {"slidequery.place": place, **shared},
            },
        }


@lru_cache(16)
def _texts(
    name: str, description: str, metadata: tuple[tuple[str, str], ...]
) -> tuple[str, dict[str, str]]:
    """The name and metadata as QuPath gets them. Thousands of boxes have the same."""
    shared = {f"slidequery.{key}": _encodable(text) for key, text in metadata}
    if description:
        shared["ANNOTATION_DESCRIPTION"] = literal_html(_encodable(description))
    name = " ".join(_encodable(name).split())
    return name if len(name) <= _NAME_CHARS else name[: _NAME_CHARS - 1] + "…", shared


def box_of(feature: Feature) -> BoxPx:
    return BoxPx.from_corners(*shape(feature["geometry"]).bounds)


def classification(name: str) -> dict[str, Any]:
    return {"name": name, "color": list(COLOURS[name])}


def stable_id(*parts: str) -> str:
    """The version 5 UUID of `parts` as a JSON array. `uuid` itself takes four times as long."""
    name = f"[{', '.join(map(encode_basestring_ascii, parts))}]"
    digits = hashlib.sha1(_IDS + name.encode(), usedforsecurity=False).hexdigest()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-5{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


def literal_html(text: str) -> str:
    """QuPath renders a description as a live web page. This form shows `text` and nothing else."""
    return f'<html><div style="white-space:pre-wrap">{html.escape(text, quote=False)}</div></html>'


def _encodable(text: str) -> str:
    """Lone surrogates, which undecodable file names and model text can hold, are not UTF-8."""
    return text.encode(errors="replace").decode()


def _geometry(outline: shapely.Geometry | BoxPx) -> tuple[dict[str, Any], Sequence[float]]:
    """GeoJSON, and its bounds: valid at the two decimals that QuPath keeps, and never empty."""
    if not isinstance(outline, BoxPx):
        rounded = shapely.set_precision(polygons_of(shapely.make_valid(outline)), 0.01)
        if not rounded.is_empty and not rounded.equals(rounded.envelope):
            turned = shapely.orient_polygons(rounded.normalize())
            return json.loads(json.dumps(mapping(turned))), rounded.bounds
        outline = BoxPx.from_corners(*(outline if rounded.is_empty else rounded).bounds)
    left, top, right, bottom = (round(float(at), 2) for at in outline.corners)
    right, bottom = max(right, round(left + 0.01, 2)), max(bottom, round(top + 0.01, 2))
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return {"type": "Polygon", "coordinates": [ring]}, (left, top, right, bottom)
