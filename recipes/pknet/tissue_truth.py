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
from pknet.scope import CELL_CLASSES, LARGE_UM2, NEAR_UM, SMALL_UM2, Link, Size, Target
from recipes.pknet.nuclei_truth import Mask, TypedImage, Window, part_of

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

    def __init__(self, known: Mapping[Target, Extent]) -> None:
        """`known` has an extent for each plain class, and perhaps for dense ones."""
        self._extents = dict(known)
        self._related: dict[tuple[Link, str], Extent] = {}
        self.shape = next(iter(known.values())).sure.shape

    @classmethod
    def of_labels(cls, labels: NDArray[np.integer]) -> Self:
        """Each cell has the bits of all the classes that it may be, or 0 if nothing is known."""
        return cls(
            {
                Target(name): Extent(labels == bit, (labels & bit > 0) | (labels == 0))
                for name, bit in ((name, bits_of(name)) for name in CLASSES)
            }
        )

    @classmethod
    def of_nuclei(cls, scene: TypedImage, stained: Mask) -> Self:
        """By the rules of `TypedImage`. Tissue that no other type of nuclei claims is stroma."""
        rows, columns = stained.shape

        def mask(target: Target) -> Mask:
            fine = scene.mask(target)
            return np.pad(fine, (0, 2), "edge")[1::2, 1::2][:rows, :columns]

        cellular = [Target(name, dense) for name in CELL_CLASSES for dense in (False, True)]
        known = {it: Extent(mask(it), mask(it)) for it in (*cellular, Target(None, True))}
        epithelium, immune, stroma = (known[Target(name)].sure for name in CELL_CLASSES)
        rest = ~ndimage.binary_dilation(epithelium | immune)
        stroma = stroma | (rest & stained)
        known[Target("Stroma")] = Extent(stroma, stroma)
        nowhere = np.zeros_like(stained)
        known[Target("Necrosis")] = Extent(nowhere, nowhere)
        known[Target("Fat")] = Extent(nowhere, rest & ~stained)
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

    def _where(self, link: Link, other: str) -> Extent:
        """The places that are in this relation, whatever lies there."""
        if link is Link.WITHOUT:
            sure, possible = self._where(Link.NEAR, other)
            return Extent(~possible, ~sure)
        if (link, other) not in self._related:
            masks = self._extent(Target(other))
            self._related[link, other] = Extent(*(_related(link, mask) for mask in masks))
        return self._related[link, other]

    def _derived(self, target: Target) -> Extent:
        if target.relation:
            own = self._extent(replace(target, relation=None))
            if not own.possible.any():
                return own
            sure, possible = self._where(*target.relation)
            return Extent(own.sure & sure, own.possible & possible)
        if target.size:
            own = self._extent(replace(target, size=None))
            least, most = map(_areas_um2, own)
            if target.size is Size.LARGE:
                return Extent(own.sure & (least >= LARGE_UM2), own.possible & (most >= LARGE_UM2))
            return Extent(own.sure & (most <= SMALL_UM2), own.possible & (least <= SMALL_UM2))
        # Labels of tissue do not say how dense its nuclei are.
        named = target.subject
        hosts = [self._extent(Target(it)) for it in ([named] if named else CLASSES[:4])]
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
