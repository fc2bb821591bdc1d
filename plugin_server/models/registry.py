"""The one place where a name or a path becomes a tissue model or a nuclei model, with its card."""

import hashlib
import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import safe_open

from pathrag import immunostain, nuclei, tissue
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.teaching.model import NeededWeights, TaughtModel
from plugin_server.api.requests import Scope
from plugin_server.api.teach import MODEL_ENDING
from plugin_server.core.settings import Settings
from plugin_server.errors import AccessError, RequestError
from plugin_server.models.cards import HDAB, Card, card_of, shipped_facts
from plugin_server.models.encoders.catalogue import Encoder, choose_encoder, offered_encoders
from plugin_server.models.immunostain import check_stain_of, immunostain_of
from plugin_server.models.nuclei import NucleiModel
from plugin_server.models.published import catalogue
from plugin_server.models.published.model import PatchModel
from plugin_server.models.published.outlined import outlined_card
from plugin_server.models.shelf import ModelShelf, is_draft
from plugin_server.models.tissue import (
    FeatureMapper,
    PlainMapper,
    PublishedMapper,
    TaughtMapper,
    TissueMapper,
)

NUCLEI_WEIGHTS = nuclei.SHIPPED_MODELS | immunostain.SHIPPED_MODELS
_DEFAULT_TISSUE_MODEL = "default"
_CARD_KEY = "model_card"
"""In the metadata of a tissue model's file: JSON with facts, as `card_of` takes them."""
_TEACH_AGAIN = "Teach it again from its annotations."


def offered_nuclei_models() -> list[str]:
    """The names of the shipped nuclei models for H&E, the default first."""
    return sorted(nuclei.SHIPPED_MODELS, key=lambda name: name != nuclei.DEFAULT_MODEL)


@cache
def open_nuclei_model(name: str = "") -> NucleiModel:
    """The shipped model of that name, or with "" the default one. No network is loaded."""
    name = name or nuclei.DEFAULT_MODEL
    if not (weights := NUCLEI_WEIGHTS.get(name)):
        raise RequestError(
            f'There is no nuclei model "{name}".',
            remedy="Leave out {nuclei_model}, or choose from: "
            f"{', '.join(offered_nuclei_models())}.",
        )
    version = f"nuclei-{hashlib.sha256(weights.read_bytes()).hexdigest()[:8]}"
    facts = shipped_facts("nuclei", name)
    return NucleiModel(card_of(name, version, nuclei.CLASSES, facts), weights)


def offered_tissue_models(settings: Settings) -> list[str]:
    """The names that any client may give as `tissue_model`."""
    return [*tissue.SHIPPED_MODELS, *catalogue.configured(settings), *ModelShelf(settings).names()]


def shipped_tissue_model(name: str = _DEFAULT_TISSUE_MODEL) -> FeatureMapper:
    """One of the tissue models that come with the package."""
    model = tissue.load_tissue_model(name)
    facts = {**shipped_facts("tissue", name), **_facts_in(tissue.SHIPPED_MODELS[name])}
    assert isinstance(model, EnsembleModel)
    facts["least_probability"] = model.card.least_confidence
    return FeatureMapper(card_of(name, model.version, model.classes, facts), model)


def plain_tissue_model() -> PlainMapper:
    """What stands for the default model on an immunostain."""
    return PlainMapper(card_of("tissue or glass", "plain-1", ["Unclassified"], {"stains": [HDAB]}))


def tissue_model_of(scope: Scope, settings: Settings, trusted: bool) -> TissueMapper:
    """The tissue model of a request. Raises if it was made for another stain."""
    if immunostain_of(scope) and scope.tissue_model in ("", _DEFAULT_TISSUE_MODEL):
        return plain_tissue_model()
    model = open_tissue_model(scope.tissue_model, settings, trusted)
    check_stain_of(model.card, scope, "tissue_model")
    return model


def open_tissue_model(name: str, settings: Settings, trusted: bool) -> TissueMapper:
    """The model of that name, or with "" the default one.

    Only a `trusted` caller may name a path, or a published model that the settings do not list.
    """
    name = name or _DEFAULT_TISSUE_MODEL
    if name in tissue.SHIPPED_MODELS:
        return shipped_tissue_model(name)
    if source := published_source(name, settings, trusted):
        return _with_outlines(catalogue.open_published(source, settings))
    path = model_path(name, settings, trusted)
    # A file that is called colon.safetensors must not pass for the shipped model.
    shown = path.name if path.stem in tissue.SHIPPED_MODELS else path.stem
    return open_model_file(
        path, name.split(" ", 1)[-1] if is_draft(name) else shown, settings, trusted
    )


def published_source(name: str, settings: Settings, trusted: bool) -> str | None:
    """Where the published model of that name comes from, or None if `name` means no such model."""
    if source := catalogue.configured(settings).get(name):
        return source
    is_ours = not name or name in tissue.SHIPPED_MODELS or is_draft(name)
    if not trusted or is_ours or ModelShelf(settings).path_of(name):
        return None
    return name if catalogue.local_path(name) or catalogue.hub_files(name) else None


