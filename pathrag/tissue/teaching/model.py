"""A taught tissue model, and its file.

The file is safetensors, of the format `slidequery-taught-model`. It holds a copy of the shipped
heads, a checksum, and the versions of the networks that it was taught on, but no pixels and no name
of a slide. Version 1, from slidequery 0.2, gives the map that it gave then: it abstains less, and
its score is no probability.
"""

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
from pathrag.tissue.ensemble import EnsembleCard, checked_model
from pathrag.tissue.features import FeatureSet
from pathrag.tissue.teaching.cells import (
    ENCODED_WIDTH,
    CellPlanes,
    Floats,
    describe,
    description_width,
    features_read_with,
    inner,
)
from pathrag.tissue.teaching.correction import Correction, mapped_by
from pathrag.tissue.teaching.first_head import FirstHead
from pathrag.tissue.teaching.head import TaughtHead
from pathrag.tissue.teaching.kinds import KindHeads, kind_head_shapes

FORMAT = "slidequery-taught-model"
MOST_CLASSES, LONGEST_CLASS_NAME = 32, 100
_HEADS = {head.format_version: head for head in (FirstHead, TaughtHead)}
_KINDS, _BASE = "kinds.", "base."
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
    roles: dict[str, str] | None = None
    """What each class means, for those that mean something. None in files of 0.2."""
    corrects: EnsembleCard | None = None
    """The shipped map that it corrects, if it does not stand alone."""

    def as_json(self) -> str:
        """As it is stored. Fields that 0.2 lacked are left out if unset, so its digests hold."""
        unset = {name for name in ("roles", "corrects") if getattr(self, name) is None}
        return self.model_dump_json(exclude=unset)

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
    head: TaughtHead | FirstHead
    kind_heads: KindHeads | None
    """None beside a `FirstHead`."""
    projection: Floats | None = None
    """For the encoder's vectors; see `encoder_projection`."""
    name: str = "taught"
    correction: Correction | None = None

    @property
    def taught_classes(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.card.classes)

    @property
    def classes(self) -> tuple[str, ...]:
        own = self.taught_classes
        return self.correction.classes(own) if self.correction else own

    @property
    def features(self) -> str:
        return self.card.features

    @property
    def feature_set(self) -> FeatureSet:
        """The features whose layout its head reads."""
        return features_read_with(self.kind_heads)

    @cached_property
    def version(self) -> str:
        """A digest of all that its file holds."""
        digest = hashlib.sha256(self.card.as_json().encode())
        for array in self.arrays().values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def classify(self, planes: CellPlanes, rows: slice) -> tuple[NDArray[np.uint8], Floats]:
        """Labels and scores as `TissueModel.classify` gives them, for some `rows` of `planes`."""
        width, margin = planes.features.shape[1], CONTEXT_CELLS - 1 + self.head.margin_cells
        labels = np.full((rows.stop - rows.start, width), GLASS_LABEL, np.uint8)
        scores = np.zeros(labels.shape, np.float32)
        for top in range(rows.start, rows.stop, _BLOCK_CELLS):
            for left in range(0, width, _BLOCK_CELLS):
                bottom, right = min(top + _BLOCK_CELLS, rows.stop), min(left + _BLOCK_CELLS, width)
                if planes.features[top:bottom, left:right].any():
                    block = planes.part(
                        slice(top - margin, bottom + margin),
                        slice(left - margin, right + margin),
                    )
                    place = np.s_[top - rows.start : bottom - rows.start, left:right]
                    labels[place], scores[place] = self._classify_block(block)
        if self.correction is None:
            return labels, scores
        mapped = mapped_by(self.correction.base, planes.features, rows)
        return self.correction.applied(self.taught_classes, (labels, scores), mapped)

    def to_bytes(self) -> bytes:
        """The file that `load_tissue_model` reads."""
        metadata = {
            "format": FORMAT,
            "format_version": self.head.format_version,
            "card": self.card.as_json(),
            "version": self.version,
        }
        return bytes(save(self.arrays(), metadata))

    def _classify_block(self, block: CellPlanes) -> tuple[NDArray[np.uint8], Floats]:
        cells, count = describe(block, self.kind_heads), len(self.card.classes)
        on_glass = np.array([*(each.on_glass for each in self.card.classes), False])
        asked = cells.seen & (on_glass.any() | ~cells.glass)
        best, scores = self.head.decide(cells.rows, asked)
        asked, glass = (inner(each, self.head.margin_cells) for each in (asked, cells.glass))
        labels = np.where(best == count, UNKNOWN_LABEL, best + FIRST_CLASS_LABEL).astype(np.uint8)
        labels[~asked | (glass & ~on_glass[best])] = GLASS_LABEL
        return labels, scores

    def arrays(self) -> dict[str, Floats]:
        """All the arrays of its file, by name."""
        arrays = {field.name: getattr(self.head, field.name) for field in fields(self.head)}
        arrays |= {_KINDS + name: array for name, array in (self.kind_heads or {}).items()}
        if self.projection is not None:
            arrays["projection"] = self.projection
        if self.correction:
            arrays["replaces"] = self.correction.replaces
            arrays |= {_BASE + n: a for n, a in sorted(self.correction.base.weights.items())}
        return {name: np.ascontiguousarray(array, "<f4") for name, array in arrays.items()}


def read_model(
    metadata: Mapping[str, str], arrays: Mapping[str, NDArray[Any]], _version: str
) -> TaughtModel:
    """The model in a file's content. A `ValueError` says what is wrong with it."""
    kind = _HEADS.get(metadata["format_version"])
    if kind is None:
        stated = json.dumps(metadata["format_version"][:20])
        raise ValueError(f"its format {stated} needs a newer slidequery")
    try:
        card = TaughtCard.model_validate_json(metadata["card"])
    except ValidationError:
        raise ValueError("its list of classes is damaged") from None
    head = kind(*(arrays[field.name] for field in fields(kind)))
    kind_heads = {n: arrays[_KINDS + n] for n in kind_head_shapes()} if kind is TaughtHead else None
    projection, correction = arrays["projection"] if card.encoder else None, None
    if card.corrects:
        weights = {n.removeprefix(_BASE): a for n, a in arrays.items() if n.startswith(_BASE)}
        correction = Correction(checked_model(card.corrects, weights), arrays["replaces"])
    model = TaughtModel(card, head, kind_heads, projection, correction=correction)
    if model.version != metadata["version"] or not _is_whole(model):
        raise ValueError("its weights are damaged")
    return model


def _is_whole(model: TaughtModel) -> bool:
    width = description_width(model.kind_heads) + ENCODED_WIDTH * bool(model.card.encoder)
    try:
        shapes = model.head.shapes(width, len(model.card.classes))
    except ValueError:  # An array has too many axes, or too few.
        return False
    bounded = all(1 <= side <= _MOST_ROWS for shape in shapes for side in shape)
    if model.kind_heads is not None:
        shapes += kind_head_shapes().values()
    if model.projection is not None:
        shapes.append((len(model.projection), ENCODED_WIDTH))
    if model.correction:
        base = model.correction.base
        shapes.append((len(model.card.classes), FIRST_CLASS_LABEL + len(base.classes)))
        shapes += [base.weights[name].shape for name in sorted(base.weights)]
    arrays = model.arrays().values()
    finite = all(np.isfinite(array).all() for array in arrays)
    return bounded and finite and [array.shape for array in arrays] == shapes
