"""A taught cell model, and its file.

The file is safetensors, of the format `slidequery-taught-cells`. It holds the descriptions of some
nuclei, but no pixels, positions or names of slides. It reads only the nuclei model that it was
taught on.
"""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pathrag.errors import PathRagError
from pathrag.nuclei.table import UNKNOWN
from pathrag.nuclei.teaching.classifier import FAMILIES, NO_FAMILY, CellClassifier
from pathrag.nuclei.teaching.description import WIDTH

FORMAT, FORMAT_VERSION = "slidequery-taught-cells", "1"
MOST_CLASSES, LONGEST_CLASS_NAME = 32, 100
_MOST_LANDMARKS = 1024
_WHOLE_NUMBERS = "labels", "families"
_Level = Annotated[int, Field(ge=0, le=255)]


class CellModelError(PathRagError):
    """A file is not a cell model that can be used."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"Cannot use {path} as a cell model: {reason}. "
            "Give a file that `slidequery teach --cells` wrote."
        )
        self.reason = reason


class CellClass(BaseModel):
    """One class of a cell model."""

    name: str = Field(min_length=1, max_length=LONGEST_CLASS_NAME, pattern=r"^[^\x00-\x1f]*$")
    role: str | None = None
    colour: tuple[_Level, _Level, _Level] | None = None
    unlearned: bool = False
    """Whether the model failed to find this class's own examples."""


class CellCard(BaseModel):
    """What a cell model's file says beside its arrays."""

    classes: list[CellClass] = Field(min_length=FAMILIES, max_length=MOST_CLASSES)
    """The network's, perhaps under the user's names, and then the added ones."""
    nuclei_model: str
    nuclei_version: str
    """These two name the network whose types and looks it reads."""
    features: str
    """The version of the tissue features that it reads."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [UNKNOWN, *(each.name for each in self.classes)]
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError("two classes have one name")
        return self


@dataclass(frozen=True, eq=False)
class CellModel:
    """A card and a classifier with the same classes."""

    card: CellCard
    classifier: CellClassifier

    @cached_property
    def version(self) -> str:
        """A digest of all that its file holds."""
        digest = hashlib.sha256(self.card.model_dump_json().encode())
        for array in self.arrays().values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All the arrays of its file, by name."""
        return {
            name: np.ascontiguousarray(array, "<i4" if name in _WHOLE_NUMBERS else "<f4")
            for name, array in vars(self.classifier).items()
        }

    def to_bytes(self) -> bytes:
        """The file that `load_cell_model` reads."""
        metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "version": self.version}
        return bytes(save(self.arrays(), {**metadata, "card": self.card.model_dump_json()}))


def load_cell_model(path: Path) -> CellModel:
    """The model in a file. Raises `CellModelError`."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise CellModelError(path, "the file holds something else")
            if metadata["format_version"] != FORMAT_VERSION:
                stated = json.dumps(metadata["format_version"][:20])
                raise CellModelError(path, f"its format {stated} needs a newer slidequery")
            arrays = [file.get_tensor(each.name) for each in fields(CellClassifier)]
        model = CellModel(CellCard.model_validate_json(metadata["card"]), CellClassifier(*arrays))
        if model.version != metadata["version"] or not _is_whole(model):
            raise CellModelError(path, "its weights are damaged")
    except ValidationError:
        raise CellModelError(path, "its list of classes is damaged") from None
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise CellModelError(path, "it is damaged or of another kind") from error
    return model


def _is_whole(model: CellModel) -> bool:
    own, classes = model.classifier, len(model.card.classes)
    count, arrays = own.labels.size, vars(own).values()
    shapes = [(WIDTH,), (WIDTH,), (count, WIDTH), (count,), (count, classes), (classes,)]
    shapes += [(classes - FAMILIES,), (classes,), (FAMILIES,)]
    return (
        [(it.shape, it.dtype) for it in arrays]
        == list(zip(shapes, (it.dtype for it in model.arrays().values()), strict=True))
        and 1 <= count <= _MOST_LANDMARKS
        and all(np.isfinite(array).all() for array in arrays)
        and bool((own.labels < classes).all())
        and bool(np.isin(own.families, [NO_FAMILY, *range(FAMILIES)]).all())
    )
