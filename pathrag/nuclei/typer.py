"""Typing nuclei from the network's probabilities, their neighbours and their tissue."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.nuclei.table import CLASSES, Floats, Nuclei

TISSUES = ("epithelium", "stroma", "immune", "unknown")
"""The tissues that say something of a nucleus's type. A map of them has 1 to 4, or 0 for none."""
OUTPUTS = len(CLASSES) + 1
"""The last is any other cell. The inputs begin with the network's log probabilities of these."""
_AROUND_CELLS = -2, 0, 2
_BLOCK_CELLS = 8
"""Neighbours are those of one block, which never crosses a tile, so regions all agree."""
_LEAST_PROBABILITY, _LEAST_DARKNESS = 1e-3, 0.05
_ROWS_AT_ONCE = 8192

Map = NDArray[np.uint8]
Places = NDArray[np.intp]


def typer_inputs(nuclei: Nuclei, tissues: Map, scores: Map, cells: tuple[Places, ...]) -> Floats:
    """A row for each nucleus: its own looks, its neighbours', and the tissue at three reaches.

    `cells` are the nuclei's rows and columns on `tissues`, whose cells are 8 µm wide. `scores` is
    the map's confidence, out of 255. A lymphocyte in epithelium is smaller and darker than its
    neighbours there, while small tumour cells are all alike.
    """
    (rows, columns), (height, width), said = cells, tissues.shape, nuclei.probabilities.T
    logs = np.log(np.vstack([said, 1 - said.sum(axis=0)]).clip(_LEAST_PROBABILITY))
    sizes = nuclei.area_um2.clip(1), nuclei.elongation.clip(1)
    shape = np.log([*sizes, nuclei.darkness.clip(_LEAST_DARKNESS)])
    downs = [(rows + step).clip(0, height - 1) * width for step in _AROUND_CELLS]
    rights = [(columns + step).clip(0, width - 1) for step in _AROUND_CELLS]
    around = np.array([down + right for down in downs for right in rights])
    numbers = rows // _BLOCK_CELLS * width + columns // _BLOCK_CELLS
    own, blocks = np.unique(numbers, return_inverse=True)
    corners, steps = _BLOCK_CELLS * np.array(np.divmod(own, width)), np.arange(_BLOCK_CELLS)
    down, right = corners[:, None] + steps[:, None]
    block_cells = down.clip(0, height - 1)[:, None] * width + right.clip(0, width - 1)
    parts = (
        *(logs, shape),
        _tissue_shares(tissues, scores, (rows * width + columns)[None]),
        _tissue_shares(tissues, scores, around),
        _tissue_shares(tissues, scores, block_cells.reshape(_BLOCK_CELLS**2, -1))[:, blocks],
        _among(blocks, said, shape),
        _among(blocks * (len(TISSUES) + 1) + tissues[rows, columns], said, shape),
    )
    return np.concatenate(parts, dtype=np.float32).T


def _tissue_shares(tissues: Map, scores: Map, places: Places) -> Floats:
    """(tissues, N): the mean confidence in each, over some (cells, N) flat `places`."""
    kinds, confidence = tissues.take(places), scores.take(places)
    sums = [(confidence * (kinds == n + 1)).sum(0, np.uint16) for n in range(len(TISSUES))]
    return np.asarray(np.array(sums, np.float32) / (255 * len(places)), np.float32)


def _among(groups: Places, said: Floats, shape: Floats) -> Floats:
    """The size of each nucleus's group, what the others look like, and how its shape differs."""
    counts = np.bincount(groups).astype(np.float32)[groups]
    values = np.concatenate([said, shape])
    sums = np.array([np.bincount(groups, each) for each in values], np.float32)[:, groups]
    others, mean_shape = (sums[: len(said)] - said) / counts, sums[len(said) :] / counts
    return np.vstack([np.log(counts), others, shape - mean_shape])


@dataclass(frozen=True, eq=False)
class Typer:
    """A perceptron with one hidden layer. The last row of each matrix is its bias."""

    hidden: Floats
    """(inputs + 1, units)."""
    output: Floats
    """(inputs + units + 1, `OUTPUTS`)."""

    def probabilities(self, inputs: Floats) -> Floats:
        """Those of `CLASSES`, from `typer_inputs`."""
        found, width = np.empty((len(inputs), len(CLASSES)), np.float32), inputs.shape[1]
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = inputs[start : start + _ROWS_AT_ONCE]
            units = np.maximum(rows @ self.hidden[:-1] + self.hidden[-1], 0)
            logits = rows @ self.output[:width] + units @ self.output[width:-1] + self.output[-1]
            found[start : start + _ROWS_AT_ONCE] = scipy.special.softmax(logits, axis=1)[
                :, : len(CLASSES)
            ]
        return found

    def save(self, network: Path) -> None:
        """Write it beside the network's file."""
        layers = {name: it.astype(float).round(4).tolist() for name, it in vars(self).items()}
        text = json.dumps({"format": 2, **layers}).replace("], ", "],\n")
        network.with_suffix(".json").write_text(f"{text}\n")

    @classmethod
    def beside(cls, network: Path) -> Self | None:
        """The typer of the network in that file, if it has one."""
        if not (path := network.with_suffix(".json")).exists():
            return None
        stored = json.loads(path.read_bytes())
        return cls(*(np.array(stored[name], np.float32) for name in ("hidden", "output")))
