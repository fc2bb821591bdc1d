"""Nuclei as columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei.contours import RAYS, directions

CLASSES = ("Epithelial", "Lymphocyte", "Stromal")
"""Epithelial covers tumour and benign epithelium: the training labels do not part them."""
CLASS_ROLES = dict(zip(CLASSES, ("epithelium", "immune", "stroma"), strict=True))
DETECTOR_MPP = 0.5
"""The pixel size, in µm, at which the detector sees tissue."""
UNKNOWN = "Unknown"

Floats = NDArray[np.float32]
Looks = NDArray[np.uint8]
LOOKS_WIDTH = 56


class Flag(IntFlag):
    """Why a nucleus has no type."""

    UNCERTAIN = 1
    POOR_IMAGE = 2
    """It lies where the image is blurred or faded."""
    UNKNOWN_TISSUE = 4
    DEBRIS = 8
    """It lies in necrosis or an artefact, and is not counted as a cell."""
    PIGMENT = 16
    """What reads as its DAB may be ink, carbon, melanin or another chromogen."""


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
    flags: NDArray[np.uint8] | None = None
    """The bits of `Flag`. A nucleus with any is `UNKNOWN`. None where all keep their class."""
    dab: Floats | None = None
    """On an immunostain, the optical density of DAB where the marker lies."""

    def __len__(self) -> int:
        return len(self.xy_um)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.shape == (len(self),) and rows.dtype == bool:
            rows = np.flatnonzero(rows)  # or every column would search the mask again
        radii_um = None if self.radii_um is None else self.radii_um[rows]
        values: list[Any] = [column[rows] for column in self._columns()]
        values += radii_um, self.class_names
        values += (None if it is None else it[rows] for it in (self.looks, self.flags, self.dab))
        return type(self)(*values)

    @property
    def names(self) -> tuple[str, ...]:
        """`class_names`, and then `UNKNOWN` if the table has flags."""
        return self.class_names if self.flags is None else (*self.class_names, UNKNOWN)

    @property
    def classes(self) -> NDArray[np.intp]:
        """Each nucleus's most probable class unless it has a flag, as an index into `names`."""
        best = self.likeliest
        return best if self.flags is None else np.where(self.flags, len(self.class_names), best)

    @property
    def likeliest(self) -> NDArray[np.intp]:
        """Each nucleus's most probable class, whatever its flags."""
        # `argmax` is several times slower over so short an axis.
        most, best = np.full(len(self), -np.inf, np.float32), np.zeros(len(self), np.uint16)
        for number, column in enumerate(self.probabilities.T):
            np.maximum(best, (column > most) * np.uint16(number), out=best)
            most = np.maximum(most, column)
        return best.astype(np.intp)

    def probability_of(self, named: Sequence[bool] | NDArray[np.bool_]) -> Floats:
        """That each nucleus has any of the `names` that are marked. `UNKNOWN` is certain."""
        count = len(self.class_names)
        total = self.probabilities @ np.asarray(named[:count], np.float32)
        return total if self.flags is None else np.where(self.flags, named[count], total)

    def counts(self) -> dict[str, int]:
        """How many nuclei each class has."""
        totals = np.bincount(self.classes, minlength=len(self.names))
        return dict(zip(self.names, totals.tolist(), strict=True))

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
        columns = zip(*(part._columns() for part in parts), strict=True)
        values: list[Any] = [*map(np.concatenate, columns), radii_um, parts[0].class_names]
        joined = cls(*values)
        looks = [part.looks for part in parts if part.looks is not None]
        if flags := [part.flags for part in parts if part.flags is not None]:
            joined = replace(joined, flags=np.concatenate(flags))
        if dab := [part.dab for part in parts if part.dab is not None]:
            joined = replace(joined, dab=np.concatenate(dab))
        return replace(joined, looks=np.concatenate(looks)) if len(looks) == len(parts) else joined

    def _columns(self) -> tuple[Floats, ...]:
        shape = self.area_um2, self.elongation, self.angle_rad
        return self.xy_um, self.probabilities, self.confidence, *shape, self.darkness


ROW_WIDTH = 10
