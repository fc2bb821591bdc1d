"""The shipped tissue models: a small network over the features of a cell and its surroundings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from pathrag.tissue.constants import CONTEXT_CELLS, FEATURE_WIDTH, GLASS_LABEL, UNKNOWN_LABEL
from pathrag.tissue.features import FEATURE_ZERO, Features
from pathrag.tissue.surroundings import averaged, weigh_surroundings

FORMAT_VERSION = "1"
SUMMARY_WIDTH, HEAD_WIDTH, PROTOTYPE_COUNT = 12, 32, 24
_BLOCK_CELLS = 128
"""A map is classified in squares this wide, which fit a processor's cache."""

Floats = NDArray[np.float32]


def array_shapes(labels: int) -> dict[str, tuple[int, ...]]:
    """The arrays of a model that gives this many labels, glass and unknown included."""
    return {
        "summary": (SUMMARY_WIDTH, FEATURE_WIDTH),
        "summary_bias": (SUMMARY_WIDTH, 1, 1),
        "own": (HEAD_WIDTH, FEATURE_WIDTH),
        **dict.fromkeys(("near", "middle", "far"), (HEAD_WIDTH, SUMMARY_WIDTH)),
        "hidden_bias": (HEAD_WIDTH, 1, 1),
        "output": (labels, HEAD_WIDTH),
        "output_bias": (labels, 1, 1),
        "novelty_scale": (FEATURE_WIDTH, 1, 1),
        "prototypes": (PROTOTYPE_COUNT, FEATURE_WIDTH),
    }


def logits(weights: Mapping[str, Any], planes: Any) -> Any:
    """(..., labels, H - 14, W - 14) for centred features (..., channels, H, W).

    Training passes torch's tensors through the same steps as numpy's arrays take here.
    """
    summary = (_mixed(weights["summary"], planes) + weights["summary_bias"]).clip(0, None)
    near = averaged(summary, 1)
    middle = averaged(near, 3)
    hidden = _mixed(weights["far"], averaged(middle, 3)) + weights["hidden_bias"]
    hidden += _mixed(weights["middle"], _inner(middle, 3))
    hidden += _mixed(weights["near"], _inner(near, 6))
    hidden += _mixed(weights["own"], _inner(planes, 7))
    return _mixed(weights["output"], hidden.clip(0, None)) + weights["output_bias"]


def novelty(weights: Mapping[str, Floats], planes: Floats) -> Floats:
    """(H - 8, W - 8): the squared distance to the nearest kind of training tissue, smoothed."""
    scaled, prototypes = planes * weights["novelty_scale"], weights["prototypes"]
    distances = _mixed(-2 * prototypes, scaled) + (prototypes**2).sum(axis=1)[:, None, None]
    nearest = distances.min(axis=0) + np.einsum("chw,chw->hw", scaled, scaled)
    return np.asarray(averaged(averaged(nearest, 1), 3))


def _mixed(matrix: Any, planes: Any) -> Any:
    *batch, channels, height, width = planes.shape
    return (matrix @ planes.reshape(*batch, channels, -1)).reshape(*batch, -1, height, width)


def _inner(planes: Any, margin: int) -> Any:
    return planes[..., margin:-margin, margin:-margin]


@dataclass(frozen=True, eq=False)
class TrainedTissueModel:
    """A `TissueModel` that `pathrag.tissue.training` made."""

    name: str
    classes: tuple[str, ...]
    version: str
    features: str
    weights: Mapping[str, Floats]

    def classify(self, features: Features) -> tuple[NDArray[np.uint8], Floats]:
        """See `TissueModel.classify`. Beyond the edges, the outermost cells are taken to go on."""
        if features.ndim != 3 or features.shape[2] != FEATURE_WIDTH:
            raise ValueError(f"Expected (rows, columns, {FEATURE_WIDTH}), not {features.shape}.")
        height, width = features.shape[:2]
        chances = np.empty((len(self.weights["output"]), height, width), np.float32)
        for top in range(0, height, _BLOCK_CELLS):
            for left in range(0, width, _BLOCK_CELLS):
                block = features[np.ix_(_with_margin(top, height), _with_margin(left, width))]
                place = np.s_[:, top : top + _BLOCK_CELLS, left : left + _BLOCK_CELLS]
                if np.array_equal(block[1:], block[:-1]) and (block[0] == block[0, 0]).all():
                    side = 2 * CONTEXT_CELLS + 1
                    block = block[:side, :side]  # Glass that was never read: one cell tells all.
                chances[place] = self._chances(block)
        weigh_surroundings(chances, self.classes)
        labels, best = np.zeros((height, width), np.uint8), chances.max(axis=0)
        for label in range(1, len(chances)):  # `argmax` along the first axis is far slower
            labels[chances[label] == best] = label
        return labels, np.minimum(best, 1)

    def _chances(self, block: Features) -> Floats:
        planes = block.transpose(2, 0, 1).astype(np.float32, order="C") - FEATURE_ZERO
        raw = logits(self.weights, planes)
        odds = np.exp(raw - raw.max(axis=0))
        own = odds / odds.sum(axis=0)
        chances: Floats = (averaged(own, 1) + _inner(own, 1)) / 2
        # Distances are scaled so that 1 is the limit of what training saw.
        strange = np.clip(novelty(self.weights, _inner(planes, 4)) * 2 - 1.5, 0, 1)
        strange *= 1 - chances[GLASS_LABEL]
        chances *= 1 - strange
        chances[UNKNOWN_LABEL] += strange
        return chances

    def save(self, path: Path) -> None:
        """Writes the file that `load_tissue_model` reads."""
        metadata = {
            "format": "slidequery-tissue-model",
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "classes": json.dumps(self.classes),
            "features": self.features,
        }
        save_file({n: np.ascontiguousarray(a) for n, a in self.weights.items()}, path, metadata)


def _with_margin(start: int, length: int) -> NDArray[np.intp]:
    stop = min(start + _BLOCK_CELLS, length)
    return np.arange(start - CONTEXT_CELLS, stop + CONTEXT_CELLS).clip(0, length - 1)


def read_model(
    metadata: Mapping[str, str], arrays: Mapping[str, NDArray[Any]], version: str
) -> TrainedTissueModel:
    """The model in a file's content. A `ValueError` says what is wrong with it."""
    if metadata["format_version"] != FORMAT_VERSION:
        raise ValueError(f"its format {metadata['format_version']} needs a newer slidequery")
    classes = tuple(json.loads(metadata["classes"]))
    shapes = {name: array.shape for name, array in arrays.items()}
    finite = all(np.isfinite(array).all() for array in arrays.values())
    if shapes != array_shapes(len(classes) + 2) or not finite:
        raise ValueError("its weights are damaged")
    return TrainedTissueModel(metadata["name"], classes, version, metadata["features"], arrays)
