"""A shipped tissue model: the mean of its members' heads, which abstains where that is unsure."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from pathrag.tissue import head
from pathrag.tissue.constants import FIRST_CLASS_LABEL, GLASS_LABEL, REACH_CELLS, UNKNOWN_LABEL
from pathrag.tissue.features import FEATURE_ZERO, Features
from pathrag.tissue.head import averaged, inner, mixed

FORMAT, FORMAT_VERSION = "slidequery-tissue-model", "2"
_BLOCK_CELLS = 160
"""A map is classified in squares this wide, which fit a processor's cache."""
_AROUND_CELLS = 4
"""How far `_around` reaches."""

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class EnsembleCard:
    """What a shipped model's file says beside its arrays."""

    name: str
    classes: Sequence[str]
    features: str
    """The version of the features that it reads."""
    members: Sequence[Sequence[int]]
    """The range of channels that each head reads."""
    steps: Sequence[int]
    """See `head.logits`."""
    families: Sequence[Sequence[str]] = ()
    """Classes that are sorts of one tissue. Doubt among them lowers the score, and no more."""
    least_confidence: float = 0
    """A cell with less confidence is `Unknown`."""
    calibration: Sequence[Sequence[float]] = (0, 1), (0, 1)
    """Mean probabilities, and how often a class with each was right in cases left out."""


@dataclass(frozen=True)
class Estimate:
    """What the members make of each cell, before the model decides whether to say it."""

    labels: NDArray[np.uint8]
    probability: Floats
    """The members' mean probability of the label."""
    confidence: Floats
    """The probability of the best family, raised where the tissue around is surer.

    A cell on the border of two plain tissues is torn between them, yet neither is unknown.
    """


@dataclass(frozen=True, eq=False)
class EnsembleModel:
    """A `TissueModel` that `recipes.tissue` made."""

    card: EnsembleCard
    weights: Mapping[str, Floats]
    """Each head's arrays as "NUMBER.NAME", and those of `novelty`."""
    version: str = ""

    @property
    def name(self) -> str:
        return self.card.name

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.card.classes)

    @property
    def features(self) -> str:
        return self.card.features

    def classify(self, features: Features) -> tuple[NDArray[np.uint8], Floats]:
        """See `TissueModel.classify`. Beyond the edges, the outermost cells are taken to go on."""
        found = self.estimate(features)
        unsure = (found.confidence < self.card.least_confidence) & (found.labels != GLASS_LABEL)
        found.labels[unsure] = UNKNOWN_LABEL
        means, shares_right = self.card.calibration
        return found.labels, np.interp(found.probability, means, shares_right).astype(np.float32)

    def estimate(self, features: Features) -> Estimate:
        """The best label of each cell of (rows, columns, channels), however unsure."""
        channels = len(self.weights["novelty_scale"])
        if features.ndim != 3 or features.shape[2] != channels:
            raise ValueError(f"Expected (rows, columns, {channels}), not {features.shape}.")
        height, width = features.shape[:2]
        margin = sum(self.card.steps) + 1 + _AROUND_CELLS
        found = np.empty((3, height, width), np.float32)
        for top in range(0, height, _BLOCK_CELLS):
            for left in range(0, width, _BLOCK_CELLS):
                block = features[np.ix_(_span(top, height, margin), _span(left, width, margin))]
                block, rows = _without_repeats(block, margin)
                block, columns = _without_repeats(block.swapaxes(0, 1), margin)
                best = np.array(self._best(self.probabilities(block.swapaxes(0, 1))), np.float32)
                place = np.s_[:, top : top + _BLOCK_CELLS, left : left + _BLOCK_CELLS]
                found[place] = best.take(rows, 1).take(columns, 2)
        return Estimate(found[0].astype(np.uint8), found[1].clip(0, 1), found[2])

    def probabilities(self, block: Features) -> Floats:
        """(labels, rows, columns), less the heads' reach and one more cell on each side."""
        planes = block.transpose(2, 0, 1).astype(np.float32, order="C") - FEATURE_ZERO
        total: Any = 0
        for number, (start, stop) in enumerate(self.card.members):
            own = {name: self.weights[f"{number}.{name}"] for name in head.array_shapes(0, 0)}
            raw = head.logits(own, planes[start:stop], self.card.steps)
            odds = np.exp(raw - raw.max(axis=0))
            total += odds / odds.sum(axis=0)
        mean: Floats = (averaged(total, 1) + inner(total, 1)) / (2 * len(self.card.members))
        # Distances are scaled so that 1 is the limit of what training saw.
        near = inner(planes, sum(self.card.steps) + 1 - _AROUND_CELLS)
        strange = np.clip(novelty(self.weights, near) * 2 - 1.5, 0, 1) * (1 - mean[GLASS_LABEL])
        mean *= 1 - strange
        mean[UNKNOWN_LABEL] += strange
        return mean

    def _best(self, probabilities: Floats) -> tuple[NDArray[Any], ...]:
        pooled = probabilities.copy()
        for family in self.card.families:
            labels = [FIRST_CLASS_LABEL + self.classes.index(name) for name in family]
            own = probabilities[labels]
            pooled[labels] = own.sum(axis=0) * (own == own.max(axis=0))
        best, named = pooled.max(axis=0), pooled[UNKNOWN_LABEL:].max(axis=0)
        tissue = 1 - probabilities[GLASS_LABEL] + 1e-4  # Doubt about an edge is none about a class.
        alone, around = inner(named / tissue, _AROUND_CELLS), _around(named) / _around(tissue)
        confidence = np.maximum(alone, (alone + 3 * around) / 4)
        chosen = np.zeros(best.shape, np.intp)
        for label in range(1, len(pooled)):  # `argmax` along the first axis is far slower
            chosen[pooled[label] == best] = label
        probability = np.take_along_axis(probabilities, chosen[None], 0)[0]
        return inner(chosen, _AROUND_CELLS), inner(probability, _AROUND_CELLS), confidence

    def save(self, path: Path) -> None:
        """Writes the file that `load_tissue_model` reads."""
        card = json.dumps(asdict(self.card))
        metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "card": card}
        save_file({n: np.ascontiguousarray(a) for n, a in self.weights.items()}, path, metadata)


