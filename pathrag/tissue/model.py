"""What every tissue model offers, and how one is loaded from its name or its file."""

import hashlib
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from pathrag.errors import PathRagError
from pathrag.tissue.constants import SHIPPED_MODELS

_READERS = {
    "slidequery-tissue-model": "pathrag.tissue.ensemble",
    "slidequery-taught-model": "pathrag.tissue.teaching.model",
}
"""For each `format` in a file's metadata, the module whose `read_model` makes a model of it."""


class TissueModel(Protocol):
    """Gives each cell a class, from its features. It needs numpy alone."""

    @property
    def name(self) -> str:
        """What results call it."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes, without glass and `UNKNOWN`."""

    @property
    def version(self) -> str:
        """A digest of its weights."""

    @property
    def features(self) -> str:
        """The version of the features that it reads."""

    def classify(
        self, features: NDArray[np.uint8]
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """A label, and a score from 0 to 1 for it, for each cell of (rows, columns, channels).

        Label 0 is glass, 1 is `UNKNOWN`, and 2 + i is `classes[i]`. A label depends on the cells up
        to `REACH_CELLS` away, so give that margin around the cells that you will keep.
        """


class TissueModelError(PathRagError):
    """A name or a file is not a tissue model that can be used."""

    def __init__(self, source: str | Path, reason: str) -> None:
        super().__init__(
            f"Cannot use {source} as a tissue model: {reason}. Choose "
            f"{' or '.join(SHIPPED_MODELS)}, or a file that `slidequery teach` wrote."
        )
        self.source, self.reason = source, reason


def load_tissue_model(name_or_path: str | Path) -> TissueModel:
    """A shipped model by its name, or the model in a file. Raises `TissueModelError`."""
    shipped = SHIPPED_MODELS.get(name_or_path) if isinstance(name_or_path, str) else None
    path = shipped or Path(name_or_path)
    try:
        with safe_open(path, "numpy") as file:
            metadata: Mapping[str, str] = file.metadata() or {}
            if metadata.get("format") not in _READERS:
                raise TissueModelError(name_or_path, "the file holds something else")
            arrays: dict[str, NDArray[Any]] = {n: file.get_tensor(n) for n in file.keys()}  # noqa: SIM118
        version = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        reader = import_module(_READERS[metadata["format"]])
        model: TissueModel = reader.read_model(metadata, arrays, version)
    except FileNotFoundError as error:
        raise TissueModelError(name_or_path, "there is no such model or file") from error
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise TissueModelError(name_or_path, "it is damaged or of another kind") from error
    except ValueError as error:
        raise TissueModelError(name_or_path, str(error).rstrip(".")) from error
    return model
