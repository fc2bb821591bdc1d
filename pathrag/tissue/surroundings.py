"""Two decisions that a cell's own chances settle badly, and the tissue around it settles well."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.constants import FIRST_CLASS_LABEL

Floats = NDArray[np.float32]
STEPS = 1, 3, 9
"""Means of three cells that lie these steps apart make the mean of a square of 216 µm."""
_USUAL_CHANCE, _PULL, _MOST_PULL = 0.1, 12.0, 2.5
_OWN_SAY = 0.15
"""What a cell counts for in naming its epithelium, where the whole square counts for 1."""


def weigh_surroundings(chances: Floats, classes: Sequence[str]) -> None:
    """Corrects `chances` (labels, rows, columns) in place."""
    planes = dict(zip(classes, chances[FIRST_CLASS_LABEL:], strict=True))
    if "Necrosis" in planes:
        _pull_necrosis_together(planes["Necrosis"])
        chances /= chances.sum(axis=0)
    if "Tumor" in planes:
        _name_epithelium(planes["Tumor"], planes["Benign"])


def _pull_necrosis_together(chance: Floats) -> None:
    """Necrosis comes in wide fields, whose rims still hold nuclei and so look half alive.

    A lone speck that looks the same is more often blood or a tear.
    """
    chance *= np.exp(np.minimum((_around(chance) - _USUAL_CHANCE) * _PULL, _MOST_PULL))


def _name_epithelium(tumour: Floats, benign: Floats) -> None:
    """A cell sees only part of a gland. Doubt about its name must not hand it to the stroma."""
    votes = [(_around(chance) + _OWN_SAY * chance) ** 3 + 1e-12 for chance in (tumour, benign)]
    scale = (tumour + benign) / (votes[0] + votes[1])
    tumour[:], benign[:] = votes[0] * scale, votes[1] * scale


def averaged(planes: Any, step: int) -> Any:
    """The mean of nine cells that are `step` apart. The planes lose `step` cells on each side."""
    rows = planes[..., : -2 * step, :] + planes[..., step:-step, :] + planes[..., 2 * step :, :]
    return (rows[..., : -2 * step] + rows[..., step:-step] + rows[..., 2 * step :]) / 9


def _around(plane: Floats) -> Floats:
    plane = np.pad(plane, sum(STEPS), "edge")
    for step in STEPS:
        plane = averaged(plane, step)
    return plane
