"""A question and its answer. Field names are those of `protos/slidequery/v1/ask.proto`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from plugin_server.api.requests import MAX_TEXT_CHARS, Request, SlideRequest
from plugin_server.api.results import QuerySummary, Summary

MAX_CLASSES = 64
Viewer = Literal["", "asap", "imagescope"]
_Name = Annotated[str, Field(max_length=4096, pattern="^[^\\x00]*$")]


class OwnNuclei(Request):
    """A user's nuclei as columns, in QuPath's full-resolution pixels."""

    classes: list[Annotated[str, Field(min_length=1, max_length=200)]] = Field(
        default=[], max_length=MAX_CLASSES
    )
    x: list[float] = Field(default=[], repr=False)
    y: list[float] = Field(default=[], repr=False)
    area: list[float] = Field(default=[], repr=False)
    """In square pixels; 0 for a point."""
    label: list[int] = Field(default=[], repr=False)
    """An index into `classes`."""
    viewer: Viewer = ""
    """The program in whose pixels they are, if not QuPath."""

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        if not len(self.x) == len(self.y) == len(self.area) == len(self.label):
            raise ValueError("x, y, area and label must be of one length")
        if self.label and not 0 <= min(self.label) <= max(self.label) < len(self.classes):
            raise ValueError("each label must be an index into classes")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is named twice")
        return self


class AskRequest(SlideRequest):
    question: str = Field(default="", max_length=MAX_TEXT_CHARS)
    vlm: _Name = ""
    reasoner: _Name = ""
    preset: _Name = ""
    mode: _Name = ""
    retrieval: _Name = ""
    normalisation: _Name = ""
    patches: int | None = Field(default=None, ge=0, lt=2**31)
    patch_um: float | None = None
    conversation: str = Field(default="", max_length=1 << 20)
    nuclei: OwnNuclei | None = None


class Measured(Summary):
    """Each table is by class of nucleus, and is empty where it could not be measured."""

    stain: str
    counts: dict[str, int] = {}
    area_mm2: float | None = None
    """Of tissue, without glass."""
    per_mm2: dict[str, float] = {}
    shares: dict[str, float] = {}
    median_nucleus_um2: dict[str, float] = {}
    tissue_mm2: dict[str, float] = {}
    """By class of tissue."""


class PatchBox(Summary):
    """In QuPath's full-resolution pixels."""

    x: int
    y: int
    width: int
    height: int


class Evidence(Summary):
    """The patch that the answer calls [`number`]."""

    number: int
    id: str
    """Of its annotation."""
    box: PatchBox
    nuclei: int
    counts: dict[str, int] = {}
    said: str | None = None
    failure: str | None = None
    cited: bool = False
    tissue_mm2: dict[str, float] = {}


class AskSummary(QuerySummary):
    question: str
    answer: str
    """The whole text: measurements, conclusion, evidence, disagreements and notes."""
    conclusion: str = ""
    """The direct answer alone. Empty if there is none."""
    basis: str = "none"
    """Where the conclusion comes from: "measurement", "model" or "none"."""
    model: str | None = None
    """The vision-language model, if it said anything."""
    general_purpose: bool = False
    """That model spoke, and is not known to be trained on pathology."""
    reasoner: str | None = None
    measured: Measured
    overview: str | None = None
    """What the model said of the whole view."""
    evidence: list[Evidence] = []
    disagreements: list[str] = []
    failures: list[str] = []
    """Each way in which a model failed. The rest of the answer stands."""
    conversation: str = ""
    """Opaque. A request that carries it is a follow-up, on the same region and patches."""
    value: float | None = None
    """The answer in `unit`, if it is one measured number."""
    unit: str | None = None
    query: str = ""
    """What the question was read as, in JSON. Empty if it was refused."""
