"""How a taught model describes a cell: by its own features, and by the tissue around it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.tissue import head
from pathrag.tissue.constants import CONTEXT_CELLS, GLASS_LABEL
from pathrag.tissue.features import (
    CURRENT_FEATURES,
    FEATURE_ZERO,
    FIRST_FEATURES,
    Features,
    FeatureSet,
)
from pathrag.tissue.model import TissueModel, load_tissue_model
from pathrag.tissue.teaching.kinds import KIND_COUNT, NETWORKS, KindHeads, channels_of, kind_roots

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

NUCLEI_WIDTH = 5
"""For each cell: its nuclei of each of three types, their area, and their elongation."""
ENCODED_WIDTH = 24
"""The principal components of an image encoder's vectors that a model keeps."""

OWN, WIDE, VARIATION = (
    slice(n * CURRENT_FEATURES.width, (n + 1) * CURRENT_FEATURES.width) for n in range(3)
)
NUCLEI = slice(VARIATION.stop, VARIATION.stop + NUCLEI_WIDTH)
KINDS = slice(NUCLEI.stop, NUCLEI.stop + NETWORKS * KIND_COUNT)
"""The parts of a description by the current features. An encoder's components come after them."""

# The parts are weighted so that plain distances between descriptions mean something.
WIDE_WEIGHT, _NUCLEI_WEIGHT, _KINDS_WEIGHT = 0.6, 12, 15
_ENCODED_DEVIATION = 12.0
_USUAL_NUCLEUS_UM2 = 40
_GLASS_WEIGHT = 0.02


@dataclass(frozen=True)
class CellPlanes:
    """What is known of a rectangle of cells. Each array is (rows, columns, channels)."""

    features: Features
    """All 0 where nothing was seen."""
    nuclei: Floats
    """As `count_nuclei` gives them."""
    encoded: Floats
    """The projected vector of the encoder's patch over each cell. No channels without one."""

    def part(self, rows: slice, columns: slice) -> Self:
        """These rows and columns, which may reach past the edges. Nothing is seen there."""
        height, width = self.features.shape[:2]
        before = max(-rows.start, 0), max(-columns.start, 0)
        after = max(rows.stop - height, 0), max(columns.stop - width, 0)
        window = np.s_[max(rows.start, 0) : rows.stop, max(columns.start, 0) : columns.stop]
        margins = [*zip(before, after, strict=True), (0, 0)]
        return type(self)(
            np.pad(self.features[window], margins),
            np.pad(self.nuclei[window], margins),
            np.pad(self.encoded[window], margins),
        )


@dataclass(frozen=True)
class Described:
    """The cells of some `CellPlanes` that lie `CONTEXT_CELLS` - 1 or more from their edges."""

    rows: Floats
    """(rows, columns, width) descriptions."""
    seen: Flags
    glass: Flags


def count_nuclei(nuclei: Nuclei, xy_cells: NDArray[np.floating], side: int) -> Floats:
    """(`side`, `side`, `NUCLEI_WIDTH`) sums over `nuclei`, whose centres are at `xy_cells`."""
    columns, rows = xy_cells.astype(np.intp).clip(0, side - 1).T
    values = [*nuclei.probabilities.T, nuclei.area_um2 / _USUAL_NUCLEUS_UM2, nuclei.elongation - 1]
    sums = [np.bincount(rows * side + columns, each, side * side) for each in values]
    return np.stack(sums, axis=1, dtype=np.float32).reshape(side, side, NUCLEI_WIDTH)


def encoder_projection(vectors: Floats) -> Floats:
    """(dimensions + 1, `ENCODED_WIDTH`): the main directions of patches' vectors, and an offset."""
    vectors = unit_length(vectors)
    mean = vectors.mean(axis=0)
    _, strengths, axes = np.linalg.svd(vectors - mean, full_matrices=False)
    strengths, axes = strengths[:ENCODED_WIDTH], axes[:ENCODED_WIDTH]
    deviation = max(float(np.linalg.norm(strengths)) / len(vectors) ** 0.5, 0.05)
    matrix = np.zeros((len(mean), ENCODED_WIDTH), np.float32)
    matrix[:, : len(axes)] = axes.T * (strengths > 1e-4) * _ENCODED_DEVIATION / deviation
    return np.vstack([matrix, -mean @ matrix])


