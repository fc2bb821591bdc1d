"""The classifier of a taught model: a regression for each network, which abstain together.

The limits on confidence and distance were set with an earlier checkpoint of the tissue networks.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from pathrag.tissue.teaching.cells import Flags, Floats, averaged, channels_read_with, inner
from pathrag.tissue.teaching.extent import Extent, fit_extent
from pathrag.tissue.teaching.kinds import NETWORKS
from pathrag.tissue.teaching.labelled import Indices, LabelledCells
from pathrag.tissue.teaching.regression import RANK, Regression, fit_regression

_SHARPNESS = 8.0
"""Turns a regression's outputs, which are near 0 or 1, into logits."""
LEAST_CONFIDENCE = 0.6
_OWN_SAY = 0.25
"""What a cell counts for in deciding to abstain. The tissue around it has the rest."""
_TAUGHT_AT_NOVELTY = (0.5, 1.0, 1.3), (1.0, 0.6, 0.0)
"""Novelties, and how much of its score a class keeps at each: far tissue may be of no class."""
_PATCH_CELLS = 25


@dataclass(frozen=True, eq=False)
class TaughtHead:
    """Its fields are the arrays of a taught model's file.

    The first three hold a `Regression` for each network, and the others an `Extent`. A label is the
    number of a class, or one more for `Unknown`.
    """

    format_version: ClassVar[str] = "2"
    margin_cells: ClassVar[int] = 4

    metrics: Floats
    landmarks: Floats
    coefficients: Floats
    whitening: Floats
    prototypes: Floats
    reaches: Floats

    @property
    def extent(self) -> Extent:
        return Extent(self.whitening, self.prototypes, self.reaches)

    def shapes(self, width: int, class_count: int) -> list[tuple[int, ...]]:
        """The shape that each field must have, for descriptions of this width."""
        (_, landmarks, _), (prototypes, directions) = self.landmarks.shape, self.prototypes.shape
        return [
            (NETWORKS, width, RANK),
            (NETWORKS, landmarks, RANK),
            (NETWORKS, landmarks + 1, class_count + 1),
            (width, directions),
            (prototypes, directions),
            (prototypes,),
        ]

    def probabilities(self, rows: Floats) -> Floats:
        """(cells, classes + 1): the regressions' mean, for tissue that is within the extent."""
        each = []
        for arrays in zip(self.metrics, self.landmarks, self.coefficients, strict=True):
            outputs = Regression(*arrays).outputs(rows)
            odds = np.exp((outputs - outputs.max(axis=1, keepdims=True)) * np.float32(_SHARPNESS))
            each.append(odds / odds.sum(axis=1, keepdims=True))
        return np.asarray(np.mean(each, axis=0))

    def decide(self, rows: Floats, asked: Flags) -> tuple[Indices, Floats]:
        """The label and the score of each cell of a block, less `margin_cells` on each side.

        A cell on the border of two plain tissues is torn between them, yet neither is unknown. So
        whether to abstain is settled mostly by the 9 × 9 cells around it.
        """
        planes = np.zeros((*asked.shape, self.coefficients.shape[2] + 3), np.float32)
        planes[asked] = self._evidence(rows[asked])
        near = averaged(planes, 1)
        around, near = averaged(near, 3), inner(near, 3)
        near += inner(planes, self.margin_cells) / 2
        return _verdict(near / near[..., -1:].clip(1e-6), around / around[..., -1:].clip(1e-6))

    def labels_of(self, rows: Floats, least_confidence: float = LEAST_CONFIDENCE) -> Indices:
        """As `decide`, for cells of one annotation, whose neighbours in `rows` lie near them."""
        evidence = self._evidence(rows)
        around = scipy.ndimage.uniform_filter1d(evidence, _PATCH_CELLS, axis=0)
        return _verdict(evidence, around, least_confidence)[0]

    def _evidence(self, rows: Floats) -> Floats:
        """For each cell: its probabilities, the best of them, its novelty, and a weight of 1."""
        probabilities, novelty = self.probabilities(rows), self.extent.novelty(rows).clip(0, 2)
        best = probabilities.max(axis=1)
        return np.column_stack([probabilities, best, novelty, np.ones_like(best)])


def _verdict(
    near: Floats, around: Floats, least_confidence: float = LEAST_CONFIDENCE
) -> tuple[Indices, Floats]:
    """Labels and scores from means of the evidence. `Unknown` scores what its best class lacks."""
    probabilities, unknown = near[..., :-3], near.shape[-1] - 4
    confidence, novelty = (
        _OWN_SAY * near[..., n] + (1 - _OWN_SAY) * around[..., n] for n in (-3, -2)
    )
    labels = probabilities.argmax(axis=-1)
    labels[(confidence < least_confidence) | (novelty > 1)] = unknown
    scores = probabilities[..., :unknown].max(axis=-1) * np.interp(novelty, *_TAUGHT_AT_NOVELTY)
    return labels, np.where(labels == unknown, 1 - scores, scores).clip(0, 1).astype(np.float32)


def fit_head(cells: LabelledCells, class_count: int, partial: bool = False) -> TaughtHead:
    """A class may have no cells. With `partial`, most of a slide is of none of the classes."""
    width = cells.rows.shape[1]
    regressions = [
        fit_regression(cells, class_count, channels_read_with(network, width))
        for network in range(NETWORKS)
    ]
    extent = fit_extent(cells[cells.labels < class_count], lone=partial or class_count == 1)
    metrics, landmarks, coefficients = map(np.stack, zip(*regressions, strict=True))
    return TaughtHead(metrics, landmarks, coefficients, *extent)
