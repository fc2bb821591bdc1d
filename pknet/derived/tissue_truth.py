"""Where a target holds in a field whose tissue is labelled, though perhaps only in part.

Many sources say only that a place is "not epithelium", say. So each mask comes twice: where a
thing surely is, and where it possibly is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pknet.cell_maps import CELL_UM, CLASSES
from pknet.derived.regions import Mask, TypedImage, Window, part_of
from pknet.knowledge import Degree, Link, Population, Relation, Target
from pknet.scope import LARGE_UM2, NEAR_UM, SMALL_UM2, class_in, population_of

NO_CLASS = 1 << len(CLASSES)
"""The bit for glass, and for tissue that is none of `CLASSES`."""
_SMALLEST_CELLS = 16
_SURROUNDING_CELLS, _SURROUNDING_SHARE = 4.0, 0.3


class Extent(NamedTuple):
    """Where a thing is. `possible` includes `sure`."""

    sure: Mask
    possible: Mask


@dataclass(frozen=True)
class TissueAnswer:
    """What a window holds of a target."""

    extent: Extent
    box: Window | None
    """The bounds, in cells of the window, of the largest sure region; None if it has no region."""
    lead: float = np.inf
    """That region's area over the next one's."""
    doubt: float = 0.0
    """The area in which the target may or may not hold, over that region's."""


def bits_of(*names: str) -> int:
    """The label of a cell that is one of these classes."""
    return sum(1 << CLASSES.index(name) for name in names)


class TissueTruth:
    """The labels of one field, on cells of 8 µm."""

    def __init__(self, known: Mapping[Population, Extent]) -> None:
        """`known` has an extent for each plain class, and perhaps for dense ones."""
        self._extents = {Target(population): extent for population, extent in known.items()}
        self._related: dict[Relation, Extent] = {}
        self.shape = next(iter(known.values())).sure.shape

    @classmethod
    def of_labels(cls, labels: NDArray[np.integer]) -> Self:
        """Each cell has the bits of all the classes that it may be, or 0 if nothing is known."""
        return cls(
            {
                population_of(name): Extent(labels == bit, (labels & bit > 0) | (labels == 0))
                for name, bit in ((name, bits_of(name)) for name in CLASSES)
            }
        )

    @classmethod
    def of_nuclei(cls, scene: TypedImage, stained: Mask) -> Self:
        """By the rules of `TypedImage`. Tissue that no other type of nuclei claims is stroma."""
        rows, columns = stained.shape

        def mask(population: Population) -> Mask:
            fine = scene.mask(Target(replace(population, tissue=frozenset())))
            return np.pad(fine, (0, 2), "edge")[1::2, 1::2][:rows, :columns]

        cellular = [population_of(name, dense) for name in CLASSES[:3] for dense in (False, True)]
        known = {it: Extent(mask(it), mask(it)) for it in (*cellular, population_of(None))}
        epithelium, immune, stroma = (known[population_of(name)].sure for name in CLASSES[:3])
        rest = ~ndimage.binary_dilation(epithelium | immune)
        stroma = stroma | (rest & stained)
        known[population_of("Stroma")] = Extent(stroma, stroma)
        nowhere = np.zeros_like(stained)
        known[population_of("Necrosis")] = Extent(nowhere, nowhere)
        known[population_of("Fat")] = Extent(nowhere, rest & ~stained)
        return cls(known)

    def anywhere(self, target: Target) -> Extent:
        """Where the target holds in the whole field, leaving its position aside."""
        return self._extent(replace(target, position=None) if target.position else target)

    def answer(self, target: Target, window: Window) -> TissueAnswer | None:
        """None if the window holds only slivers or doubts: neither a region nor an absence."""
        left, top, right, bottom = window
        whole = self.anywhere(target)
        sure, possible = (mask[top:bottom, left:right] for mask in whole)
        if target.position:
            part = part_of(target.position, *sure.shape)
            sure, possible = sure & part, possible & part
        if not possible.any():
            return TissueAnswer(Extent(sure, possible), None)
        if np.count_nonzero(sure) < _SMALLEST_CELLS:
            return None
        labels, _ = ndimage.label(sure)
        areas = np.bincount(labels.ravel())[1:]
        second, first = np.sort(np.append(areas, 0))[-2:]
        if first < _SMALLEST_CELLS:
            return None
        rows, columns = ndimage.find_objects(labels)[areas.argmax()]
        box = columns.start, rows.start, columns.stop, rows.stop
        doubt = np.count_nonzero(possible & ~sure) / first
        return TissueAnswer(Extent(sure, possible), box, first / max(second, 1), doubt)

    def _extent(self, target: Target) -> Extent:
        if target not in self._extents:
            self._extents[target] = self._derived(target)
        return self._extents[target]

    def _where(self, relation: Relation) -> Extent:
        """The places that are in this relation, whatever lies there."""
        if relation.link is Link.WITHOUT:
            sure, possible = self._where(replace(relation, link=Link.NEAR))
            return Extent(~possible, ~sure)
        if relation not in self._related:
            other = self._extent(Target(relation.other))
            self._related[relation] = Extent(*(_related(relation.link, mask) for mask in other))
        return self._related[relation]

    def _derived(self, target: Target) -> Extent:
        if target.relations:
            own = self._extent(replace(target, relations=()))
            if not own.possible.any():
                return own
            sure, possible = self._where(*target.relations)
            return Extent(own.sure & sure, own.possible & possible)
        if target.extent:
            own = self._extent(Target(target.population))
            least, most = map(_areas_um2, own)
            if target.extent is Degree.HIGH:
                return Extent(own.sure & (least >= LARGE_UM2), own.possible & (most >= LARGE_UM2))
            return Extent(own.sure & (most <= SMALL_UM2), own.possible & (least <= SMALL_UM2))
        # Labels of tissue do not say how dense its nuclei are.
        named = class_in(target.population)
        hosts = [
            self._extent(Target(population_of(it))) for it in ([named] if named else CLASSES[:4])
        ]
        return Extent(np.zeros(self.shape, bool), np.any([it.possible for it in hosts], axis=0))


def _related(link: Link, mask: Mask) -> Mask:
    if not mask.any():
        return mask
    if link is Link.AMONG:
        share = ndimage.gaussian_filter(mask.astype(np.float32), _SURROUNDING_CELLS)
        return np.asarray(share > _SURROUNDING_SHARE)
    return np.asarray(ndimage.distance_transform_edt(~mask) <= NEAR_UM / CELL_UM)


def _areas_um2(mask: Mask) -> NDArray[np.float64]:
    """For each cell, the area of the connected part of the mask that it lies in, or else 0."""
    labels, _ = ndimage.label(mask)
    return np.asarray(np.bincount(labels.ravel())[labels] * mask * CELL_UM**2)
