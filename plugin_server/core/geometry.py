"""Boxes and pixel sizes.

Everything outside `plugin_server.slides` is in QuPath's frame: the origin is the top left of the
image as QuPath opens it, and y runs down. `Px` means its full-resolution pixels, `Um` microns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Rgb = NDArray[np.uint8]
"""An image as (height, width, 3)."""
Points = NDArray[np.floating]
"""(N, 2) positions, x then y."""


@dataclass(frozen=True)
class _Box:
    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_corners(cls, left: float, top: float, right: float, bottom: float) -> Self:
        return cls(float(left), float(top), float(right - left), float(bottom - top))

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        return self.x, self.y, self.x + self.width, self.y + self.height

    def intersection(self, other: Self) -> Self | None:
        """The part that both cover, or None if that has no area."""
        left, top = max(self.x, other.x), max(self.y, other.y)
        right, bottom = map(min, self.corners[2:], other.corners[2:])
        return (
            self.from_corners(left, top, right, bottom) if right > left and bottom > top else None
        )

    def holds(self, points: Points) -> NDArray[np.bool_]:
        """Which points are inside. Left and top edges count; right and bottom do not."""
        left, top, right, bottom = self.corners
        x, y = points[:, 0], points[:, 1]
        return (x >= left) & (x < right) & (y >= top) & (y < bottom)


class BoxPx(_Box):
    """A rectangle in QuPath's full-resolution pixels."""


class BoxUm(_Box):
    """A rectangle in microns from QuPath's origin."""


@dataclass(frozen=True)
class Plane:
    """The picture of a file that is read, by which drawings are placed on it."""

    left: int = 0
    top: int = 0
    """Where QuPath's image starts in level 0 of the file."""
    z: int = 0
    depth: int = 1
    """Which focal plane it is, from 0, and how many there are."""


@dataclass(frozen=True)
class PixelSize:
    """The width and height of a full-resolution pixel, and the conversions that follow."""

    x_um: float
    y_um: float

    def box_um(self, box: BoxPx) -> BoxUm:
        x, y = self.x_um, self.y_um
        return BoxUm(box.x * x, box.y * y, box.width * x, box.height * y)

    def box_px(self, box: BoxUm) -> BoxPx:
        x, y = self.x_um, self.y_um
        return BoxPx(box.x / x, box.y / y, box.width / x, box.height / y)

    def boxes_px(self, corners_um: Points) -> list[BoxPx]:
        """Of (N, 4) corners: left, top, right and bottom."""
        boxes = np.hstack([corners_um[:, :2], corners_um[:, 2:] - corners_um[:, :2]])
        return [BoxPx(*box) for box in (boxes / ([self.x_um, self.y_um] * 2)).tolist()]

    def points_px(self, points_um: Points) -> Points:
        return np.asarray(points_um / [self.x_um, self.y_um])
