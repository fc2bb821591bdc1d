"""What every call of the client shares: its keywords, and running an operation."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar

from plugin_server.api.operations import Operation
from plugin_server.api.requests import IMMUNOSTAIN_FIELDS, Region, Request, Scope, SlideRequest
from plugin_server.api.results import Result, Summary
from plugin_server.client.pictures import SlidePicture
from plugin_server.core.jobs import Job, OnEvent
from plugin_server.core.text import read_text
from plugin_server.errors import RequestError

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)
PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Keywords of every call on a slide."""

    region: Sequence[float] | None
    """X, Y, width and height, in QuPath's full-resolution pixels."""
    roi: PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    """A file of GeoJSON or of ImageScope's or ASAP's XML, or GeoJSON as Python objects."""
    roi_class: str | None
    """Of `roi`, only this class and its subclasses."""
    mpp: float | None
    """Microns per pixel, in place of what the file states."""
    no_crop: bool
    """The slide is open in QuPath with `--no-crop`."""
    assume_he: bool
    """Go on even if the stain does not look like H&E."""
    series: int | None
    """Which scene or focal plane of the file to read, counted from 0."""
    nuclei_model: PathLike | None
    """The name of a shipped nuclei model, "instanseg", or the file of one of InstanSeg's."""
    tissue_model: PathLike | None
    """The name "default" or "colon", or the name or file of a taught or published model."""
    cell_model: PathLike | None
    """The name or file of a taught model of cell types."""
    assume_tumour: bool
    """State that all the epithelium is tumour."""
    marker: str | None
    """What a slide of haematoxylin and DAB is stained for, such as "Ki-67"."""
    marker_location: str | None
    """For a marker that is not known: "nucleus", "cytoplasm" or "membrane"."""
    dab_thresholds: Sequence[float] | None
    """The optical densities of DAB at which 1+, 2+ and 3+ begin."""
    stain_vectors: Sequence[float] | None
    """Red, green and blue of haematoxylin, DAB and glass, in place of the slide's own."""
    on_event: OnEvent | None
    """Called with progress and streamed text. If it raises, the work stops."""
    timeout_s: float | None
    """Stops the work with `DeadlineError`. The tiles that were finished are kept."""


class Runner(Protocol):
    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]: ...
    def close(self) -> None: ...


class Calls:
    """Base of the groups of methods that make up `Client`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def _run(self, operation: Operation[Q, S], request: Q, options: Options) -> Result[S]:
        job = Job(options.get("on_event"), timeout_s=options.get("timeout_s"), trusted=True)
        try:
            result = self._runner.run(operation, request, job)
        finally:
            job.cancel()
        if not isinstance(request, SlideRequest):
            return result
        is_local = hasattr(self._runner, "study")
        return replace(result, _draw=SlidePicture(request.slide if is_local else "", request.scope))


def target_of(slide: PathLike, options: Options) -> dict[str, Any]:
    """The `slide` and `scope` of a request."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    numbers = options.get("region")
    if numbers is not None and len(numbers) != 4:
        raise RequestError("A region is four numbers. Give X, Y, width and height, in pixels.")
    sides = {} if numbers is None else dict(zip(Region.model_fields, numbers, strict=True))
    of_stain: dict[str, Any] = {name: options.get(name) for name in IMMUNOSTAIN_FIELDS}
    scope = Scope(
        region=Region(**sides) if sides else None,
        roi_geojson=geojson_text(options.get("roi")),
        roi_class=options.get("roi_class") or "",
        mpp=options.get("mpp"),
        no_crop=options.get("no_crop", False),
        assume_he=options.get("assume_he", False),
        series=options.get("series"),
        nuclei_model=os.fspath(options.get("nuclei_model") or ""),
        tissue_model=os.fspath(options.get("tissue_model") or ""),
        cell_model=os.fspath(options.get("cell_model") or ""),
        assume_tumour=options.get("assume_tumour", False),
        **{name: it for name, it in of_stain.items() if it is not None},
    )
    return {"slide": os.fspath(slide), "scope": scope}


def geojson_text(roi: object) -> str:
    """The text of a GeoJSON file, or of GeoJSON or shapely objects. None gives no text."""
    if roi is None:
        return ""
    if isinstance(roi, str | os.PathLike):
        return read_text(Path(roi)) or " "  # an empty file must not stand for the whole slide
    try:
        return json.dumps(
            roi, default=lambda part: getattr(part, "__geo_interface__", None) or list(part)
        )
    except (TypeError, ValueError) as error:
        raise RequestError(f"The ROI is not GeoJSON ({error}). Give a file or features.") from error
