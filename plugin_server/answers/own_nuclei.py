"""Nuclei from another detector, such as StarDist or InstanSeg, as QuPath exports them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from pathrag.nuclei import CLASSES, Nuclei
from pathrag.nuclei.table import ROW_WIDTH
from pathrag.scene import Labels
from pathrag.transcript import printable
from plugin_server.answers.messages import MAX_CLASSES, OwnNuclei
from plugin_server.errors import RequestError
from plugin_server.geojson import features_in
from plugin_server.geometry import PixelSize
from plugin_server.subject import Subject
from plugin_server.text_files import read_text

UNCLASSIFIED = "Unclassified"
_ADVICE = "In QuPath, select the detections and use File > Export objects as GeoJSON."
_LARGEST_UM2 = 2000
_KIN = {
    "Epithelial": ("epitheli", "tumor", "tumour", "neoplastic"),
    "Lymphocyte": ("lymphocyt", "immune", "inflammatory", "til"),
    "Stromal": ("stroma", "connective", "fibroblast", "spindle"),
}
"""Beginnings of class names that steer retrieval as ours do. Counts keep the user's names."""


def read_own_nuclei(path: Path) -> OwnNuclei:
    """The detections and cells of a GeoJSON file, or all its objects if it marks none as such."""
    try:
        features = list(features_in(json.loads(read_text(path)), nested=True))
        kinds = [(feature.get("properties") or {}) for feature in features]
        marked = [
            feature
            for feature, kind in zip(features, kinds, strict=True)
            if _object_type(feature, kind) in ("detection", "cell")
        ]
        # A detection that was exported both nested and by itself is one nucleus.
        rows = dict.fromkeys(row for feature in marked or features for row in _rows(feature))
    except json.JSONDecodeError as error:
        raise RequestError(
            f"{path} is not JSON: {error.msg} on line {error.lineno}. {_ADVICE}"
        ) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise RequestError(f"{path} is not valid GeoJSON ({error}). {_ADVICE}") from None
    except shapely.errors.ShapelyError as error:
        raise RequestError(f"{path} has a malformed shape ({error}). {_ADVICE}") from None
    if not rows:
        raise RequestError(f"{path} holds no nuclei. {_ADVICE}")
    if any(len(row[-1]) > 200 for row in rows):
        raise RequestError(f"{path} has a class name of over 200 characters. Shorten it in QuPath.")
    x, y, area, names = map(list, zip(*rows, strict=True))
    classes = sorted(set(names))
    if len(classes) > MAX_CLASSES:
        raise RequestError(f"{path} has {len(classes)} classes. Merge them to {MAX_CLASSES}.")
    return OwnNuclei(classes=classes, x=x, y=y, area=area, label=list(map(classes.index, names)))


def _object_type(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    """QuPath 0.2 gave the type as an id such as "PathCellObject", and 0.3 as `object_type`."""
    oldest = str(feature.get("id")).removeprefix("Path").removesuffix("Object")
    return str(properties.get("objectType") or properties.get("object_type") or oldest).lower()


def _rows(feature: dict[str, Any]) -> Iterator[tuple[float, float, float, str]]:
    properties = feature.get("properties") or {}
    geometry = feature.get("nucleusGeometry") or feature.get("geometry")
    if not geometry:
        return
    named = properties.get("classification") or {}
    name = (
        named if isinstance(named, str) else named.get("name") or ": ".join(named.get("names", []))
    )
    name = printable(" ".join(name.split())) or UNCLASSIFIED
    with np.errstate(invalid="ignore"):
        outline = shape(geometry)
    if not (np.abs(shapely.get_coordinates(outline)) < 1e9).all():
        raise ValueError("a coordinate is not a number of pixels")
    # The outline of a whole cell gives a place, but not the size of its nucleus.
    whole_cell = _object_type(feature, properties) == "cell" and not feature.get("nucleusGeometry")
    for part in outline.geoms if outline.geom_type == "MultiPoint" else [outline]:
        if not part.is_empty and "Line" not in part.geom_type:
            centre = part.centroid
            yield centre.x, centre.y, 0.0 if whole_cell else part.area, name


def own_nuclei_in(subject: Subject, own: OwnNuclei, size: PixelSize) -> tuple[Nuclei, Labels]:
    """Those of `own` that lie in the subject's area, with notes if they seem to be misplaced."""
    xy_px = np.column_stack([own.x, own.y]).reshape(-1, 2)
    area_um2 = np.array(own.area) * size.x_um * size.y_um
    if len(xy_px) and np.median(area_um2) > _LARGEST_UM2 and subject.slide.known_pixel_size:
        raise RequestError(
            f"The objects given as nuclei are regions, of about {np.median(area_um2):,.0f} µm² "
            f"each. {_ADVICE}"
        )
    off = int((~subject.slide.box.holds(xy_px)).sum())
    if off > len(xy_px) / 2:
        raise RequestError(
            f"{off:,} of the {len(xy_px):,} nuclei given lie off the slide. "
            "Check that they are from this slide, in QuPath's pixels."
        )
    subject.note(
        "The nuclei and their classes are the ones given, not the built-in detector's. "
        "Densities hold only if they cover the whole region."
    )
    if off:
        subject.note(f"{off:,} of the nuclei given lie off the slide, and were left out.")
    kin = np.array(
        [[name.lower().startswith(_KIN[ours]) for ours in CLASSES] for name in own.classes]
    ).reshape(-1, len(CLASSES))
    labels = np.array(own.label, np.intp)
    table = Nuclei.from_rows(np.full((len(xy_px), ROW_WIDTH), np.nan, np.float32))
    table.xy_um[:] = xy_px * (size.x_um, size.y_um)
    table.probabilities[:] = kin[labels]
    table.area_um2[:] = np.where(area_um2 > 0, area_um2, np.nan)
    inside = subject.area.holds(xy_px)
    return table[inside], Labels(tuple(own.classes), labels[inside])
