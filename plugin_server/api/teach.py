"""Teaching and its summary. Field names are those of `protos/slidequery/v1/teach.proto`."""

import os
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field

from plugin_server.api.requests import Request, SlideRequest
from plugin_server.api.results import NotedSummary, Summary
from plugin_server.core.files import replacing
from plugin_server.errors import RequestError

MODEL_ENDING = ".safetensors"
_MAX_NAME_CHARS = 4096
_MARKS = {"tissue": b"slidequery-taught-model", "cells": b"slidequery-taught-cells"}


class SlideExamples(SlideRequest):
    """One slide, and the annotations drawn on it as GeoJSON in QuPath's pixels."""

    examples_geojson: str = ""
    names_as_classes: bool = False


class _Naming(Request):
    name: str = Field(default="", max_length=_MAX_NAME_CHARS)
    """The name to keep the model under. Empty makes a draft."""
    replace: bool = False


class TeachRequest(_Naming):
    """Fit a tissue model, or with `cells` a cell model, to the examples on some slides."""

    cells: bool = False
    slides: list[SlideExamples] = Field(default=[], max_length=2000)
    encoder: str = Field(default="", max_length=_MAX_NAME_CHARS)
    roles: dict[str, str] = Field(default={}, max_length=100)
    """By class, a role or "none", in place of what its name says."""
    corrects: str = Field(default="", max_length=_MAX_NAME_CHARS)
    """A built-in map to start from. Empty makes a model that knows only the examples' classes."""


class PutTissueModelRequest(_Naming):
    """Keep a taught model's file, so that requests can name it."""

    content: bytes = b""


class GetTissueModelRequest(Request):
    """Fetch the file of a taught model."""

    model: str = Field(min_length=1, max_length=_MAX_NAME_CHARS)


class PutCellModelRequest(PutTissueModelRequest):
    """Keep a cell model's file, so that requests can name it."""


class GetCellModelRequest(GetTissueModelRequest):
    """Fetch the file of a cell model."""


class ClassReport(Summary):
    """How well one class was learnt."""

    name: str
    examples: int = 0
    area_mm2: float = 0
    score: float | None = None
    """Dice, from 0 to 1, on examples that were left out. None with too few examples to tell."""
    confused_with: str = ""
    """What the left-out examples were most often mistaken for."""
    confused_share: float = 0
    role: str = ""
    """What it counts as in definitions, such as "tumour". Empty if it has no role."""
    share: float | None = None
    """Of a sample of the slides' nuclei, for a class of cells."""


class _WithModel(Summary):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    model: str
    """Give this as `tissue_model`, or if it is a cell model as `cell_model`."""
    content: bytes = Field(default=b"", repr=False)
    """The model as a safetensors file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's file. It may take the place of a taught model of its kind only."""
        check_model_output(Path(path), _MARKS["cells"] in self.content[: 1 << 20])
        with replacing(Path(path)) as file:
            file.write(self.content)


class TeachSummary(_WithModel, NotedSummary):
    """A taught model, and how good it is."""

    classes: list[ClassReport] = []
    left_out: Literal["slides", "annotations", ""] = ""
    """What was left out in turn for the scores. Empty if nothing could be."""
    unknown_share: float | None = None
    """The share of the slides' tissue, in a sample, that the examples do not speak for.

    The model marks it `Unknown`. None if there was too little tissue to sample.
    """
    report: list[str] = []
    """How good the model is and what to draw next, in sentences."""


class TissueModelFile(_WithModel):
    """A taught model that is kept under a name, or as a draft."""

    classes: list[str] = []


class CellModelFile(TissueModelFile):
    """A cell model that is kept under a name, or as a draft."""


def check_model_output(path: Path, cells: bool = False) -> None:
    """Raise if writing a taught model to `path` would misname it or destroy other weights."""
    if path.suffix.lower() != MODEL_ENDING or path.is_dir():
        raise RequestError(f"{path} is not the name of a model's file. End it in {MODEL_ENDING}.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            kind = "cells" if cells else "tissue"
            if _MARKS[kind] not in file.read(1 << 20):
                raise RequestError(
                    f"{path} holds something other than a taught model of {kind}. "
                    "Choose another name."
                )
