"""Trying each part for real, for `slidequery doctor`. Only a model that is named is downloaded."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np

from plugin_server.api.find import FindRequest
from plugin_server.assets import DEMO_SLIDE
from plugin_server.client import Client, connect
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Settings, load_settings, settings_file
from plugin_server.engine import Engine
from plugin_server.errors import RequestError, SlideQueryError, writing
from plugin_server.models.language.catalogue import Models
from plugin_server.models.language.presets import PRESETS, find_preset
from plugin_server.models.published import catalogue
from plugin_server.models.published.tasks import ClassifyPatches
from plugin_server.models.registry import open_nuclei_model, open_tissue_model
from plugin_server.operations.find.grounders import choose
from plugin_server.qupath.process import require_qupath
from plugin_server.rpc.listening import tls_files

State = Literal["ok", "note", "FAIL"]
_WSINFER_TEST_COLOUR = 160, 32, 240
_KNOWN_OUTPUT_TOLERANCE = 0.0005


@dataclass(frozen=True)
class CheckupLine:
    """One line of the report."""

    part: str
    state: State
    text: str


class _OptionalError(Exception):
    """A part that slidequery works without is not set up."""


def check_up(server: str | None, tissue_model: str | None = None) -> Iterator[CheckupLine]:
    """A "note" is about something optional; only a "FAIL" stops `find` or the named server."""
    yield (first := _try("settings", _settings))
    if first.state != "ok":
        return
    settings = load_settings()
    yield _try("cache", partial(_cache, settings))
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Engine(settings.model_copy(update={"cache": Path(scratch)}))) as engine,
    ):
        yield _try("readers", partial(_readers, Client(engine)))
        yield _try("devices", partial(_devices, engine))
        yield _try("models", partial(_limits, settings))
        asked = [tissue_model] if tissue_model else []
        downloaded = filter(catalogue.is_at_hand, catalogue.known_names())
        for source in dict.fromkeys([*asked, *catalogue.configured(settings), *downloaded]):
            yield _try("published", partial(_published, engine, source, source in asked))
        yield _try("pknet", partial(_pknet, settings))
        yield _try("vlm", partial(_vlm, engine))
    yield _try("qupath", _qupath, "note")
    if server:
        yield _try("server", partial(_server, server))
    else:
        yield CheckupLine("server", "note", "None was checked. Name one with --server HOST:PORT.")


def _try(part: str, check: Callable[[], str], failure: State = "FAIL") -> CheckupLine:
    try:
        return CheckupLine(part, "ok", check())
    except _OptionalError as error:
        return CheckupLine(part, "note", str(error))
    except SlideQueryError as error:
        return CheckupLine(part, failure, error.worded())
    except Exception as error:
        return CheckupLine(part, failure, f"{error!r}. Reinstall slidequery in a new environment.")


def _settings() -> str:
    tls_files(load_settings())
    path = settings_file()
    return f"Read {path}." if path.exists() else f"The defaults; to change them, write {path}."


def _cache(settings: Settings) -> str:
    with writing(settings.cache):
        settings.cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.cache).close()
    return f"{settings.cache}, with {shutil.disk_usage(settings.cache).free / 1e9:.0f} GB free."


def _readers(client: Client) -> str:
    client.preview(DEMO_SLIDE, side=64)
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("openslide-bin", "tiffslide", "zarr")
    )
    return f"Decoded the demo slide ({versions})."


def _devices(engine: Engine) -> str:
    found = sum(Client(engine).index(DEMO_SLIDE, region=(1024, 1024, 512, 512)).counts.values())
    text = f"Found {found} nuclei on {', '.join(engine.pool.devices)} (torch {version('torch')})."
    if engine.pool.devices == ["cpu"] and shutil.which("nvidia-smi"):
        text += " An NVIDIA driver is unused: install a build of torch that supports your GPU."
    return text


def _limits(settings: Settings) -> str:
    cards = open_tissue_model("", settings, True).card, open_nuclei_model().card
    return " ".join(f"{card.name}: {' '.join(card.limits)}" for card in cards)


def _published(engine: Engine, source: str, may_download: bool) -> str:
    """Run the model on WSInfer's test image, whose result its card may know."""
    source = catalogue.configured(engine.settings).get(source, source)
    if not (may_download or catalogue.is_at_hand(source)):
        raise _OptionalError(f"{source} is not downloaded. Name it with --tissue-model to try it.")
    model = catalogue.open_published(source, engine.settings)
    card, side = model.card, model.network.input_px
    image = np.full((side, side, 3), _WSINFER_TEST_COLOUR, np.uint8)
    [found] = engine.pool.run(ClassifyPatches(model, [[image]]), Job(trusted=True))
    licence = f" Its licence: {card.licence}." if card.licence else ""
    if not model.known_output:
        raise _OptionalError(f"{card.name} runs, but has no known output to match.{licence}")
    name, expected = model.known_output
    given = float(found[..., card.names.index(name)].mean())
    text = f"{card.name} gives {name} {given:.5f} on WSInfer's test image"
    if abs(given - expected) > _KNOWN_OUTPUT_TOLERANCE:
        raise RequestError(
            f"{text}, and not the known {expected:.5f}, so do not use its results.",
            remedy="Download it again. If it still differs, report that.",
        )
    return f"{text}, as is known of it.{licence}"


def _pknet(settings: Settings) -> str:
    request = FindRequest(slide="none", expression="lymphocytes", grounder="pknet")
    return f"The weights are {choose(settings, request, True)[1].model}."


def _vlm(engine: Engine) -> str:
    from huggingface_hub import try_to_load_from_cache

    models = Models(engine.settings, engine.pool)
    vlm, _ = models.for_answer("", "", Job(trusted=True))
    if vlm is None and (advice := models.why_no_vlm("")):
        raise _OptionalError(advice)
    fetched = [
        preset.name
        for preset in PRESETS
        if preset.download_gb
        and isinstance(try_to_load_from_cache(preset.source, "config.json"), str)
    ]
    name = engine.settings.vlm
    text = f"Set to {name if find_preset(name) or name in ('auto', 'none') else 'your own model'}"
    return f"{text}, and not loaded. Downloaded so far: {', '.join(fetched) or 'none'}."


def _qupath() -> str:
    require_qupath()
    return "paquo finds QuPath, so --project works."


def _server(address: str) -> str:
    with connect(address) as client:
        found = client.capabilities()
    return f"slidequery {found.version} answers, and offers the models {', '.join(found.vlms)}."
