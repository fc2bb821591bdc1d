"""Nuclei as columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

CLASSES = ("Epithelial", "Lymphocyte", "Stromal")
"""Epithelial covers tumour and benign epithelium: the training labels do not part them."""
DETECTOR_MPP = 0.5
"""The pixel size, in µm, at which the detector sees tissue."""

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Nuclei:
    """One row a nucleus. Positions are µm from the top left of what was searched, y down."""

    xy_um: Floats
    """(N, 2) centres."""
    probabilities: Floats
    """(N, 3) probability of each of `CLASSES`."""
    confidence: Floats
    """That this is a nucleus at all, from 0 to 1."""
    area_um2: Floats
    elongation: Floats
    """Long axis over short axis, so 1 for a disc."""
    angle_rad: Floats
    """Direction of the long axis, from the x axis toward the y axis."""
    darkness: Floats
    """Mean optical density (base 10) of haematoxylin inside the nucleus."""

    def __len__(self) -> int:
        return len(self.xy_um)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def classes(self) -> NDArray[np.intp]:
        """Each nucleus's most probable class, as an index into `CLASSES`."""
        return np.asarray(self.probabilities.argmax(axis=1), np.intp)

    def counts(self) -> dict[str, int]:
        """How many nuclei each class has."""
        totals = np.bincount(self.classes, minlength=len(CLASSES))
        return dict(zip(CLASSES, totals.tolist(), strict=True))

    def shifted(self, x_um: float, y_um: float) -> Self:
        return replace(self, xy_um=self.xy_um + np.array([x_um, y_um], np.float32))

    def to_rows(self) -> Floats:
        """The table as one (N, `ROW_WIDTH`) array, with columns in the order of the fields."""
        return np.column_stack([getattr(self, field.name) for field in fields(self)])

    @classmethod
    def from_rows(cls, rows: Floats) -> Self:
        return cls(rows[:, :2], rows[:, 2:5], *rows[:, 5:].T)

    @classmethod
    def concatenate(cls, parts: Sequence["Nuclei"]) -> Self:
        """Join tables. No tables give an empty one."""
        empty = np.empty((0, ROW_WIDTH), np.float32)
        return cls.from_rows(np.concatenate([empty, *(part.to_rows() for part in parts)]))


ROW_WIDTH = 10
