"""The class of each 8 µm cell of an area."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from pathrag.tissue import FIRST_CLASS_LABEL, GLASS_LABEL, UNKNOWN
from plugin_server.core.area import Area
from plugin_server.core.classes import Role
from plugin_server.core.lazy import cached_property
from plugin_server.core.raster import CellMap
from plugin_server.models.cards import Card


@dataclass(frozen=True)
class TissueMap(CellMap):
    """Label 0 is glass or ink, 1 is Unknown, and 2 + i is `classes[i]`."""

    scores: NDArray[np.uint8]
    """The model's confidence in each label, where 255 is certain."""
    card: Card

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.names

    @property
    def taught(self) -> bool:
        return self.card.taught

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the labels from 1 on."""
        return UNKNOWN, *self.classes

    @property
    def artefact_classes(self) -> tuple[str, ...]:
        """The classes that are drawn on the map but are not tissue."""
        return self.card.with_role(Role.IGNORE)

    def labels_of(self, role: Role) -> list[int]:
        """The labels of the classes that have this role."""
        cards = enumerate(self.card.classes, FIRST_CLASS_LABEL)
        return [label for label, each in cards if each.role is role]

    def is_tissue(self, labels: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Which of these labels are neither glass, ink nor artefact."""
        tissue: NDArray[np.bool_] = labels != GLASS_LABEL
        for label in self.labels_of(Role.IGNORE):
            tissue &= labels != label
        return tissue

    def mask(self, *class_names: str) -> NDArray[np.bool_]:
        """The cells of any of these classes. A class that the model lacks has none."""
        is_named = [False, *(name in class_names for name in self.names)]
        most = 2 * sum(is_named) > len(is_named)  # Then the others are quicker to mark.
        marked = np.zeros(self.labels.shape, bool)
        for label in np.flatnonzero(np.not_equal(is_named, most)).tolist():
            marked |= self.labels == label
        return ~marked if most else marked

    def areas_mm2(self, area: Area) -> dict[str, float]:
        """How much of `area` each class takes, and last of all `Unknown`."""
        if (outline := area.outline_px) not in self._label_mm2:
            self._label_mm2[outline] = self.label_areas_mm2(area, len(self.names) + 1).tolist()
        _, unknown, *known = self._label_mm2[outline]
        return {**dict(zip(self.classes, known, strict=True)), UNKNOWN: unknown}

    def of_tissue(self, areas: Mapping[str, float]) -> dict[str, float]:
        """Areas by class without the artefacts, so that they add up to the tissue."""
        artefacts = self.artefact_classes
        return {name: mm2 for name, mm2 in areas.items() if name not in artefacts}

    def tissue_areas_mm2(self, area: Area) -> dict[str, float]:
        """How much of `area` each class of tissue takes, and last of all `Unknown`."""
        return self.of_tissue(self.areas_mm2(area))

    @cached_property
    def _label_mm2(self) -> dict[shapely.Geometry, list[float]]:
        return {}
