"""What a run folder holds. docs/formats.md describes the files.

Every field that slidequery 0.1 did not write has a default that is true of its runs.
"""

import hashlib
import json
import re
import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from plugin_server.api.results import SlideInfo
from plugin_server.core.text import encodable

FORMAT_VERSION = 1
TISSUE_VERSION, CELL_VERSION = "tissue_model_version", "cell_model_version"
Kind = Literal["find", "ask", "measure", "embed"]
Setting = str | int | float | bool | None
SettingGroups = dict[str, dict[str, Setting]]
"""Under "slides" for how they are opened, and under each kind of query."""
EntryKey = tuple[str, bool, int, str]
_FileName = Annotated[str, Field(pattern=r"^(\w[\w.-]*)?$")]


def digest(value: object) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def file_name(text: str, identity: object) -> str:
    """A name that recalls `text`, suits any file system, and differs with `identity`."""
    words = re.sub(r"[^\w.]+", "-", unicodedata.normalize("NFC", text)).strip(".-")
    words = words.encode()[:80].decode(errors="ignore") or "x"
    # Windows reserves names such as aux.svs, whatever follows the dot.
    words = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)\.", r"\1-", words)
    return f"{words}-{digest(identity)}"


class Record(BaseModel):
    model_config = ConfigDict(protected_namespaces=())


class ScanQuery(Record):
    """One thing to do on every slide."""

    kind: Kind
    text: Annotated[str, AfterValidator(lambda text: " ".join(encodable(text).split()))]
    columns: dict[str, str] = {}
    """The other cells of its row in a list."""
    examples: str = ""
    """For a search by example: how the examples look, in a form that suits any slide."""
    examples_digest: str = ""
    """Of the file in which they were drawn."""

    @property
    def id(self) -> str:
        text = self.text.casefold()
        return file_name(f"{self.kind} {text[:40]}", [self.kind, text])


class SlideEntry(Record):
    name: Annotated[str, AfterValidator(encodable)]
    """What the summary calls it. No two in a run have the same."""
    path: str
    id: _FileName = ""
    """The name of its folder, given when it joins a run."""
    mpp: float | None = None
    from_project: bool = False
    """Then `mpp` is QuPath's, which only repeats the file's unless the user has corrected it."""
    no_crop: bool = False
    series: int | None = None
    problem: str = ""
    """Why it fails without being opened."""
    columns: dict[str, str] = {}
    source: str = ""
    """The input that last named it."""
    fingerprint: str = ""
    replaced: bool = False
    """Another file has taken its place at `path`. Only its results remain."""

    marker: str = ""
    """What it is stained for, by its list or else by the scan. Empty for H&E."""
    stain_vectors: tuple[float, ...] = ()
    """An immunostain's, if its QuPath project has them."""

    @property
    def key(self) -> EntryKey:
        """Equal for entries that show the same pixels."""
        apart = self.name if self.problem or self.replaced else ""
        return self.path, self.no_crop, self.series or 0, apart


class ModelFacts(Record):
    """What a model's card said when it was used."""

    job: str
    """It is "tissue", "default tissue" beside another, "nuclei", "immunostain" for the detector of
    graded nuclei, or "cells" for taught types."""
    name: str
    version: str
    classes: dict[str, str] = {}
    """With their roles."""
    pixel_size_um: float | None = None
    least_probability: float = 0
    taught: bool = False
    limits: list[str] = []
    licence: str = ""
    citation: str = ""


class Grading(Record):
    """How the cells of an immunostain were graded."""

    marker: str
    location: str
    thresholds: list[float]
    """The optical densities of DAB from which a cell is 1+, 2+ and 3+."""
    estimated: bool = True
    """False if the stain vectors were the QuPath project's."""


