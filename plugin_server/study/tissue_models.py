"""The seam for tissue models: from the index's layers to a class for each cell."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue import (
    REACH_CELLS,
    SHIPPED_MODELS,
    TissueModel,
    TissueModelError,
    features_version,
    glass_features,
    load_tissue_model,
)
from plugin_server.api.teach import MODEL_ENDING
from plugin_server.core.settings import Settings
from plugin_server.core.threads import spread
from plugin_server.errors import AccessError, RequestError
from plugin_server.index.layer import CELLS, Layer
from plugin_server.study.model_shelf import ModelShelf, is_draft

if TYPE_CHECKING:
    from plugin_server.study.study import Study

DEFAULT = "default"
_PIECE_CELLS = 598
"""The width that one thread classifies. With its margins, that is five of the model's blocks."""
Classified = tuple[NDArray[np.uint8], NDArray[np.float32]]
"""Labels as in `TissueMap`, and scores from 0 to 1."""


class TissueMapper(Protocol):
    """A shipped or taught tissue model, as a study uses it."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> str:
        """Changes whenever the model's results would."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def colours(self) -> Mapping[str, tuple[int, int, int]]:
        """The colours of those classes that bring their own."""

    def layers(self, study: "Study") -> Sequence[Layer[Any]]:
        """The layers that `classify` reads."""

    def classify(self, study: "Study", rows: range) -> Classified:
        """Classify some rows of the study's tiles, across the whole width of its map."""


@dataclass(frozen=True)
class ShippedMapper:
    name: str
    version: str
    classes: tuple[str, ...]
    model: TissueModel
    colours: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)

    def layers(self, study: "Study") -> Sequence[Layer[Any]]:
        return [study.tissue_layer]

    def classify(self, study: "Study", rows: range) -> Classified:
        span = study.layers.span[0]
        around = range(max(rows.start - 1, span.start), min(rows.stop + 1, span.stop))
        features = study.layers.stitched(study.tissue_layer, around, glass_features())
        top, bottom = ((at - around.start) * CELLS for at in (rows.start, rows.stop))
        first = max(top - REACH_CELLS, 0)

        def of_columns(left: int) -> Classified:
            start = max(left - REACH_CELLS, 0)
            seen = np.s_[first : bottom + REACH_CELLS, start : left + _PIECE_CELLS + REACH_CELLS]
            kept = np.s_[top - first : bottom - first, left - start : left - start + _PIECE_CELLS]
            labels, scores = self.model.classify(features[seen])
            return labels[kept], scores[kept]

        pieces = spread(of_columns, range(0, features.shape[1], _PIECE_CELLS))
        return np.hstack([each[0] for each in pieces]), np.hstack([each[1] for each in pieces])


def offered_tissue_models(settings: Settings) -> list[str]:
    """The names that any client may give as `tissue_model`."""
    return [*SHIPPED_MODELS, *ModelShelf(settings).names()]


def open_tissue_model(name: str, settings: Settings, trusted: bool) -> TissueMapper:
    """The model of that name, or with "" the default one. A path needs a `trusted` caller."""
    name = name or DEFAULT
    if name in SHIPPED_MODELS:
        model = load_tissue_model(name)
        return ShippedMapper(name, model.version, model.classes, model)
    path = model_path(name, settings, trusted)
    # A file that is called colon.safetensors must not pass for the shipped model.
    shown = path.name if path.stem in SHIPPED_MODELS else path.stem
    return open_model_file(path, name if is_draft(name) else shown, settings, trusted)


def model_path(name: str, settings: Settings, trusted: bool) -> Path:
    """The file of a taught model that is kept under `name`, or that a `trusted` caller names."""
    if path := ModelShelf(settings).path_of(name):
        return path
    if is_draft(name):
        raise RequestError(f"The draft {name} is no longer kept. Teach it again.")
    is_path = name.lower().endswith(MODEL_ENDING) or "/" in name or "\\" in name
    if is_path and not trusted:
        raise AccessError(
            "A server takes a tissue model by its name, and never a path. "
            f"It has: {', '.join(offered_tissue_models(settings))}.",
            remedy="Teach with {name} to keep a model on the server.",
        )
    if trusted and os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (Path's raise)
        return Path(name).expanduser()
    known = ", ".join(offered_tissue_models(settings))
    raise RequestError(
        f'There is no tissue model "{name}". These are known: {known}.',
        remedy=f"Give one of them{' or a taught file' * trusted} as {{tissue_model}}.",
    )


def open_model_file(path: Path, name: str, settings: Settings, trusted: bool) -> TissueMapper:
    """The model in a file, which results and errors call `name`."""
    from pathrag.tissue.teaching_model import TaughtModel
    from plugin_server.study.taught_models import TEACH_AGAIN, TaughtMapper

    try:
        model: TissueModel | TaughtModel = load_tissue_model(path)
    except TissueModelError as error:
        raise RequestError(
            f'Cannot use "{name}" as a tissue model: {error.reason}. '
            "Give a file that `slidequery teach` wrote."
        ) from error
    if model.features != features_version():
        raise RequestError(
            f'The tissue model "{name}" was taught on the tissue features of another release of '
            f"slidequery. {TEACH_AGAIN}"
        )
    if isinstance(model, TaughtModel):
        return TaughtMapper.of(name, model, settings, trusted)
    return ShippedMapper(name, model.version, model.classes, model)


def model_caveats(model_name: str, named: Collection[str]) -> list[str]:
    """What a result must say of a shipped model, if it speaks of the `named` classes."""
    caveats = []
    if model_name == "colon":
        caveats.append("Tumor and Benign were learned on colon, and mean nothing in other organs.")
    if model_name in SHIPPED_MODELS and {"Necrosis", "Stroma"} & set(named):
        caveats.append(
            "This tissue model can miss much of the necrosis and call it stroma, and can take "
            "unfamiliar living tissue for necrosis. Check both by eye, or teach it from a few "
            "examples."
        )
    return caveats
