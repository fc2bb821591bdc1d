"""Nuclei as columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.contours import RAYS, directions

CLASSES = ("Epithelial", "Lymphocyte", "Stromal")
"""Epithelial covers tumour and benign epithelium: the training labels do not part them."""
CLASS_ROLES = dict(zip(CLASSES, ("epithelium", "immune", "stroma"), strict=True))
DETECTOR_MPP = 0.5
"""The pixel size, in µm, at which the detector sees tissue."""

Floats = NDArray[np.float32]
Looks = NDArray[np.uint8]
LOOKS_WIDTH = 56


@dataclass(frozen=True)
class Nuclei:
    """One row a nucleus. Positions are µm from the top left of what was searched, y down."""

    xy_um: Floats
    """(N, 2) centres."""
    probabilities: Floats
    """(N, classes) probability of each of `class_names`."""
    confidence: Floats
    """That this is a nucleus at all, from 0 to 1."""
    area_um2: Floats
    elongation: Floats
    """Long axis over short axis, so 1 for a disc."""
    angle_rad: Floats
    """Direction of the long axis, from the x axis toward the y axis."""
    darkness: Floats
    """Mean optical density (base 10) of haematoxylin inside the nucleus."""
    radii_um: Floats | None = None
    """(N, `RAYS`) distances from the centre to the edge; see `contours`. None for mere points."""
    class_names: tuple[str, ...] = CLASSES
    looks: Looks | None = None
    """(N, `LOOKS_WIDTH`) what a cell model reads; see `looks`. None unless they were asked for."""

    def __len__(self) -> int:
        return len(self.xy_um)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.shape == (len(self),) and rows.dtype == bool:
            rows = np.flatnonzero(rows)  # or every column would search the mask again
        radii_um = None if self.radii_um is None else self.radii_um[rows]
        values: list[Any] = [column[rows] for column in self._columns()]
        values += radii_um, self.class_names, None if self.looks is None else self.looks[rows]
        return type(self)(*values)

    @property
    def classes(self) -> NDArray[np.intp]:
        """Each nucleus's most probable class, as an index into `class_names`."""
        return np.asarray(self.probabilities.argmax(axis=1), np.intp)

    def counts(self) -> dict[str, int]:
        """How many nuclei each class has."""
        totals = np.bincount(self.classes, minlength=len(self.class_names))
        return dict(zip(self.class_names, totals.tolist(), strict=True))

    def contours_um(self) -> Floats:
        """(N, `RAYS`, 2) corners of each nucleus's contour, in the frame of `xy_um`."""
        if self.radii_um is None:
            raise ValueError("These nuclei are points, and have no contours.")
        return self.xy_um[:, None] + self.radii_um[..., None] * directions()

    def shifted(self, x_um: float, y_um: float) -> Self:
        """The same nuclei, moved right and down."""
        return replace(self, xy_um=self.xy_um + np.array([x_um, y_um], np.float32))

    def to_rows(self) -> Floats:
        """The fields up to `darkness` as one array: `ROW_WIDTH` columns with three classes."""
        return np.column_stack(self._columns())

    def to_columns(self) -> Floats:
        """The transpose of `to_rows`, with each column in one piece of memory."""
        return np.array([each for column in self._columns() for each in np.atleast_2d(column.T)])

    @classmethod
    def from_rows(
        cls, rows: Floats, radii_um: Floats | None = None, class_names: tuple[str, ...] = CLASSES
    ) -> Self:
        """The inverse of `to_rows`, which holds no radii, names or looks."""
        end = 2 + len(class_names)
        confidence, area_um2, elongation, angle_rad, darkness = rows[:, end:].T
        measures = confidence, area_um2, elongation, angle_rad, darkness
        return cls(rows[:, :2], rows[:, 2:end], *measures, radii_um, class_names)

    @classmethod
    def concatenate(cls, parts: Sequence["Nuclei"]) -> Self:
        """Join tables that have the same classes. No tables give an empty one."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if not parts:
            rows, rays = (np.empty((0, width), np.float32) for width in (ROW_WIDTH, RAYS))
            return replace(cls.from_rows(rows, rays), looks=np.empty((0, LOOKS_WIDTH), np.uint8))
        if len({part.class_names for part in parts}) > 1:
            raise ValueError("Nuclei with different class names cannot be joined.")
        radii = [part.radii_um for part in parts if part.radii_um is not None]
        radii_um = np.concatenate(radii) if len(radii) == len(parts) else None
        rows = np.concatenate([part.to_rows() for part in parts])
        joined = cls.from_rows(rows, radii_um, parts[0].class_names)
        looks = [part.looks for part in parts if part.looks is not None]
        return replace(joined, looks=np.concatenate(looks)) if len(looks) == len(parts) else joined

    def _columns(self) -> tuple[Floats, ...]:
        shape = self.area_um2, self.elongation, self.angle_rad
        return self.xy_um, self.probabilities, self.confidence, *shape, self.darkness


ROW_WIDTH = 10