def model_path(name: str, settings: Settings, trusted: bool) -> Path:
    """The file of a taught model that is kept under `name`, or that a `trusted` caller names."""
    if path := ModelShelf(settings).path_of(name):
        return path
    if is_draft(name):
        raise RequestError(f"The draft {name} is no longer kept. Teach it again.")
    is_path = name.lower().endswith(MODEL_ENDING) or "/" in name or "\\" in name
    if not trusted and (
        name.lower() in catalogue.known_names() or catalogue.HUB_ID.fullmatch(name)
    ):
        raise AccessError(
            "This server does not offer that tissue model. "
            f"It has: {', '.join(offered_tissue_models(settings))}.",
            remedy="Whoever runs it can add a published one to the setting published_models.",
            setting="published_models",
        )
    if is_path and not trusted:
        raise AccessError(
            "A server takes a tissue model by its name, and never a path. "
            f"It has: {', '.join(offered_tissue_models(settings))}.",
            remedy="Teach with {name} to keep a model on the server.",
        )
    if trusted and os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (Path's raise)
        return Path(name).expanduser()
    known = ", ".join(
        dict.fromkeys([*offered_tissue_models(settings), *catalogue.known_names() * trusted])
    )
    others = ", a taught file, a folder or an ONNX file" * trusted
    raise RequestError(
        f'There is no tissue model "{name}". These are known: {known}.',
        remedy=f"Give one of them{others} as {{tissue_model}}.",
    )


def open_model_file(path: Path, name: str, settings: Settings, trusted: bool) -> TissueMapper:
    """The tissue model in a file, which results and errors call `name`."""
    try:
        model: tissue.TissueModel | TaughtModel = tissue.load_tissue_model(path)
    except tissue.TissueModelError as error:
        raise RequestError(
            f'Cannot use "{name}" as a tissue model: {error.reason}. '
            "Give a file that `slidequery teach` wrote."
        ) from error
    features = model.feature_set if isinstance(model, TaughtModel) else tissue.CURRENT_FEATURES
    if model.features != features.version:
        raise RequestError(
            f'The tissue model "{name}" was taught on the tissue features of another release of '
            f"slidequery. {_TEACH_AGAIN}"
        )
    if not isinstance(model, TaughtModel):
        return FeatureMapper(_stated_card(name, model, path), model)
    detector = _nuclei_of(name, model.card.nuclei)
    return TaughtMapper(
        replace(_taught_card(name, model), stains=detector.card.stains),
        model,
        detector,
        _encoder_of(name, model.card.encoder, settings, trusted),
    )


def _taught_card(name: str, model: TaughtModel) -> Card:
    """Only in a file that stores no roles do they follow from the names."""
    roles, base = model.card.roles, model.card.corrects
    own = base.classes if base else ()
    classes = {
        each.name: ({"colour": each.colour} if each.colour and each.name not in own else {})
        | ({} if roles is None else {"role": roles.get(each.name)})
        for each in model.card.classes
    }
    facts = dict(shipped_facts("tissue", base.name if base else ""))
    facts |= {"classes": facts.get("classes", {}) | classes, "taught": True}
    try:
        return card_of(name, model.version, model.classes, facts)
    except ValueError as error:
        raise RequestError(
            f'The tissue model "{name}" has a role that this release does not know. '
            "Upgrade slidequery, or teach it again."
        ) from error


def _with_outlines(model: PatchModel) -> PublishedMapper:
    outlines = shipped_tissue_model()
    card = outlined_card(model.card, outlines.card) if model.outlined else model.card
    version = hashlib.sha256(f"{card.version} {outlines.version}".encode()).hexdigest()[:16]
    return PublishedMapper(replace(card, version=version), model, outlines)


def _facts_in(path: Path) -> Any:
    with safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {}).get(_CARD_KEY, "{}"))


def _stated_card(name: str, model: tissue.TissueModel, path: Path) -> Card:
    try:
        facts = {**shipped_facts("tissue"), **_facts_in(path)}
        return card_of(name, model.version, model.classes, facts)
    except (ValueError, TypeError) as error:
        raise RequestError(
            f'The card of the tissue model "{name}" is not valid: {str(error).rstrip(".")}. '
            f"Correct {_CARD_KEY} in the metadata of its file."
        ) from error


def _nuclei_of(name: str, needed: NeededWeights) -> NucleiModel:
    for model in map(open_nuclei_model, [*offered_nuclei_models(), *immunostain.SHIPPED_MODELS]):
        if needed.version in (model.card.version, *model.card.replaces):
            return model
    raise RequestError(
        f'The tissue model "{name}" was taught on nuclei of a detector that this release '
        f"of slidequery does not have. {_TEACH_AGAIN}"
    )


def _encoder_of(
    name: str, needed: NeededWeights | None, settings: Settings, trusted: bool
) -> Encoder | None:
    if needed is None:
        return None
    offered = needed.name in offered_encoders(settings)
    try:
        source = needed.name if offered else needed.source or needed.name
        encoder = choose_encoder(source, settings, trusted and not offered)
    except RequestError:
        encoder = None
    if encoder is None or encoder.identity != needed.version:
        raise RequestError(
            f'The tissue model "{name}" was taught on the encoder {needed.name}, which is missing '
            "or has changed. Add the encoder's folder to the setting encoders, or teach it again."
        )
    return encoder
