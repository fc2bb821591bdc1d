"""What a run records of the settings and models that decide its results, and going on with them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pathrag import nuclei, tissue
from pknet import config as pknet
from pknet.card import read_card
from plugin_server.api.find import FindRequest
from plugin_server.api.scans import ScanRequest
from plugin_server.core.settings import Settings
from plugin_server.find import grounders
from plugin_server.models.encoders.catalogue import choose_encoder
from plugin_server.models.language.presets import find_preset
from plugin_server.models.nuclei import FIRST_MODEL, nuclei_model
from plugin_server.runs.records import Manifest, Setting, SettingGroups
from plugin_server.study.tissue_models import open_tissue_model

TISSUE_VERSION = "tissue_model_version"
_DEPENDS_ON = {
    "slides": ("icc",),
    "find": ("knowledge_llm", "pknet_mpp", "pknet_threshold"),
    "ask": ("vlm", "reasoner"),
}
"""The settings that change results."""
_ALSO_SHARED = (
    *("weights", "other_models", "encoders", "text_encoder", "tissue_models"),
    *("endpoint_timeout_s", "endpoint_retries", "endpoint_concurrency"),
)
_FLAGS_OF = {
    "find": ("shape", "min_score"),
    "measure": ("each", "hotspot_mm2"),
    "embed": ("encoder",),
}
"""A command with no query of a kind need not repeat these for the run's earlier queries."""


@dataclass(frozen=True)
class PinnedModels:
    """What a name in the request must stand for, on whichever day and computer."""

    tissue_version: str = ""
    vlms: Mapping[str, str] = field(default_factory=dict)
    """By query id, the model that "auto" meant when the run began."""


def versions() -> dict[str, str]:
    """What another computer must have installed to give the same results."""
    return {
        "slidequery": version("slidequery"),
        "nuclei": nuclei_model(),
        "tissue": tissue.load_tissue_model("default").version,
    }


def shared_settings(settings: Settings) -> dict[str, Any]:
    """What another computer must take from this one to give the same results. No key is in it."""
    names = [name for names in (*_DEPENDS_ON.values(), _ALSO_SHARED) for name in names]
    values = {name: getattr(settings, name) for name in names}
    return {name: it.absolute() if isinstance(it, Path) else it for name, it in values.items()}


def as_begun(
    request: ScanRequest, begun: Manifest, asked_kinds: Collection[str], notes: list[str]
) -> ScanRequest:
    """`request`, with each model that it does not name set to the one that the run began with."""
    recorded = {name: it for group in begun.settings.values() for name, it in group.items()}
    models = {
        "nuclei_model": _nuclei_model_called(recorded.get("nuclei_model")),
        "tissue_model": recorded.get("tissue_model"),
        "weights": _weights_called(recorded.get("pknet_model"))
        if request.grounder == grounders.PKNET.name
        else "",
    }
    update: dict[str, Setting] = {
        name: it for name, it in models.items() if it and not getattr(request, name)
    }
    notes += [
        f"The run goes on with the {name.replace('_', ' ')} that it began with, {it}."
        for name, it in update.items()
    ]
    for kind, flags in _FLAGS_OF.items():
        if kind not in asked_kinds:
            update |= {name: recorded[name] for name in flags if recorded.get(name)}
    return request.model_copy(update=update)


def _nuclei_model_called(model_version: Setting) -> str:
    """The name of the shipped model with that version, unless it is the default one."""
    others = (name for name in nuclei.SHIPPED_MODELS if name != nuclei.DEFAULT_MODEL)
    return next((name for name in others if nuclei_model(name) == model_version), "")


def _weights_called(model_version: Setting) -> str:
    """The same for PKNet's shipped weights."""
    others = (name for name in pknet.SHIPPED_MODELS if name != pknet.DEFAULT_MODEL)
    return next((name for name in others if read_card(name).name == model_version), "")


def pinned_models(recorded: SettingGroups, begun: Manifest) -> PinnedModels:
    """From the settings that the run is to have, and from what it has done so far."""
    was_auto = recorded["ask"]["vlm"] == "auto"
    presets = {id: find_preset(model) for id, model in begun.models.items() if was_auto}
    vlms = {id: preset.name for id, preset in presets.items() if preset}
    return PinnedModels(str(recorded["ask"][TISSUE_VERSION]), vlms)


def settings_of(settings: Settings, request: ScanRequest, trusted: bool) -> SettingGroups:
    """For the manifest: all that the results depend on, and no secret."""
    tissue_model = open_tissue_model(request.tissue_model, settings, trusted)
    # With the first nuclei model, searches read the tissue map only if a tissue model is named.
    is_implied = request.tissue_model == "default" and request.nuclei_model != FIRST_MODEL
    models = {
        "nuclei_model": nuclei_model(request.nuclei_model),
        "tissue_model": None if is_implied else request.tissue_model or None,
        TISSUE_VERSION: tissue_model.version,
    }
    search = FindRequest(
        slide="-", expression="lymphocytes", grounder=request.grounder, weights=request.weights
    )
    grounder = grounders.entry_for(settings, search).name
    if request.nuclei and not (request.grounder or request.weights):
        grounder = grounders.MEASURED.name
    is_pknet = grounder == grounders.PKNET.name
    groups: dict[str, dict[str, Any]] = {
        "slides": request.model_dump(include={"mpp", "assume_he", "series", "roi_class"})
        | {"own_regions": bool(request.roi), "own_nuclei": bool(request.nuclei)},
        "find": {
            **models,
            "grounder": grounder,
            "pknet_model": grounders.choose(settings, search, trusted)[1].model
            if is_pknet
            else None,
            **request.model_dump(include={"top", "all_tiles"}),
        },
        "ask": {**models, **({"vlm": request.vlm} if request.vlm else {})},
        "measure": models,
        "embed": {"encoder_version": _encoder_version(request.encoder, settings, trusted)},
    }
    configured = settings.model_dump(mode="json")
    for group, own in groups.items():
        values = {name: configured[name] for name in _DEPENDS_ON.get(group, ())} | own
        values |= {name: getattr(request, name) for name in _FLAGS_OF.get(group, ())}
        groups[group] = {name: _without_secret(value) for name, value in values.items()}
    return groups


def _encoder_version(name: str, settings: Settings, trusted: bool) -> str:
    encoder = choose_encoder(name, settings, trusted)
    return str(encoder.identity) if encoder else tissue.features_version()


def _without_secret(value: Setting) -> Setting:
    """The query part of an endpoint's URL may hold a key."""
    return re.sub(r"\?[^#]*", "", value) if isinstance(value, str) and "://" in value else value
