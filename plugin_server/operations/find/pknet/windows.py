"""The overlapping squares in which PKNet sees a slide."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pknet.config import Config
from plugin_server.core.geometry import BoxPx, Points, Rgb
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile, TileGrid

_LARGEST_READ_PX = 1280
"""ResNet sees 640 pixels, so a finer read than this would be thrown away."""


@dataclass(frozen=True)
class Windows:
    """One magnification. The first row and column start before the slide does, so that its
    edges are seen as often as the rest."""

    extent: BoxPx
    width: float
    """Of a window, in QuPath's pixels."""
    height: float
    stride: float
    """From one window to the next, as a share of their side."""
    pixels: int
    """Along each side of the image that is read."""

    @classmethod
    def over(cls, slide: Slide, config: Config, field_px: int, mpp: float) -> Self:
        """Windows of `field_px` pixels of `mpp` µm.

        A network that gives one box a window gets four views of each place. One that gives a
        map needs only some context at the borders.
        """
        grid = TileGrid.over(slide, mpp, field_px)
        width, height = field_px * grid.step_x, field_px * grid.step_y
        if config.small_backbone:
            return cls(slide.box, width, height, 3 / 4, field_px)
        return cls(slide.box, width, height, 1 / 2, min(field_px, _LARGEST_READ_PX))

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        sides = self.extent.height / self.height, self.extent.width / self.width
        rows, columns = (math.ceil((side + 1 - self.stride) / self.stride) for side in sides)
        return rows, columns

    def box(self, tile: Tile) -> BoxPx:
        x, y = ((at + 1) * self.stride - 1 for at in (tile.column, tile.row))
        return BoxPx(x * self.width, y * self.height, self.width, self.height)

    def read(self, slide: Slide, tile: Tile) -> Rgb:
        return slide.read(self.box(tile), self.pixels, self.pixels)

    def showing(self, points_px: Points) -> list[Tile]:
        """The windows that hold any of the points, row by row."""
        places = points_px[self.extent.holds(points_px)] / np.array([self.width, self.height])
        first, last = places // self.stride, (places + 1 - self.stride) // self.stride
        wanted = np.zeros(np.add(self.shape, 1), bool)
        for rows in (first, last):
            for columns in (first, last):
                wanted[rows[:, 1].astype(int), columns[:, 0].astype(int)] = True
        return [Tile(*place) for place in np.argwhere(wanted[:-1, :-1]).tolist()]
