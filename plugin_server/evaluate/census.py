"""The place and class of every nucleus that a query may count."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag
from plugin_server.core.area import Area
from plugin_server.core.classes import UNKNOWN
from plugin_server.core.geometry import PixelSize, Points
from plugin_server.core.lazy import cached_property
from plugin_server.core.threads import slices

Rows = NDArray[np.intp]
_NUDGE_PX = np.array([2**0.5, 3**0.5]) * 1e-6
"""Moves a nucleus off the line between two regions, so that exactly one of them counts it."""
_STRIPS = 1000


def in_area(area: Area, size: PixelSize, xy_um: Points) -> NDArray[np.bool_]:
    """Which of these nuclei have their centre in `area`."""
    pieces = (size.points_px(xy_um[piece]) + _NUDGE_PX for piece in slices(len(xy_um)))
    return np.concatenate([area.holds(xy_px) for xy_px in pieces])


@dataclass
class Census:
    """One row a nucleus."""

    xy_um: Points
    labels: NDArray[np.uint8]
    """An index into the classes of the nuclei."""
    likeliest: NDArray[np.uint8]
    """The same before any nucleus was left Unknown."""
    flags: NDArray[np.uint8]
    """The bits of `Flag`, which are 0 for a nucleus that has a type."""
    size: PixelSize

    @classmethod
    def of(cls, tables: Iterable[tuple[Nuclei, NDArray[np.bool_]]], size: PixelSize) -> Self:
        """From tables of nuclei, each with a mask of the rows that count."""
        parts = []
        for nuclei, own in tables:
            nuclei = nuclei if own.all() else nuclei[own]
            likeliest = nuclei.likeliest.astype(np.uint8)
            flags = np.zeros_like(likeliest) if nuclei.flags is None else nuclei.flags.copy()
            if UNKNOWN in nuclei.class_names:  # as in a result that a user gives back
                flags[likeliest == nuclei.class_names.index(UNKNOWN)] |= np.uint8(Flag.UNCERTAIN)
            labels = np.where(flags, np.uint8(len(nuclei.class_names)), likeliest)
            parts.append((nuclei.xy_um, labels, likeliest, flags))
        xy_um, labels, likeliest, flags = map(np.concatenate, zip(*parts, strict=True))
        return cls(xy_um, labels, likeliest, flags, size)

    @cached_property
    def has_unknown(self) -> bool:
        """Whether any nucleus was left Unknown."""
        return bool(self.flags.any())

    @cached_property
    def is_unseen(self) -> NDArray[np.bool_]:
        """Which nuclei lie in blurred, faded or Unknown tissue."""
        return self.flags & np.uint8(Flag.POOR_IMAGE | Flag.UNKNOWN_TISSUE) > 0

    def rows_in(self, area: Area) -> Rows:
        """The rows of the nuclei in `area`. Only those in its level strips are looked at."""
        frame = self.size.box_um(area.box)
        if frame.height > self._bottom_um / 2:
            return np.flatnonzero(in_area(area, self.size, self.xy_um))
        order, strips, height_um = self._by_strip
        edges = np.array([frame.y // height_um - 1, (frame.y + frame.height) // height_um + 2])
        near = order[slice(*np.searchsorted(strips, edges.clip(0, 2 * _STRIPS).astype(np.uint16)))]
        return near[in_area(area, self.size, self.xy_um.take(near, axis=0))]

    @cached_property
    def _bottom_um(self) -> float:
        return float(self.xy_um[:, 1].max(initial=1))

    @cached_property
    def _by_strip(self) -> tuple[Rows, NDArray[np.uint16], float]:
        height_um = self._bottom_um / _STRIPS
        strips = (self.xy_um[:, 1] / height_um).clip(0).astype(np.uint16)
        order = np.argsort(strips, kind="stable")
        return order, strips[order], height_um
