"""The class of each 8 µm cell of an area."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue import UNKNOWN, UNKNOWN_LABEL
from plugin_server.core.area import Area
from plugin_server.core.raster import CellMap


@dataclass(frozen=True)
class TissueMap(CellMap):
    """Label 0 is glass or ink, 1 is Unknown, and 2 + i is `classes[i]`."""

    scores: NDArray[np.uint8]
    """How sure the model is of each label, where 255 is certain."""
    classes: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the labels from 1 on."""
        return UNKNOWN, *self.classes

    def mask(self, *class_names: str) -> NDArray[np.bool_]:
        """The cells of any of these classes. A class that the model lacks has none."""
        chosen = np.zeros(self.labels.shape, bool)
        for label, name in enumerate(self.names, UNKNOWN_LABEL):
            if name in class_names:
                chosen |= self.labels == label
        return chosen

    def areas_mm2(self, area: Area) -> dict[str, float]:
        """How much of `area` each class takes, and last of all `Unknown`."""
        _, unknown, *known = self.label_areas_mm2(area, len(self.names) + 1).tolist()
        return {**dict(zip(self.classes, known, strict=True)), UNKNOWN: unknown}
