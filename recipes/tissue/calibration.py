"""The last stage: what a model's probabilities are worth on the cases that were left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.optimize import isotonic_regression

from pathrag.tissue.constants import CELL_PX, CELL_UM, GLASS_LABEL, UNKNOWN_LABEL
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import Features
from recipes.tissue.fields import FIELD_MPP, LABEL_PX, LabelledField, Labels
from recipes.tissue.fitting import allowed
from recipes.tissue.heads import MODELS
from recipes.tissue.kinds import label_of

THRESHOLDS = 0, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9
_BINS = 12
_CONNECTIVE = label_of("stroma|muscle")


def described(field: LabelledField, extractor: TissueExtractor) -> tuple[Features, Labels]:
    """The features of a field as it is, and the label of each of their cells."""
    rows, columns = (int(side * LABEL_PX * FIELD_MPP / CELL_UM) for side in field.labels.shape)
    size = columns * CELL_PX, rows * CELL_PX
    box = 0, 0, columns * CELL_UM / FIELD_MPP, rows * CELL_UM / FIELD_MPP
    pixels = Image.fromarray(field.pixels).resize(size, Image.Resampling.BICUBIC, box)
    centres = (((np.arange(n) + 0.5) * CELL_UM / FIELD_MPP / LABEL_PX) for n in (rows, columns))
    labels = field.labels[np.ix_(*(each.astype(int) for each in centres))]
    return extractor.features_batch([np.asarray(pixels)])[0], labels


@dataclass(frozen=True)
class Trial:
    """A model's estimates for labelled cells of tissue. Each label of a field weighs the same."""

    labels: NDArray[np.uint8]
    probability: NDArray[np.float32]
    confidence: NDArray[np.float32]
    exact: NDArray[np.bool_]
    """Whether the estimate is a class that the cell's label allows."""
    right: NDArray[np.bool_]
    """The same, where stroma and muscle pass for each other."""
    wants_unknown: NDArray[np.bool_]
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, model: EnsembleModel, fields: Sequence[tuple[Features, Labels]]) -> Self:
        """From `described` fields."""
        parts, classes = [], MODELS[model.name].values()
        for features, labels in fields:
            found, tissue = model.estimate(features), (labels > 0) & (labels != label_of("glass"))
            truth, called = labels[tissue], found.labels[tissue]
            wider = truth | np.where(truth & _CONNECTIVE, _CONNECTIVE, 0)
            exact, right = (allowed(torch.from_numpy(it), classes).numpy() for it in (truth, wider))
            _, which, sizes = np.unique(truth, return_inverse=True, return_counts=True)
            own = np.arange(len(truth)), called
            estimates = called, found.probability[tissue], found.confidence[tissue]
            truths = exact[own], right[own], exact[:, UNKNOWN_LABEL]
            parts.append((*estimates, *truths, 1 / sizes[which]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def shares(self, threshold: float) -> tuple[float, float, float]:
        """Right, unknown and wrong, if cells with less confidence than this are `Unknown`."""
        unsure = (self.confidence < threshold) & (self.labels != GLASS_LABEL)
        unknown = unsure | (self.labels == UNKNOWN_LABEL)
        right = np.where(unknown, self.wants_unknown, self.right)
        flags = np.stack([right, unknown & ~right, ~unknown & ~right])
        return tuple(flags @ self.weights / self.weights.sum())

    def calibration(self) -> tuple[list[float], list[float]]:
        """Mean probabilities, and how often a class was right with each, as a rising curve."""
        named = np.flatnonzero(self.labels > UNKNOWN_LABEL)
        order = named[np.argsort(self.probability[named])]
        weights = self.weights[order]
        bins = (weights.cumsum() / weights.sum() * _BINS).astype(int).clip(max=_BINS - 1)
        bins = np.unique(bins, return_inverse=True)[1]
        totals = np.bincount(bins, weights)
        means, exact = (
            np.bincount(bins, weights * values[order]) / totals
            for values in (self.probability, self.exact)
        )
        rising = isotonic_regression(exact, weights=totals).x
        return [0, *means.round(4).tolist()], [0, *rising.round(4).tolist()]

    def table(self) -> str:
        """Right against wrong as the threshold moves, in Markdown."""
        lines = ["| Least confidence | Right | Unknown | Wrong |", "| --- " * 4 + "|"]
        for threshold in THRESHOLDS:
            shares = " | ".join(f"{share:.1%}" for share in self.shares(threshold))
            lines.append(f"| {threshold:g} | {shares} |")
        return "\n".join(lines)