def projected(vectors: NDArray[np.floating], projection: Floats) -> Floats:
    """An encoder's vectors as a model reads them. One of zeros, for no patch, stays so."""
    components = unit_length(vectors) @ projection[:-1] + projection[-1]
    return np.asarray(components * vectors.any(axis=-1, keepdims=True))


def unit_length(vectors: NDArray[np.floating]) -> Floats:
    """Vectors along the last axis, scaled to a length of 1. Zeros stay zeros."""
    vectors = vectors.astype(np.float32)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))


def features_read_with(kind_heads: KindHeads | None) -> FeatureSet:
    """Models of slidequery 0.2 have no such heads, and read the first features."""
    return FIRST_FEATURES if kind_heads is None else CURRENT_FEATURES


def description_width(kind_heads: KindHeads | None) -> int:
    """The channels of a description, without an encoder's."""
    return 3 * FIRST_FEATURES.width + NUCLEI_WIDTH if kind_heads is None else KINDS.stop


def describe(planes: CellPlanes, kind_heads: KindHeads | None) -> Described:
    """Glass counts for little in the surroundings, so the rim of a tissue is like its middle."""
    features = features_read_with(kind_heads)
    seen = np.asarray(planes.features.any(axis=2))
    filled = np.where(seen[..., None], planes.features, features.glass)
    glass = _glass_model(features).classify(filled)[0] == GLASS_LABEL
    weight = np.where(glass, np.float32(_GLASS_WEIGHT), np.float32(1)) * seen + np.float32(1e-9)
    weight = weight[..., None]
    own = planes.features.astype(np.float32) - FEATURE_ZERO
    near_weight, near_sum = _near(weight), _near(own * weight)
    near_mean = inner(near_sum / near_weight, 3)
    squares, nuclei = (
        inner(_near(values * weight) / near_weight, 3) for values in (own * own, planes.nuclei)
    )
    margin = CONTEXT_CELLS - 1
    parts = [
        inner(own, margin),
        averaged(near_sum, 3) * (WIDE_WEIGHT / averaged(near_weight, 3)),
        np.sqrt((squares - near_mean * near_mean).clip(0)),
        np.sqrt(nuclei.clip(0)) * _NUCLEI_WEIGHT,
    ]
    if kind_heads is not None:
        centred = filled.astype(np.float32) - FEATURE_ZERO
        parts.append(kind_roots(kind_heads, centred) * _KINDS_WEIGHT)
    parts.append(inner(_near(planes.encoded * weight) / near_weight, 3))
    return Described(np.concatenate(parts, axis=2), inner(seen, margin), inner(glass, margin))


def channels_read_with(network: int, width: int) -> Flags:
    """The channels of a description without those that only the other networks give."""
    read = np.ones(width, bool)
    for other in set(range(NETWORKS)) - {network}:
        for part in OWN, WIDE, VARIATION:
            read[part][channels_of(other)] = False
        read[KINDS][other * KIND_COUNT : (other + 1) * KIND_COUNT] = False
    return read


def averaged(planes: Floats, step: int) -> Floats:
    """`head.averaged` for (rows, columns, channels)."""
    return np.asarray(head.averaged(planes.T, step).T)


def inner(planes: NDArray[Any], margin: int) -> NDArray[Any]:
    """`head.inner` for (rows, columns, ...)."""
    return np.asarray(head.inner(planes.T, margin).T)


def _near(planes: Floats) -> Floats:
    """The mean over 9 × 9 cells."""
    return averaged(averaged(planes, 1), 3)


@cache
def _glass_model(features: FeatureSet) -> TissueModel:
    return load_tissue_model(features.folder / "default.safetensors")
