"""What differs between a scan's two kinds of query."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plugin_server.api import operations
from plugin_server.api.ask import AskRequest, AskSummary
from plugin_server.api.find import FindRequest
from plugin_server.api.requests import SlideRequest
from plugin_server.api.results import Result, Summary
from plugin_server.api.scans import ScanRequest
from plugin_server.ask.operation import plan
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Settings
from plugin_server.find.pknet.choice import chosen_weights, identify
from plugin_server.models.language.catalogue import Models
from plugin_server.models.nuclei import nuclei_model
from plugin_server.runs.records import Query, Setting
from plugin_server.study.study import Study

if TYPE_CHECKING:
    from plugin_server.engine import Engine

_DEPENDS_ON = {
    "slides": ("icc",),
    "find": ("knowledge_llm", "pknet_mpp", "pknet_threshold"),
    "ask": ("vlm", "reasoner"),
}
"""The settings that change results."""
_ALSO_SHARED = (
    *("weights", "other_models"),
    *("endpoint_timeout_s", "endpoint_retries", "endpoint_concurrency"),
)
_NO_SLIDE = SlideRequest(slide="-")


def versions() -> dict[str, str]:
    return {"slidequery": version("slidequery"), "nuclei_model": nuclei_model()}


def settings_of(
    settings: Settings, options: ScanRequest, job: Job
) -> dict[str, dict[str, Setting]]:
    """For the manifest: all that the results depend on, and no secret."""
    card = chosen_weights(settings, _search("", _NO_SLIDE, options), job.trusted)
    flags: dict[str, dict[str, Any]] = {
        "slides": {"mpp": options.mpp, "assume_he": options.assume_he},
        "find": {
            **versions(),
            "grounder": "pknet" if card else "cells",
            "pknet_model": card.name if card else None,
            "top": options.top,
            "all_tiles": options.all_tiles,
        },
        "ask": {**versions(), **({"vlm": options.vlm} if options.vlm else {})},
    }
    configured = settings.model_dump(mode="json")
    return {
        group: {
            name: _without_secret(value)
            for name, value in ({name: configured[name] for name in names} | flags[group]).items()
        }
        for group, names in _DEPENDS_ON.items()
    }


def shared_settings(settings: Settings) -> dict[str, Any]:
    """What another computer must take from this one to give the same results. No key is in it."""
    names = [name for names in (*_DEPENDS_ON.values(), _ALSO_SHARED) for name in names]
    values = {name: getattr(settings, name) for name in names}
    return {name: it.absolute() if isinstance(it, Path) else it for name, it in values.items()}


def check(engine: "Engine", query: Query, options: ScanRequest, job: Job) -> None:
    """Raise now if the query would be refused on every slide."""
    if query.kind == "ask":
        plan(_question(query, _NO_SLIDE, options), Models(engine.settings, engine.pool), job)
    else:
        identify(engine.settings, _search(query.text, _NO_SLIDE, options), job.trusted)


def run(
    engine: "Engine", study: Study, query: Query, target: SlideRequest, options: ScanRequest
) -> Result[Summary]:
    if query.kind == "ask":
        return engine.on_slide(operations.ASK, study, _question(query, target, options))
    return engine.on_slide(operations.FIND, study, _search(query.text, target, options))


def failure_of(summary: Summary) -> str:
    """An answer that a model left unfinished counts as failed, so that a resumed scan retries."""
    return " ".join(summary.failures) if isinstance(summary, AskSummary) else ""


def _search(expression: str, target: SlideRequest, options: ScanRequest) -> FindRequest:
    flags = options.model_dump(include={"top", "grounder", "weights", "all_tiles"})
    return FindRequest(**dict(target), expression=expression, **flags)


def _question(query: Query, target: SlideRequest, options: ScanRequest) -> AskRequest:
    return AskRequest(**dict(target), question=query.text, vlm=options.vlm)


def _without_secret(value: Setting) -> Setting:
    """The query part of an endpoint's URL may hold a key."""
    return re.sub(r"\?[^#]*", "", value) if isinstance(value, str) and "://" in value else value
