"""GeoJSON features as rows of a table."""

import re
from functools import lru_cache
from typing import Any

from plugin_server.api.features import Feature

TableRow = dict[str, Any]
GEOMETRY = "geometry"
"""The column that holds shapely geometries, in QuPath's full-resolution pixels."""


@lru_cache(1024)
def column_name(measurement: str) -> str:
    """A measurement's name as a column's: "Nucleus area µm^2" is nucleus_area_um2."""
    plain = measurement.replace("µ", "u").replace("^", "").replace("²", "2").lower()
    return re.sub(r"\W+", "_", plain).strip("_")


def class_name(feature: Feature) -> str | None:
    """A feature's class. QuPath writes a derived class, such as "Tumor: Positive", as a list."""
    given = (feature.get("properties") or {}).get("classification") or {}
    if isinstance(given, str):
        return given
    return given.get("name") or ": ".join(given.get("names", ())) or None


def row_of(feature: Feature) -> TableRow:
    """A feature's id, name, class, compartment if it has one, and measurements."""
    properties = feature["properties"]
    row = {"id": feature.get("id"), "class": class_name(feature)}
    if "name" in properties:
        row["name"] = properties["name"]
    if compartment := properties.get("metadata", {}).get("slidequery.compartment"):
        row["compartment"] = compartment
    measurements = properties.get("measurements", {})
    return row | {column_name(name): value for name, value in measurements.items()}
