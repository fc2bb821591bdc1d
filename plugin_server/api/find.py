"""A search and its summary. Field names are those of `protos/slidequery/v1/find.proto`."""

from typing import Literal

from pydantic import Field

from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import MAX_TEXT_CHARS, SlideRequest
from plugin_server.api.results import QuerySummary, Summary
from plugin_server.core.notes import Code

INCONCLUSIVE = Code.TOO_MANY_UNKNOWN, Code.TOO_MUCH_UNKNOWN, Code.MISCOUNTED
"""A search with such a note proves no absence, and its hits add up to no figure."""


class FindRequest(SlideRequest):
    expression: str = Field(default="", max_length=MAX_TEXT_CHARS)
    top: int | None = Field(default=None, gt=0, lt=2**31)
    grounder: str | None = Field(default=None, max_length=100)
    weights: str = ""
    all_tiles: bool = False
    provisional: bool = False
    shape: Literal["box", "outline"] = "box"
    min_score: float | None = Field(default=None, ge=0, le=1)
    like_geojson: str = Field(default="", repr=False)
    nuclei: OwnNuclei | None = None


class Term(Summary):
    term: str
    looks: str
    source: str


class FindSummary(QuerySummary):
    expression: str
    grounder: str
    model: str
    hits: int = 0
    understood: list[str] = []
    """What was searched for, in plain words. Any one of these matches."""
    unused: list[str] = []
    """Words of the expression that had no effect."""
    knowledge: list[Term] = []
    query: str = ""
    """What was searched for, as JSON. Only the `cells` grounder has one."""
    count: int | None = None
    """How many nuclei or structures the query names, as `ask` would count them."""

    @property
    def is_inconclusive(self) -> bool:
        """Whether too much is Unknown or missed to take what was not found for absent."""
        return any(note.code in INCONCLUSIVE for note in self.coded_notes)


def caveats(summary: FindSummary) -> list[str]:
    """The lines that must stand beside a result wherever it is shown."""
    lines = [f"Searched for: {'; or '.join(summary.understood)}."] if summary.understood else []
    if summary.unused:
        lines.append(f"Had no effect: {', '.join(summary.unused)}.")
    return lines + summary.notes
