"""GeoJSON features that QuPath 0.6 and 0.7 import. One bad feature would lose the whole file."""

import colorsys
import hashlib
import html
import math
import re
import uuid
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from typing import Any

import pydantic_core
import shapely

from plugin_server.annotations.rounding import Placed, geometries
from plugin_server.api.features import Feature
from plugin_server.core.classes import class_named
from plugin_server.core.geometry import BoxPx
from plugin_server.core.text import encodable

_COLOURS = {"Match": (140, 190, 0), "Answer": (20, 20, 20), "Evidence": (0, 200, 200)}
"""Of the classes of results that no model has."""
_NAME_CHARS = 40
_BREAKS = re.compile(r"[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
"""QuPath's export of measurements does not escape these, so no value may hold one."""
_IDS = uuid.UUID("5f1d7c0e-6b0b-4a53-9a55-0c6f3c1de7a4").bytes


@dataclass(frozen=True)
class Annotation:
    """An outline in QuPath's pixels, and what to say of it."""

    outline_px: shapely.Geometry | BoxPx
    name: str
    classification: str
    """Any name. In QuPath, a colon parts a class from one derived from it."""
    description: str = ""
    """Plain text; it is escaped here."""
    measurements: Mapping[str, float] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Keys get the prefix `slidequery.`, by which our objects are told from the user's."""
    colour: tuple[int, int, int] | None = None
    """Red, green and blue, in place of the class's own."""

    def feature(self, *identity: str) -> Feature:
        """As GeoJSON. The id follows from `identity` (slide and query) and the place."""
        return features_of([self], *identity)[0]

    def _feature(self, placed: Placed, identity: Sequence[str]) -> Feature:
        geometry, (left, top, right, bottom) = placed
        name, shared = _texts(self.name, self.description, tuple(self.metadata.items()))
        # QuPath keeps no history, so this is how a box that the user corrected is recognised.
        place = f"{left:.2f},{top:.2f},{right - left:.2f},{bottom - top:.2f}"
        is_box = isinstance(self.outline_px, BoxPx)
        return {
            "type": "Feature",
            "id": stable_id(*identity, place if is_box else _written(geometry["coordinates"])),
            "geometry": geometry,
            "properties": {
                "objectType": "annotation",
                **({"name": name} if name else {}),
                "classification": classification(self.classification, self.colour),
                "measurements": {
                    key: round(float(value) * 1e4) / 1e4
                    for key, value in self.measurements.items()
                    if math.isfinite(float(value) * 1e4)
                },
                "metadata": {"slidequery.place": place, **shared},
            },
        }


def features_of(annotations: Sequence[Annotation], *identity: str) -> list[Feature]:
    """The `feature` of each. Shapely is much quicker on many outlines at once."""
    places = geometries([annotation.outline_px for annotation in annotations])
    return [each._feature(place, identity) for each, place in zip(annotations, places, strict=True)]


@lru_cache(16)
def _texts(
    name: str, description: str, metadata: tuple[tuple[str, str], ...]
) -> tuple[str, dict[str, str]]:
    """The name and metadata as QuPath gets them. Thousands of boxes have the same."""
    shared = {f"slidequery.{key}": _BREAKS.sub(" ", encodable(text)) for key, text in metadata}
    if description:
        shared["ANNOTATION_DESCRIPTION"] = literal_html(encodable(description))
    name = " ".join(encodable(name).split())
    return name if len(name) <= _NAME_CHARS else name[: _NAME_CHARS - 1] + "…", shared


def _written(coordinates: list[Any]) -> str:
    """What `repr` gives, on which released ids rest, in a fifth of its time."""
    return pydantic_core.to_json(coordinates).decode().replace(",", ", ")


def classification(name: str, colour: tuple[int, int, int] | None = None) -> dict[str, Any]:
    """A class as QuPath's GeoJSON has it. QuPath refuses one without a colour."""
    return {"name": _BREAKS.sub(" ", name), "color": list(colour or colour_of(name))}


@lru_cache(256)
def colour_of(class_name: str) -> tuple[int, int, int]:
    """Red, green and blue. A class that is not ours gets a hue that follows from its name."""
    if colour := _COLOURS.get(class_name) or class_named(class_name).colour:
        return colour
    hue = zlib.crc32(encodable(class_name).encode()) / 2**32
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, 0.85))
    return red, green, blue


def stable_id(*parts: str) -> str:
    """The version 5 UUID of `parts` as a JSON array. `uuid` itself takes four times as long."""
    name = f"[{', '.join(map(encode_basestring_ascii, parts))}]"
    digits = hashlib.sha1(_IDS + name.encode(), usedforsecurity=False).hexdigest()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-5{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


def literal_html(text: str) -> str:
    """QuPath renders a description as a live web page. This form shows `text` and nothing else."""
    lines = html.escape(text, quote=False).expandtabs(4).splitlines()
    return f'<html><div style="white-space:pre-wrap">{"<br>".join(lines)}</div></html>'
