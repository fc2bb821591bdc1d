"""A taught tissue model, and its file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, model_validator
from safetensors.numpy import save

from pathrag.tissue.constants import (
    CONTEXT_CELLS,
    FIRST_CLASS_LABEL,
    GLASS_LABEL,
    UNKNOWN,
    UNKNOWN_LABEL,
)
from pathrag.tissue.teaching_cells import (
    ENCODED_WIDTH,
    NUCLEI,
    CellPlanes,
    Floats,
    averaged,
    describe,
    inner,
)
from pathrag.tissue.teaching_head import TaughtHead

FORMAT, FORMAT_VERSION = "slidequery-taught-model", "1"
MOST_CLASSES, LONGEST_CLASS_NAME = 32, 100
_MOST_ROWS = 1024
_BLOCK_CELLS = 128
_Level = Annotated[int, Field(ge=0, le=255)]


class TaughtClass(BaseModel):
    """One class of a taught model."""

    name: str = Field(min_length=1, max_length=LONGEST_CLASS_NAME, pattern=r"^[^\x00-\x1f]*$")
    colour: tuple[_Level, _Level, _Level] | None = None
    on_glass: bool = False
    """Its examples were mostly empty, as a lumen is, so it may be drawn where there is glass."""


class NeededWeights(BaseModel):
    """A network whose output a taught model reads."""

    name: str
    version: str
    source: str = ""
    """Where an encoder was loaded from, if its name does not say."""


class TaughtCard(BaseModel):
    """What a taught model's file says beside its arrays."""

    classes: list[TaughtClass] = Field(min_length=1, max_length=MOST_CLASSES)
    features: str
    """The version of the tissue features that it reads."""
    nuclei: NeededWeights
    encoder: NeededWeights | None = None

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [UNKNOWN, *(each.name for each in self.classes)]
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError("two classes have one name")
        return self


@dataclass(frozen=True, eq=False)
class TaughtModel:
    """A tissue model that reads the nuclei, and perhaps an encoder, besides the tissue features."""

    card: TaughtCard
    head: TaughtHead
    projection: Floats | None = None
    """For the encoder's vectors; see `encoder_projection`."""
    name: str = "taught"

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.card.classes)

    @property
    def features(self) -> str:
        return self.card.features

    @cached_property
    def version(self) -> str:
        """A digest of all that its file holds."""
        digest = hashlib.sha256(self.card.model_dump_json().encode())
        for array in self._arrays().values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def classify(self, planes: CellPlanes, rows: slice) -> tuple[NDArray[np.uint8], Floats]:
        """Labels and scores as `TissueModel.classify` gives them, for some `rows` of `planes`."""
        width = planes.features.shape[1]
        labels = np.full((rows.stop - rows.start, width), GLASS_LABEL, np.uint8)
        scores = np.zeros(labels.shape, np.float32)
        for top in range(rows.start, rows.stop, _BLOCK_CELLS):
            for left in range(0, width, _BLOCK_CELLS):
                bottom, right = min(top + _BLOCK_CELLS, rows.stop), min(left + _BLOCK_CELLS, width)
                if planes.features[top:bottom, left:right].any():
                    block = planes.part(
                        slice(top - CONTEXT_CELLS, bottom + CONTEXT_CELLS),
                        slice(left - CONTEXT_CELLS, right + CONTEXT_CELLS),
                    )
                    place = np.s_[top - rows.start : bottom - rows.start, left:right]
                    labels[place], scores[place] = self._classify_block(block)
        return labels, scores

    def to_bytes(self) -> bytes:
        """The file that `load_tissue_model` reads."""
        metadata = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "card": self.card.model_dump_json(),
            "version": self.version,
        }
        return bytes(save(self._arrays(), metadata))

    def _classify_block(self, block: CellPlanes) -> tuple[NDArray[np.uint8], Floats]:
        cells, count = describe(block), len(self.classes)
        on_glass = np.array([*(each.on_glass for each in self.card.classes), False])
        asked = cells.seen & (on_glass.any() | ~cells.glass)
        chances = np.zeros((*asked.shape, count + 1), np.float32)
        chances[asked] = self.head.chances(cells.rows[asked])
        chances = averaged(chances, 1)
        best = chances.argmax(axis=2)
        labels = np.where(best == count, UNKNOWN_LABEL, best + FIRST_CLASS_LABEL).astype(np.uint8)
        labels[~inner(asked, 1) | (inner(cells.glass, 1) & ~on_glass[best])] = GLASS_LABEL
        return labels, chances.max(axis=2) / chances.sum(axis=2).clip(1e-6)

    def _arrays(self) -> dict[str, Floats]:
        arrays = {field.name: getattr(self.head, field.name) for field in fields(self.head)}
        if self.projection is not None:
            arrays["projection"] = self.projection
        return {name: np.ascontiguousarray(array, "<f4") for name, array in arrays.items()}


def read_model(
    metadata: Mapping[str, str], arrays: Mapping[str, NDArray[Any]], _version: str
) -> TaughtModel:
    """The model in a file's content. A `ValueError` says what is wrong with it."""
    if metadata["format_version"] != FORMAT_VERSION:
        stated = json.dumps(metadata["format_version"][:20])
        raise ValueError(f"its format {stated} needs a newer slidequery")
    try:
        card = TaughtCard.model_validate_json(metadata["card"])
    except ValidationError:
        raise ValueError("its list of classes is damaged") from None
    head = TaughtHead(*(arrays[field.name] for field in fields(TaughtHead)))
    model = TaughtModel(card, head, arrays["projection"] if card.encoder else None)
    if model.version != metadata["version"] or not _is_whole(model):
        raise ValueError("its weights are damaged")
    return model


def _is_whole(model: TaughtModel) -> bool:
    head, width = model.head, NUCLEI.stop + ENCODED_WIDTH * bool(model.card.encoder)
    landmarks, prototypes = len(head.landmarks), len(head.prototypes)
    arrays = [getattr(head, field.name) for field in fields(head)]
    shapes = [
        (width, width),
        (landmarks, width),
        (landmarks + 1, len(model.classes) + 1),
        (prototypes, width),
        (prototypes,),
    ]
    if model.projection is not None:
        arrays.append(model.projection)
        shapes.append((len(model.projection), ENCODED_WIDTH))
    return (
        [array.shape for array in arrays] == shapes
        and all(1 <= count <= _MOST_ROWS for count in (landmarks, prototypes))
        and all(np.isfinite(array).all() for array in arrays)
    )
