"""The registry of grounders, and the choice of one for a request.

To add a grounder, write a class that fits `Grounder` and give it a line in `GROUNDERS`. Its module
is imported only when a request needs it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from plugin_server.errors import RequestError, library_errors

if TYPE_CHECKING:
    from plugin_server.api.find import FindRequest
    from plugin_server.core.settings import Settings
    from plugin_server.operations.find.hits import Found
    from plugin_server.query.vocabulary import TumourSource
    from plugin_server.study.study import Study


class Grounder(Protocol):
    """One way to find regions, set up for one request."""

    revision: int
    """Of the method. It rises when a correction changes results."""

    def __init__(self, settings: "Settings", request: "FindRequest", trusted: bool) -> None:
        """Check the expression, and raise whatever a search would raise on every slide."""

    @property
    def model(self) -> str:
        """The name and version of the weights behind the results."""

    def search(self, study: "Study") -> "Found":
        """The scored regions in the study's area, in any order."""


@dataclass(frozen=True)
class GrounderEntry:
    """A grounder's name, where its class is, and when it is used without being named."""

    name: str
    path: str
    """As `module:Class`."""
    claims: Callable[["FindRequest", "Settings"], bool] = lambda _request, _settings: False
    """Whether a request that names no grounder is its own. The first to claim one gets it."""
    rescues: Callable[["FindRequest", "Settings"], bool] = lambda _request, _settings: False
    """Whether it takes this text, which the claimant cannot measure. The first to do so gets it."""
    is_worth_trying: Callable[["FindRequest"], bool] = lambda _request: False
    """Whether a refusal should suggest it, for a text that no grounder takes unasked."""
    offered: Callable[["Settings"], bool] = lambda _settings: True
    """Whether it can run with these settings."""
    takes: tuple[str, ...] = ()
    """Those fields of `_SPECIAL_INPUTS` that it reads."""
    reads_tumour: bool = False
    """Whether it keeps to the tumour that a model or the user marks out in the searched area."""


MEASURED = GrounderEntry(
    "cells",
    "plugin_server.operations.find.cells.grounder:CellsGrounder",
    claims=lambda _request, _settings: True,
    takes=("nuclei",),
    reads_tumour=True,
)
_PKNET_CHOICE = "plugin_server.operations.find.pknet.choice"
PKNET = GrounderEntry(
    "pknet",
    "plugin_server.operations.find.pknet.grounder:PKNetGrounder",
    claims=lambda request, settings: bool(
        request.weights or (settings.weights and not request.nuclei)
    ),
    rescues=lambda request, _settings: resolve_name(f"{_PKNET_CHOICE}:is_reliable")(
        request.expression
    ),
    is_worth_trying=lambda request: resolve_name(f"{_PKNET_CHOICE}:is_worth_trying")(
        request.expression
    ),
    takes=("weights",),
)
BY_EXAMPLE = GrounderEntry(
    "example",
    "plugin_server.operations.find.similarity.like:ExampleGrounder",
    claims=lambda request, _settings: bool(request.like_geojson),
    takes=("like_geojson",),
)
BY_TEXT = GrounderEntry(
    "text",
    "plugin_server.operations.find.similarity.text:TextGrounder",
    rescues=lambda _request, settings: bool(settings.text_encoder),
    offered=lambda settings: bool(settings.text_encoder),
)
GROUNDERS = (BY_EXAMPLE, PKNET, MEASURED, BY_TEXT)
NAMES = tuple(sorted(entry.name for entry in GROUNDERS))
_SPECIAL_INPUTS = {"weights": "weights", "nuclei": "nuclei", "like_geojson": "examples"}
"""Fields of a request that only some grounders read, and what to call them in an error."""


def names(settings: "Settings") -> list[str]:
    """The grounders that can run with these settings."""
    return sorted(entry.name for entry in GROUNDERS if entry.offered(settings))


def entry_for(settings: "Settings", request: "FindRequest") -> GrounderEntry:
    """The grounder that a request names, or else the first that claims it."""
    for entry in GROUNDERS:
        if entry.name == request.grounder if request.grounder else entry.claims(request, settings):
            return entry
    raise RequestError(
        f'There is no grounder "{request.grounder}". Choose one of {", ".join(NAMES)}.'
    )


def choose(settings: "Settings", request: "FindRequest", trusted: bool) -> tuple[str, Grounder]:
    """The name of the grounder that will answer, and that grounder. No slide is opened."""
    from plugin_server.query.refusals import Cause, WordingError

    with library_errors():
        try:
            return _set_up(entry_for(settings, request), settings, request, trusted)
        except WordingError as refusal:
            in_words = refusal.facts["code"] in (Cause.UNMEASURED, Cause.UNKNOWN)
            if in_words and not (request.grounder or request.nuclei or request.scope.marker):
                for entry in (each for each in GROUNDERS if each.rescues(request, settings)):
                    return _set_up(entry, settings, request, trusted)
                for entry in (each for each in GROUNDERS if each.is_worth_trying(request)):
                    advice = f"Or set {{grounder}} to {entry.name}, and check each hit."
                    remedy = f"{refusal.remedy} {advice}"
                    raise WordingError(refusal.cause, remedy=remedy, **refusal.facts) from None
            raise


def tumour_source(name: str, grounder: Grounder, request: "FindRequest") -> "TumourSource | None":
    """For a grounder that cannot read the tumour: what lets it search for that, if it is to."""
    if next(entry.reads_tumour for entry in GROUNDERS if entry.name == name):
        return None
    from plugin_server.operations.find.tumour import stated_source

    return stated_source(request, name, getattr(grounder, "has_learned_words", False))


def _set_up(
    entry: GrounderEntry, settings: "Settings", request: "FindRequest", trusted: bool
) -> tuple[str, Grounder]:
    for field, noun in _SPECIAL_INPUTS.items():
        if getattr(request, field) and field not in entry.takes:
            raise RequestError(
                f"The {entry.name} grounder takes no {noun}. Leave out one of the two."
            )
    grounder = resolve_name(entry.path)(settings, request, trusted)
    tumour_source(entry.name, grounder, request)
    return entry.name, grounder
