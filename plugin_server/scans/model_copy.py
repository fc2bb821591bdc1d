"""A run's own copies of its taught models, which outlive the models that they were named for."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathrag.tissue import SHIPPED_MODELS
from plugin_server.api.teach import MODEL_ENDING
from plugin_server.core.settings import Settings
from plugin_server.errors import SlideQueryError
from plugin_server.models.cells import cell_model_path
from plugin_server.models.registry import model_path, published_source
from plugin_server.models.shelf import DRAFT_PREFIX, ModelShelf
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.records import Manifest


@dataclass(frozen=True)
class ModelCopy:
    name: str
    """As the user gave it."""
    content: bytes = field(repr=False)

    def lend(self, settings: Settings) -> str:
        """Make it a draft on this computer, and return what to give as the model's name."""
        shelf, digest = ModelShelf(settings), hashlib.sha256(self.content).hexdigest()[:16]
        if not shelf.path_of(DRAFT_PREFIX + digest):
            shelf.keep(self.content, digest)
        file = Path(self.name).name
        stem = file.removesuffix(MODEL_ENDING)
        return f"{DRAFT_PREFIX}{digest} {file if stem in SHIPPED_MODELS else stem}"


def model_of_run(
    name: str,
    begun: Manifest,
    folder: RunFolder,
    settings: Settings,
    trusted: bool,
    notes: list[str],
) -> ModelCopy | None:
    """The run's copy if `name` is what it began with, or else the file that `name` means now.

    None for a shipped or published model, whose digest the run pins, and for a name that opening
    it will explain.
    """
    now = None
    with suppress(SlideQueryError, OSError):
        if name and name not in SHIPPED_MODELS and not published_source(name, settings, trusted):
            path = model_path(name, settings, trusted)
            now = ModelCopy(name, path.read_bytes()) if path.suffix == MODEL_ENDING else None
    return _as_begun("tissue", now, name, begun, folder, notes)


def cell_model_of_run(
    name: str,
    begun: Manifest,
    folder: RunFolder,
    settings: Settings,
    trusted: bool,
    notes: list[str],
) -> ModelCopy | None:
    """As `model_of_run`, for the cell model."""
    now = None
    with suppress(SlideQueryError, OSError):
        now = ModelCopy(name, cell_model_path(name, settings, trusted).read_bytes())
    return _as_begun("cell", now, name, begun, folder, notes)


def _as_begun(
    kind: str,
    now: ModelCopy | None,
    name: str,
    begun: Manifest,
    folder: RunFolder,
    notes: list[str],
) -> ModelCopy | None:
    first = begun.setting(f"{kind}_model")
    if first in (name, str(Path(name).absolute())):
        file = folder.model_file(begun, f"{kind}_model_version")
        with suppress(OSError):
            kept = ModelCopy(str(first), file.read_bytes())
            if kept != now:
                notes.append(
                    f"The {kind} model {name} has changed or is gone. The run goes on with its own "
                    "copy; to use a new model, scan into a new folder."
                )
            return kept
    return now