class Method(Record):
    """All that was in force for a result, beside the run's settings."""

    version: str
    """Of slidequery."""
    libraries: dict[str, str] = {}
    defaults: dict[str, float] = {}
    models: list[ModelFacts] = []
    grading: Grading | None = None


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    slidequery_version: str = ""
    """Of the last scan. Each result names its own, through `methods`."""
    settings: SettingGroups = {}
    """All that results depend on, with the versions of the models."""
    first_digests: dict[str, str] = {}
    """For a group of settings that an upgrade has added to, its digest before that."""
    models: dict[str, str] = {}
    """By query id, the model that gave its first result. No other may give the rest."""
    revisions: dict[str, int] = {}
    """By query id, the revision of the method that goes with that model."""
    queries: list[ScanQuery] = []
    slides: list[SlideEntry] = []
    pool: list[str] = []
    """The columns by which the measurements are pooled. No result depends on them."""
    methods: dict[str, Method] = {}
    """By the digest that a result names. 0.1 and 0.2 recorded none."""

    def setting(self, name: str) -> Setting:
        """Its value in the first group that has one."""
        return next(filter(None, (group.get(name) for group in self.settings.values())), None)

    def digest_of(self, group: str) -> str:
        """Stands for a group of settings. A result counts only in a run that has its digest."""
        return self.first_digests.get(group) or digest(self.settings.get(group))


class SlideFigures(Record):
    """Of all that was scanned of a slide, whatever the query."""

    tissue_mm2: float | None = None
    counts: dict[str, int] = {}
    """Of the shipped types. A cell model's classes are summed by their roles."""
    own_counts: dict[str, int] = {}
    """By class, where a cell model has classes of its own."""
    unreliable_share: float | None = None


class QueryOutcome(Record):
    status: Literal["done", "failed"]
    basis: str = ""
    """The digest of the settings that made it."""
    revision: int = 1
    """Of the method that made it."""
    method: str = ""
    """A key of the manifest's `methods`."""
    error: str = ""
    size_bytes: int = 0
    sha256: str = ""
    """Both are of its result file."""
    hits: int = 0
    best_score: float | None = None
    box_area_px: float | None = None
    outline_area_px: float | None = None
    """Covered by hits, with overlaps counted once. A search for boxes may have both."""
    summary: dict[str, Any] = {}
    """As the operation gave it, without what only its file need hold."""
    figures: SlideFigures | None = None
    """The slide's figures when it was made, if a later revision has measured them otherwise."""

    @property
    def has_outlines(self) -> bool:
        """Whether the hits in its file are outlines."""
        return self.outline_area_px is not None and self.box_area_px is None


class Outcome(SlideFigures):
    """All that is known of one slide. Writing it is what makes its results count."""

    format_version: int = FORMAT_VERSION
    mpp: float | None = None
    """The entry's, when it was scanned."""
    marker: str = ""
    stain_vectors: tuple[float, ...] = ()
    """These two likewise."""
    fingerprint: str = ""
    """Of its files. The one in `info` also follows how their colours were read."""
    own_files: str = ""
    """A digest of the slide's own regions and nuclei, if it has any."""
    info: SlideInfo | None = None
    queries: dict[str, QueryOutcome] = {}
    unindexed_with: str = ""
    """If the slide could not be indexed, the digest of the settings with which it was opened."""

    @classmethod
    def of(cls, entry: SlideEntry, **known: Any) -> "Outcome":
        """For the slide as its entry opens it."""
        return cls(mpp=entry.mpp, marker=entry.marker, stain_vectors=entry.stain_vectors, **known)

    def fits(self, entry: SlideEntry, manifest: Manifest) -> bool:
        """Whether the slide would be opened now as it was then."""
        is_same = self.mpp == entry.mpp and self.marker == entry.marker
        is_same &= self.stain_vectors == entry.stain_vectors
        return is_same and self.unindexed_with in ("", manifest.digest_of("slides"))

    def is_done(self, query: ScanQuery) -> bool:
        return query.id in self.queries and self.queries[query.id].status == "done"

    @property
    def has_results(self) -> bool:
        return any(result.status == "done" for result in self.queries.values())

    @property
    def figures(self) -> SlideFigures:
        return SlideFigures(**self.model_dump(include=set(SlideFigures.model_fields)))
