"""Measuring a slide. Field names are those of `protos/slidequery/v1/measure.proto`."""

from typing import Annotated, Any

from pydantic import Field

from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import MAX_TEXT_CHARS, SlideRequest
from plugin_server.api.results import QuerySummary, Summary

Cell = str | int | float | None
"""One value of a table. None is a figure that cannot be had."""
MAX_COLUMNS = 64
_ColumnName = Annotated[str, Field(pattern=r"^\w[\w .%/-]{0,63}$")]
_Words = Annotated[str, Field(max_length=MAX_TEXT_CHARS)]


class MeasureRequest(SlideRequest):
    """Measure the scope as a whole, or with `each` every annotation or TMA core of its ROI."""

    each: bool = False
    hotspot_mm2: float | None = Field(default=None, ge=0.001, le=100)
    """The area of the round field whose lymphocytes are counted. By default one HPF."""
    nuclei: OwnNuclei | None = None
    columns: dict[_ColumnName, _Words] = Field(default={}, max_length=MAX_COLUMNS)
    """More figures: each one's name, and the words or the JSON that ask for it."""


class MeasuredRegion(Summary):
    """The figures of the whole scope, or of one annotation or TMA core."""

    region: str
    """Its name, or else its number in the ROI. "slide" or "region" without `each`."""
    region_id: str = ""
    """The id that the ROI gives it."""
    region_class: str = ""
    values: dict[str, float] = {}
    """By column. A figure that cannot be had is absent."""


class MeasureSummary(QuerySummary):
    """A table with a row for each region. `rows` gives it in the form that pandas reads."""

    columns: list[str] = []
    """Every figure's name, in order. They follow from the models, not from the slide."""
    regions: list[MeasuredRegion] = []
    tissue_model: str = ""
    nuclei_model: str = ""
    tissue_model_version: str = ""
    understood: dict[str, str] = {}
    """What each added column was read as."""

    @property
    def rows(self) -> list[dict[str, Cell]]:
        """`region`, `region_id`, `region_class`, then every column. Counts are integers."""
        return [
            {
                "region": region.region,
                "region_id": region.region_id,
                "region_class": region.region_class,
                **{name: _cell(name, region.values.get(name)) for name in self.columns},
            }
            for region in self.regions
        ]

    def as_json(self) -> dict[str, Any]:
        """What `slidequery measure --json` prints."""
        about = self.model_dump(mode="json", exclude={"columns", "regions"})
        return {"format_version": 1, "rows": self.rows, **about}


def is_count(column: str) -> bool:
    """Whether the column holds whole numbers."""
    return column == "nuclei" or column.endswith(("_nuclei", "_lymphocytes"))


def _cell(column: str, value: float | None) -> Cell:
    return int(value) if value is not None and is_count(column) and value.is_integer() else value
