"""The regions that nucleus labels imply. They follow from rules, and are not a pathologist's."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pknet.networks.small import CELL_PX
from pknet.positions import Position
from pknet.scope import CELL_CLASSES, Link, Target

Mask = NDArray[np.bool_]
Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in cells of `CELL_PX` pixels."""

MPP = 0.5
_CELL_UM = CELL_PX * MPP
_LOCAL_UM, _WIDE_UM, _NEAR_UM = 12.0, 25.0, 40.0
# Nuclei per mm², after smoothing over `_LOCAL_UM`. The key None is for nuclei of any type.
_PRESENT = dict(zip(CELL_CLASSES, (900, 900, 600), strict=True))
_DENSE = dict(zip((*CELL_CLASSES, None), (4000, 4000, 2000, 4500), strict=True))
_ABSENT = 120
_SURROUNDING_SHARE = 0.3
_FEWEST_NUCLEI = 4
_SMALLEST_CELLS = 30


@dataclass(frozen=True)
class Holding:
    """What a window holds of a target."""

    mask: Mask
    box: Window | None
    """The bounds, within the window, of the largest region; None if there is none."""
    lead: float
    """The largest region's area over the next one's."""


class TypedImage:
    """An image at `MPP` with the centre of each nucleus, and its type among `CELL_CLASSES`."""

    def __init__(self, image: Image.Image, xy_px: NDArray[np.floating], types: list[str]):
        self.image, self.xy_px, self.types = image, xy_px, types
        self.shape = image.height // CELL_PX, image.width // CELL_PX
        self._counts: dict[str | None, NDArray[np.float32]] = {}
        for kind in (*CELL_CLASSES, None):
            x, y = xy_px[[kind in (None, each) for each in types]].T / CELL_PX
            counts = np.histogram2d(y, x, self.shape, [(0, side) for side in self.shape])[0]
            self._counts[kind] = counts.astype(np.float32)
        self._local, self._wide = (
            {
                kind: ndimage.gaussian_filter(counts, reach / _CELL_UM) * 1e6 / _CELL_UM**2
                for kind, counts in self._counts.items()
            }
            for reach in (_LOCAL_UM, _WIDE_UM)
        )
        self._masks: dict[Target, Mask] = {}
        self._near: dict[str, Mask] = {}

    def answer(self, target: Target, window: Window) -> Holding | None:
        """None if the window holds only a sliver, which is neither a region nor an absence."""
        left, top, right, bottom = window
        mask = self.mask(replace(target, position=None))[top:bottom, left:right]
        if target.position:
            mask = mask & part_of(target.position, *mask.shape)
        if not mask.any():
            return Holding(mask, None, np.inf)
        labels, _ = ndimage.label(mask)
        areas = np.bincount(labels.ravel())[1:]
        second, first = np.sort(np.append(areas, 0))[-2:]
        if first < _SMALLEST_CELLS:
            return None
        rows, columns = ndimage.find_objects(labels)[areas.argmax()]
        box = columns.start, rows.start, columns.stop, rows.stop
        return Holding(mask, box, first / max(second, 1))

    def mask(self, target: Target) -> Mask:
        """Where a target with no position holds, on cells of `CELL_PX` pixels."""
        if target not in self._masks:
            kind = target.subject
            least = _DENSE[kind] if target.dense or not kind else _PRESENT[kind]
            mask = (self._local[kind] > least) & (self._local[kind] > self._local[None] / 2)
            if target.relation:
                mask &= self._related(*target.relation)
            labels, _ = ndimage.label(mask)
            members = np.bincount(labels.ravel(), self._counts[kind].ravel())
            self._masks[target] = mask & (members >= _FEWEST_NUCLEI)[labels]
        return self._masks[target]

    def _related(self, link: Link, other: str) -> Mask:
        if link is Link.WITHOUT:
            return np.asarray(self._wide[other] < _ABSENT)
        if link is Link.AMONG:
            return np.asarray(self._wide[other] > _SURROUNDING_SHARE * self._wide[None])
        if other not in self._near:
            away = self._local[other] < 2 * _PRESENT[other]
            distance = ndimage.distance_transform_edt(away, _CELL_UM)
            self._near[other] = (distance <= _NEAR_UM) & ~away.all()
        return self._near[other]


def part_of(position: Position, rows: int, columns: int) -> Mask:
    """A side is that half of the window, and the middle is its central half."""

    def along(wanted: int | None, cells: int) -> Mask:
        shares = (np.arange(cells) + 0.5) / cells - 0.5
        return np.abs(shares) <= 0.25 if wanted == 0 else shares * (wanted or 0) >= 0

    return np.outer(along(position.y, rows), along(position.x, columns))
