"""The seam for tissue models: from the index's layers to a class for each cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue import (
    CONTEXT_CELLS,
    SHIPPED_MODELS,
    TissueModel,
    glass_features,
    load_tissue_model,
)
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError
from plugin_server.index.layer import CELLS, Layer

if TYPE_CHECKING:
    from plugin_server.study.study import Study

DEFAULT = "default"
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

    def layers(self, study: "Study") -> Sequence[Layer[Any]]:
        return [study.tissue_layer]

    def classify(self, study: "Study", rows: range) -> Classified:
        span = study.layers.span[0]
        around = range(max(rows.start - 1, span.start), min(rows.stop + 1, span.stop))
        features = study.layers.stitched(study.tissue_layer, around, glass_features())
        top, bottom = ((at - around.start) * CELLS for at in (rows.start, rows.stop))
        first = max(top - CONTEXT_CELLS, 0)
        labels, scores = self.model.classify(features[first : bottom + CONTEXT_CELLS])
        return labels[top - first : bottom - first], scores[top - first : bottom - first]


def offered_tissue_models(settings: Settings) -> list[str]:
    """The names that any client may give as `tissue_model`."""
    return list(SHIPPED_MODELS)


def open_tissue_model(name: str, settings: Settings, trusted: bool) -> TissueMapper:
    """The model of that name, or with "" the default one. A path needs a `trusted` caller."""
    name = name or DEFAULT
    if name not in SHIPPED_MODELS:
        offered = ", ".join(offered_tissue_models(settings))
        raise RequestError(
            f'There is no tissue model "{name}". These are known: {offered}.',
            remedy="Give one of them as {tissue_model}.",
        )
    model = load_tissue_model(name)
    return ShippedMapper(name, model.version, model.classes, model)
