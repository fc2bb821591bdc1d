"""What callers get back. Field names of the summaries are those of the messages in `protos/`."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, model_validator

from plugin_server.api.features import Feature, locked, locked_texts
from plugin_server.api.tables import TableRow, row_of
from plugin_server.core.notes import Note
from plugin_server.core.outputs import output_file

FORMAT_VERSION = 1
_NOTES = TypeAdapter(list[Note])


class Summary(BaseModel):
    """Base of what a result says beside its features."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class NotedSummary(Summary):
    """Base of the summaries that have notes. Give `coded_notes`, and `notes` follows from it."""

    notes: list[str] = []
    """Limits of this result, and anything amiss with the slide."""
    coded_notes: list[Note] = []
    """The same notes, each with its code and facts. Empty in results of 0.2 and earlier."""

    @model_validator(mode="before")
    @classmethod
    def _with_texts(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "notes" in given:
            return given
        notes = _NOTES.validate_python(given.get("coded_notes", []))
        once = list({note.text: note for note in notes}.values())
        return given | {"notes": [note.text for note in once], "coded_notes": once}


class IndexedSummary(NotedSummary):
    """Base of the summaries of results that rest on a slide's index."""

    precision: str = ""
    """Of the nuclei and tissue networks: "int8" or "float32". Empty if no index was read."""


class QuerySummary(IndexedSummary):
    """Base of the summaries of `find`, `ask` and `measure`."""

    tumour_source: str = ""
    """What said what the tumour is: "tissue_model", "assumed", "regions" or "nuclei".

    It is "weights" for PKNet's, if a user trained them on the word. Empty if no tumour is needed.
    """


S = TypeVar("S", bound=Summary, covariant=True)


@dataclass(frozen=True)
class Result(Generic[S]):
    """GeoJSON features in QuPath's pixels, and what there is to say about them."""

    summary: S
    features: Sequence[Feature] = ()
    _draw: Callable[[Sequence[Feature]], bytes | None] | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )
    """Gives a PNG of features on their slide. The client sets it."""

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """For geopandas and shapely: the features, with their rows of `table` as properties."""
        features = [{**feature, "properties": row_of(feature)} for feature in self.features]
        return {"type": "FeatureCollection", "features": features}

    def table(self) -> list[TableRow]:
        """Rows for `pandas.DataFrame`: one for each measured region, or else for each feature.

        A feature's row has its id, class, name and measurements, and its centroid as `x_px` and
        `y_px` in QuPath's full-resolution pixels.
        """
        from shapely.geometry import shape

        if (rows := getattr(self.summary, "rows", None)) is not None:
            return list(rows)
        return [
            {**row_of(feature), "x_px": centre.x, "y_px": centre.y}
            for feature in self.features
            for centre in [shape(feature["geometry"]).centroid]
        ]

    def _repr_png_(self) -> bytes | None:
        """What Jupyter shows."""
        return self._draw(self.features) if self._draw else None

    def geojson(self) -> dict[str, Any]:
        """A FeatureCollection that QuPath imports. The summary is under `slidequery`."""
        return {**self._head(), "features": list(map(locked, self.features))}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `geojson()`, a feature at a time. A failure leaves an existing file as it was."""
        with output_file(Path(path)) as file:
            head = json.dumps(self._head(), ensure_ascii=False).removesuffix("}")
            file.write(f'{head}, "features": ['.encode())
            for number, text in enumerate(locked_texts(self.features)):
                file.write(f"{',' if number else ''}\n{text}".encode())
            file.write(b"\n]}\n")

    def _head(self) -> dict[str, Any]:
        about = {"format_version": FORMAT_VERSION, **self.summary.model_dump(mode="json")}
        return {"type": "FeatureCollection", "slidequery": about}


class NucleiSummary(IndexedSummary):
    model: str
    counts: dict[str, int] = {}
    """By class, with "Unknown". If that is over a fifth, all the others stand as "Typed"."""
    debris: int = 0
    """The detections in necrosis or artefacts. They are features too, but are not in `counts`."""
    area_mm2: float = 0
    """Of the tissue that was searched, without glass."""


class IndexSummary(NucleiSummary):
    tiles: int = 0
    new_tiles: int = 0


class SlideInfo(Summary):
    name: str
    fingerprint: str
    width: int
    height: int
    """In QuPath's frame."""
    offset_x: int = 0
    offset_y: int = 0
    """Where that frame starts in level 0 of the file."""
    mpp_x: float | None = None
    mpp_y: float | None = None
    downsamples: list[float] = []
    plane: int = 0
    planes: int = 1
    """The focal plane that is read, from 0, and how many the scene has."""


class Capabilities(Summary):
    version: str
    grounders: list[str] = []
    vlms: list[str] = []
    """The names that a client may give as `vlm`."""
    devices: list[str] = []
    """Of the workers that have started."""
    tissue_models: list[str] = []
    correctable_models: list[str] = []
    """The tissue models that teaching can correct."""
    cell_models: list[str] = []
    nuclei_models: list[str] = []
    operations: list[str] = []
    """The methods of the service."""