def novelty(weights: Mapping[str, Floats], planes: Floats) -> Floats:
    """(H - 8, W - 8): the squared distance to the nearest kind of training tissue, smoothed."""
    scaled, prototypes = planes * weights["novelty_scale"], weights["prototypes"]
    distances = mixed(-2 * prototypes, scaled) + (prototypes**2).sum(axis=1)[:, None, None]
    return _around(distances.min(axis=0) + np.einsum("chw,chw->hw", scaled, scaled))


def _around(plane: Floats) -> Floats:
    """The mean over 9 × 9 cells."""
    return np.asarray(averaged(averaged(plane, 1), 3))


def _without_repeats(block: Features, margin: int) -> tuple[Features, NDArray[np.intp]]:
    """Shortens the runs of equal rows, which are glass that was never read.

    Also gives, for each row within the block's `margin`, the row of the result that is equal to it.
    """
    changes = np.append(True, (block[1:] != block[:-1]).any(axis=(1, 2)))
    kept = np.convolve(changes, np.ones(2 * margin + 1))[: len(block)] > 0
    return block if kept.all() else block[kept], kept.cumsum()[2 * margin :] - 2 * margin - 1


def _span(start: int, length: int, margin: int) -> NDArray[np.intp]:
    stop = min(start + _BLOCK_CELLS, length)
    return np.arange(start - margin, stop + margin).clip(0, length - 1)


def read_model(
    metadata: Mapping[str, str], arrays: Mapping[str, NDArray[Any]], version: str
) -> EnsembleModel:
    """The model in a file's content. A `ValueError` says what is wrong with it."""
    if metadata["format_version"] != FORMAT_VERSION:
        raise ValueError("it was shipped with another release of slidequery")
    return checked_model(EnsembleCard(**json.loads(metadata["card"])), arrays, version)


def checked_model(
    card: EnsembleCard, arrays: Mapping[str, NDArray[Any]], version: str = ""
) -> EnsembleModel:
    """Raises a `ValueError` if the arrays do not fit the card."""
    count, channels = arrays["prototypes"].shape
    shapes = {"prototypes": (count, channels), "novelty_scale": (channels, 1, 1)} | {
        f"{number}.{name}": shape
        for number, (start, stop) in enumerate(card.members)
        for name, shape in head.array_shapes(stop - start, len(card.classes) + 2).items()
    }
    whole = shapes == {name: array.shape for name, array in arrays.items()}
    whole &= sum(card.steps) + 1 + _AROUND_CELLS <= REACH_CELLS
    if not whole or not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("its weights are damaged")
    return EnsembleModel(card, arrays, version)
