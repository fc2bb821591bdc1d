"""A study's nuclei in the few columns that measuring needs, ready to be shared among regions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import CLASSES
from plugin_server.core.area import Area
from plugin_server.core.geometry import Points
from plugin_server.study.own_nuclei import is_tumour_class, kinds_of, own_nuclei_in
from plugin_server.study.study import Study

Rows = NDArray[np.intp]
_NUDGE_PX = np.array([2**0.5, 3**0.5]) * 1e-6
"""Moves a nucleus off the line between two regions, so that exactly one of them counts it."""


@dataclass(frozen=True)
class Census:
    """One row a nucleus."""

    xy_um: Points
    xy_px: Points
    labels: NDArray[np.intp]
    """An index into `names`."""
    names: tuple[str, ...]
    given: bool
    """Whether the nuclei and their names are the user's."""
    _strips: NDArray[np.uint16]
    """The level strip of the slide that each lies in. Rows are in the order of these."""
    _strip_px: float

    @classmethod
    def of(cls, study: Study) -> Self:
        """The nuclei of the study's area, and perhaps some beside it."""
        size = study.slide.pixel_size
        if study.own_nuclei:
            nuclei, (names, labels) = own_nuclei_in(study, study.own_nuclei, size)
        else:
            nuclei = study.nuclei_of_tiles()
            names, labels = nuclei.class_names, nuclei.classes
        strip_px = study.slide.box.height / 1000
        strips = (nuclei.xy_um[:, 1] / size.y_um / strip_px).clip(0).astype(np.uint16)
        order = np.argsort(strips, kind="stable")
        xy_um = nuclei.xy_um.take(order, axis=0)
        xy_px = size.points_px(xy_um) + _NUDGE_PX
        given = study.own_nuclei is not None
        return cls(xy_um, xy_px, labels[order], names, given, strips[order], strip_px)

    def rows_in(self, area: Area) -> Rows:
        """The rows of the nuclei whose centres are in `area`."""
        _, top, _, bottom = area.box.corners
        edges = max(top // self._strip_px - 1, 0), bottom // self._strip_px + 2
        start, stop = np.searchsorted(self._strips, np.array(edges, np.uint16))
        return int(start) + np.flatnonzero(area.holds(self.xy_px[start:stop]))

    def of_kind(self, kind: str) -> NDArray[np.bool_] | None:
        """Which nuclei are of one of `CLASSES`. None if no given class stands for it."""
        chosen = kinds_of(self.names)[:, CLASSES.index(kind)]
        return chosen[self.labels] if chosen.any() else None

    def called_tumour(self) -> NDArray[np.bool_] | None:
        """Which nuclei the user classed as tumour. None if there is no such class."""
        chosen = np.array([self.given and is_tumour_class(name) for name in self.names], bool)
        return chosen[self.labels] if chosen.any() else None
