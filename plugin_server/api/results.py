"""What callers get back. Field names of the summaries are those of the messages in `protos/`."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from plugin_server.api.features import Feature, texts_of
from plugin_server.api.tables import TableRow, row_of
from plugin_server.core.files import replacing

FORMAT_VERSION = 1


class Summary(BaseModel):
    """Base of what a result says beside its features."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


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
        return {**self._head(), "features": list(self.features)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `geojson()`, a feature at a time. A failure leaves an existing file as it was."""
        with replacing(Path(path)) as file:
            head = json.dumps(self._head(), ensure_ascii=False).removesuffix("}")
            file.write(f'{head}, "features": ['.encode())
            for number, text in enumerate(texts_of(self.features)):
                file.write(f"{',' if number else ''}\n{text}".encode())
            file.write(b"\n]}\n")

    def _head(self) -> dict[str, Any]:
        about = {"format_version": FORMAT_VERSION, **self.summary.model_dump(mode="json")}
        return {"type": "FeatureCollection", "slidequery": about}


class NucleiSummary(Summary):
    model: str
    counts: dict[str, int] = {}
    area_mm2: float = 0
    """Of the tissue that was searched, without glass."""
    notes: list[str] = []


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


class Capabilities(Summary):
    version: str
    grounders: list[str] = []
    vlms: list[str] = []
    """The names that a client may give as `vlm`."""
    devices: list[str] = []
    """Of the workers that have started."""
    tissue_models: list[str] = []
    nuclei_models: list[str] = []
    operations: list[str] = []
    """The methods of the service. A server of version 0.1 leaves this empty."""
