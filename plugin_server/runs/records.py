"""What a run folder holds. docs/scans.md describes the files."""

import hashlib
import json
import re
import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from plugin_server.api.results import SlideInfo

FORMAT_VERSION = 1
Kind = Literal["find", "ask"]
Setting = str | int | float | bool | None
_FileName = Annotated[str, Field(pattern=r"^(\w[\w.-]*)?$")]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def file_name(text: str, identity: object) -> str:
    """A name that recalls `text`, suits any file system, and differs with `identity`."""
    words = re.sub(r"[^\w.]+", "-", unicodedata.normalize("NFC", text)).strip(".-")
    words = words.encode()[:80].decode(errors="ignore") or "x"
    # Windows reserves names such as aux.svs, whatever follows the dot.
    words = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)\.", r"\1-", words)
    return f"{words}-{digest(identity)}"


def readable(text: str) -> str:
    """Undecodable file names hold lone surrogates, which are not UTF-8. These are spelt out."""
    return text.encode(errors="backslashreplace").decode()


class Record(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    def encode(self) -> bytes:
        return json.dumps(self.model_dump(), indent=1).encode() + b"\n"


class Query(Record):
    kind: Kind
    text: Annotated[str, AfterValidator(lambda text: " ".join(readable(text).split()))]
    columns: dict[str, str] = {}
    """The other cells of its row in a list."""

    @property
    def id(self) -> str:
        text = self.text.casefold()
        return file_name(f"{self.kind} {text[:40]}", [self.kind, text])


class SlideEntry(Record):
    name: Annotated[str, AfterValidator(readable)]
    """What the summary calls it. No two in a run have the same."""
    path: str
    id: _FileName = ""
    """The name of its folder, given when it joins a run."""
    mpp: float | None = None
    no_crop: bool = False
    problem: str = ""
    """Why it fails without being opened."""
    columns: dict[str, str] = {}
    source: str = ""
    """The input that last named it."""
    fingerprint: str = ""

    @property
    def key(self) -> tuple[str, bool, str]:
        """Equal for entries that show the same pixels."""
        return self.path, self.no_crop, self.name if self.problem else ""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    settings: dict[str, dict[str, Setting]] = {}
    """All that results depend on, model versions too, under "slides", "find" and "ask"."""
    models: dict[str, str] = {}
    """By query id, the model that gave its first result. No other may give the rest."""
    queries: list[Query] = []
    slides: list[SlideEntry] = []

    @property
    def opening(self) -> str:
        """Stands for the settings with which slides are opened."""
        return digest(self.settings.get("slides"))

    def basis(self, query: Query) -> str:
        """Each result carries this, and counts only in a run that has the same."""
        return digest(self.settings.get(query.kind))


class QueryOutcome(Record):
    status: Literal["done", "failed"]
    basis: str = ""
    error: str = ""
    size_bytes: int = 0
    """Of its GeoJSON file."""
    hits: int = 0
    best_score: float | None = None
    box_area_px: float | None = None
    """Covered by hits, with overlaps counted once."""
    summary: dict[str, Any] = {}
    """As `find` or `ask` gave it, without what only its file need hold."""


class Outcome(Record):
    """All that is known of one slide. Writing it is what makes its results count."""

    format_version: int = FORMAT_VERSION
    mpp: float | None = None
    """The entry's, when it was scanned."""
    fingerprint: str = ""
    """Of its files. The one in `info` also follows how their colours were read."""
    info: SlideInfo | None = None
    tissue_mm2: float | None = None
    counts: dict[str, int] = {}
    queries: dict[str, QueryOutcome] = {}
    unindexed_with: str = ""
    """The run's `opening`, if the slide could not be indexed with it. Another may do better."""

    def fits(self, entry: SlideEntry, manifest: Manifest) -> bool:
        """Whether the slide would be opened now as it was then."""
        return self.mpp == entry.mpp and self.unindexed_with in ("", manifest.opening)

    def is_done(self, query: Query) -> bool:
        return query.id in self.queries and self.queries[query.id].status == "done"
