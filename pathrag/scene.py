"""What a question is asked about: an image, or part of a slide, with its nuclei."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import CLASS_ROLES
from pathrag.quality.counts import reportable
from pathrag.stain import Stain

Rgb = NDArray[np.uint8]


class Box(NamedTuple):
    """Edges in the scene's pixels. The right and the bottom edge lie outside."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def holds(self, xy_px: NDArray[np.floating]) -> NDArray[np.bool_]:
        x, y = xy_px.T
        return np.asarray((x >= self.left) & (x < self.right) & (y >= self.top) & (y < self.bottom))


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Pixels and nuclei share an origin, which need not be the corner of `box`."""

    box: Box
    read: Callable[[Box], Rgb]
    """Gives the pixels of a box, at a size fit for a model."""
    stain: Stain
    nuclei: Nuclei
    """Those within the scene. Empty where none were looked for."""
    um_per_px: tuple[float, float]
    """What turns the positions of `nuclei` into pixels, along x and y."""
    calibrated: bool = True
    """False if `um_per_px` is only what the detector assumed: then no size is reported."""
    whole: bool = True
    """False if the scene is a selection from a larger image."""
    tissue_mm2: float | None = None
    given: bool = False
    """Whether the nuclei and their classes are the user's, not the detector's."""
    covered: bool = True
    """False if nuclei were looked for in only part of the tissue: then there is no density."""
    graded: bool = False
    """Whether the classes are the grades of an immunostain."""
    class_areas: Callable[[Box | None], dict[str, float]] | None = None
    """With a tissue map: gives the mm² of each class of tissue, in a box or in all the scene."""
    cell_roles: Mapping[str, str] = field(default_factory=lambda: dict(CLASS_ROLES))
    tissue_roles: Mapping[str, str] = field(default_factory=dict)
    """What each class means, such as "immune" or "necrosis"."""
    unlearned: tuple[str, ...] = ()
    """The classes of nuclei that get no count."""
    notes: tuple[str, ...] = ()
    """Anything amiss with the source, to be repeated in every answer."""

    @cached_property
    def xy_px(self) -> NDArray[np.float64]:
        return np.asarray(self.nuclei.xy_um / np.array(self.um_per_px))

    @property
    def typed(self) -> bool:
        """Whether the classes mean anything here. The detector's hold on H&E alone."""
        return self.given or self.graded or self.stain in (Stain.HE, Stain.BLANK)

    def counts(self, box: Box | None = None) -> dict[str, int]:
        """Nuclei by class as they are `reportable`, in `box` or in all. Empty unless `typed`."""
        names, labels = self.nuclei.names, self.nuclei.classes
        chosen = labels if box is None else labels[box.holds(self.xy_px)]
        totals = np.bincount(chosen, minlength=len(names)).tolist()
        counts = dict(zip(names, totals, strict=True)) if self.typed else {}
        return reportable(counts, self.unlearned)

    def tissue(self, box: Box | None = None) -> dict[str, float]:
        """The mm² of each class of tissue, in `box` or in all. Empty without a map."""
        return self.class_areas(box) if self.class_areas else {}
