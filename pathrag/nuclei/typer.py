"""Typing nuclei from the network's probabilities and the tissue that they lie in."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from pathrag.nuclei.table import CLASSES, Floats

TISSUES = ("epithelium", "stroma", "immune")
"""The tissues that say something of a nucleus's type. A map of them has 1 to 3, or 0 for none."""
INPUTS = len(CLASSES) + 1 + 2 * len(TISSUES) + 2
_LOOK_ALIKE_GAIN = 4
"""So that the penalty on weights holds this input back no more than the others."""
_AROUND_CELLS = -2, 0, 2
_BLOCK_CELLS = 8
"""Neighbours are those of one block, which never crosses a tile, so regions all agree."""
_LEAST_PROBABILITY = 1e-3


def typer_inputs(
    probabilities: Floats, tissues: NDArray[np.uint8], cells: tuple[NDArray[np.intp], ...]
) -> Floats:
    """(N, `INPUTS`): log probabilities, the tissue under and around, look-alikes, and a 1.

    `cells` are the nuclei's rows and columns on `tissues`, whose cells are 8 µm wide.
    """
    rows, columns = cells
    (height, width), one_hot = tissues.shape, np.eye(len(TISSUES) + 1, dtype=np.float32)[:, 1:]
    around = sum(
        one_hot[tissues[(rows + down).clip(0, height - 1), (columns + right).clip(0, width - 1)]]
        for down in _AROUND_CELLS
        for right in _AROUND_CELLS
    )
    with_other = np.column_stack([probabilities, 1 - probabilities.sum(axis=1)])
    logs = np.log(with_other.clip(_LEAST_PROBABILITY))
    shares = one_hot[tissues[rows, columns]], around / np.float32(len(_AROUND_CELLS) ** 2)
    blocks = rows // _BLOCK_CELLS * -(-width // _BLOCK_CELLS) + columns // _BLOCK_CELLS
    alike = _lymphocyte_look_alikes(probabilities, shares[0][:, 0], blocks)
    return np.column_stack([logs, *shares, alike, np.ones(len(logs), np.float32)])


def _lymphocyte_look_alikes(
    probabilities: Floats, in_epithelium: Floats, blocks: NDArray[np.intp]
) -> Floats:
    """For a nucleus in epithelium, the share of its neighbours there that look like lymphocytes.

    A lymphocyte in epithelium stands out, while small tumour cells all look like one.
    """
    own = probabilities[:, CLASSES.index("Lymphocyte")] * in_epithelium
    alike, others = (np.bincount(blocks, each)[blocks] - each for each in (own, in_epithelium))
    return np.asarray(_LOOK_ALIKE_GAIN * in_epithelium * alike / (others + 2), np.float32)


@dataclass(frozen=True, eq=False)
class Typer:
    """A logistic regression, fitted on nuclei that the network did not learn from."""

    weights: Floats
    """(`INPUTS`, classes + 1). The last class is any other cell."""

    def probabilities(self, inputs: Floats) -> Floats:
        """Those of `CLASSES`, from `typer_inputs`."""
        return np.asarray(softmax(inputs @ self.weights, axis=1)[:, : len(CLASSES)])

    def save(self, network: Path) -> None:
        """Write it beside the network's file."""
        rows = ",\n".join(map(json.dumps, self.weights.astype(float).round(3).tolist()))
        network.with_suffix(".json").write_text(f'{{"format": 1, "weights": [\n{rows}\n]}}\n')

    @classmethod
    def beside(cls, network: Path) -> Self | None:
        """The typer of the network in that file, if it has one."""
        if not (path := network.with_suffix(".json")).exists():
            return None
        return cls(np.array(json.loads(path.read_bytes())["weights"], np.float32))
