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


def row_of(feature: Feature) -> TableRow:
    """A feature's id, name, class and measurements."""
    properties = feature["properties"]
    row = {"id": feature.get("id"), "class": properties.get("classification", {}).get("name")}
    if "name" in properties:
        row["name"] = properties["name"]
    measurements = properties.get("measurements", {})
    return row | {column_name(name): value for name, value in measurements.items()}
