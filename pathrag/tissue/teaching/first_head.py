"""The classifier of a model that slidequery 0.2 taught. It is read, and never fitted.

Nothing here may change, or those models would no longer give the map that they gave.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.features import FIRST_FEATURES
from pathrag.tissue.teaching.cells import NUCLEI_WIDTH, WIDE_WEIGHT, Flags, Floats, averaged
from pathrag.tissue.teaching.distances import squared_distances

_SHARPNESS, _LOCAL_SHARE = 6.0, 0.5


@dataclass(frozen=True, eq=False)
class FirstHead:
    """One kernel ridge regression, and a limit on novelty. Its fields are the arrays of a file."""

    format_version: ClassVar[str] = "1"
    margin_cells: ClassVar[int] = 1

    metric: Floats
    landmarks: Floats
    coefficients: Floats
    prototypes: Floats
    reaches: Floats

    def shapes(self, width: int, class_count: int) -> list[tuple[int, ...]]:
        """See `TaughtHead.shapes`."""
        landmarks, prototypes = len(self.landmarks), len(self.prototypes)
        return [
            (width, width),
            (landmarks, width),
            (landmarks + 1, class_count + 1),
            (prototypes, width),
            (prototypes,),
        ]

    def decide(self, rows: Floats, asked: Flags) -> tuple[NDArray[np.intp], Floats]:
        """See `TaughtHead.decide`."""
        planes = np.zeros((*asked.shape, self.coefficients.shape[1]), np.float32)
        planes[asked] = self._probabilities(rows[asked])
        planes = averaged(planes, 1)
        return planes.argmax(axis=2), planes.max(axis=2) / planes.sum(axis=2).clip(1e-6)

    def _probabilities(self, rows: Floats) -> Floats:
        wide = np.exp(-np.minimum(squared_distances(rows @ self.metric, self.landmarks), 10))
        kernel = wide + np.square(np.square(np.square(wide))) * np.float32(_LOCAL_SHARE)
        outputs = kernel @ self.coefficients[:-1] + self.coefficients[-1]
        odds = np.exp((outputs - outputs.max(axis=1, keepdims=True)) * np.float32(_SHARPNESS))
        distances = squared_distances(rows * _novelty_weights(rows.shape[1]), self.prototypes)
        strange = np.clip(np.sqrt((distances / self.reaches**2).min(axis=1)) * 5 - 4.5, 0, 1)
        probabilities = odds * ((1 - strange) / odds.sum(axis=1))[:, None]
        probabilities[:, -1] += strange
        return np.asarray(probabilities)


def _novelty_weights(width: int) -> Floats:
    channels = np.ones(FIRST_FEATURES.width, np.float32)
    channels[FIRST_FEATURES.general], channels[FIRST_FEATURES.colour] = 0.5, 0.3
    known = np.concatenate([0 * channels, channels / WIDE_WEIGHT, channels, [0.5] * NUCLEI_WIDTH])
    return np.pad(known, (0, width - len(known)), constant_values=0.3).astype(np.float32)
