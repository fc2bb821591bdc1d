"""From the name of a published model to one that can be run, for those allowed to run it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from plugin_server.core.settings import PublishedSettings
from plugin_server.models.cards import shipped_facts, shipped_names
from plugin_server.models.published.card_file import open_onnx
from plugin_server.models.published.hub import HubFiles
from plugin_server.models.published.model import PatchModel, unusable
from plugin_server.models.published.wsinfer import SAFETENSORS, TORCHSCRIPT, open_wsinfer

_ONNX = ".onnx"
HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", re.ASCII)
_KIND = "published"


def known_names() -> tuple[str, ...]:
    """The short names of the models whose cards are shipped."""
    return shipped_names(_KIND)


def configured(settings: PublishedSettings) -> dict[str, str]:
    """The sources in the settings, by the names under which a server offers them."""
    sources = filter(None, map(str.strip, settings.published_models.split(",")))
    return {_name_of(source): source for source in sources}


def local_path(source: str) -> Path | None:
    """The folder or ONNX file that `source` names. A short name is never a folder of slides."""
    path = os.path.expanduser(source)  # noqa: PTH111 (Path's raise on odd names)
    is_onnx = source.lower().endswith(_ONNX) and os.path.isfile(path)  # noqa: PTH113
    is_folder = os.path.isdir(path) and source.lower() not in known_names()  # noqa: PTH112
    return Path(os.path.abspath(path)) if is_onnx or is_folder else None  # noqa: PTH100


def hub_files(source: str) -> HubFiles | None:
    """For a short name or a hub id. What looks like a mistyped path is not sent to the hub."""
    if source.lower() in known_names():
        return HubFiles(shipped_facts(_KIND, source.lower())["repository"])
    named = HUB_ID.fullmatch(source)
    is_file = source.lower().endswith((_ONNX, ".safetensors", ".pt", ".json", ".toml"))
    if not named or is_file or os.path.isdir(source.partition("/")[0]):  # noqa: PTH112
        return None
    return HubFiles(named[1], named[2])


def open_published(source: str, settings: PublishedSettings) -> PatchModel:
    """The model of a short name, a hub id, a folder or an ONNX file.

    It is downloaded if need be, but not loaded.
    """
    name, path, allowed = _name_of(source), local_path(source), settings.allow_torchscript
    try:
        if path and path.is_dir():
            files = {each.name: each for each in path.iterdir() if each.is_file()}
            return open_wsinfer(files.get, name, _known(path.name), allowed)
        if path:
            return open_onnx(path, name)
        if hub := hub_files(source):
            return open_wsinfer(hub, name, _known(hub.repository), allowed)
    except OSError as error:
        raise unusable(name, error.strerror or error, "Check that its files can be read.") from None
    raise unusable(name, "there is no such folder or ONNX file", "Correct its path.")


def is_at_hand(source: str) -> bool:
    """Whether the model needs no download, since it is local or has been downloaded."""
    hub = None if local_path(source) else hub_files(source)
    return not hub or any(map(hub.downloaded, (SAFETENSORS, TORCHSCRIPT)))


def _name_of(source: str) -> str:
    """As results name it. It gives away no path."""
    if path := local_path(source):
        return path.name
    if source.lower() in known_names():
        return source.lower()
    return source if hub_files(source) else Path(source).name


def _known(place: str) -> Mapping[str, Any]:
    """The shipped card of a repository, or of a folder that is named as its clone would be."""
    for name in known_names():
        facts = dict(shipped_facts(_KIND, name))
        repository = facts.pop("repository")
        if place in (repository, repository.partition("/")[2]):
            return facts
    return {}
