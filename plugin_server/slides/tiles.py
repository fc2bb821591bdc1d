"""A fixed grid of tiles over a slide."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, Points, Rgb
from plugin_server.errors import LimitError
from plugin_server.slides.slide import Slide

TILE_PX = 1024
HALO_PX = 48
"""The index's tiles, and what is read around each, in pixels of 0.5 µm."""
WIDEST_HALO_PX = 96
"""The most that any layer needs around a tile."""
_MOST_TILES = 400_000
"""Of the index, these would be 100,000 mm²: fifty glass slides."""
_SNAP = 0.03


class Tile(NamedTuple):
    row: int
    column: int


@dataclass(frozen=True)
class TileGrid:
    """Tiles of `side` pixels from QuPath's origin, each read with `halo` more on every side.

    The cores part the slide, so that what is kept only where its centre lies in a core is kept
    once. Tiles on the right and at the bottom end with the slide, rounded up to 16 pixels.
    """

    extent: BoxPx
    step_x: float
    """Full-resolution pixels to one pixel of a tile."""
    step_y: float
    side: int
    halo: int = 0

    @classmethod
    def over(cls, slide: Slide, mpp: float, side: int, halo: int = 0) -> Self:
        """Tiles at `mpp` µm/px, or within 3% of it where that spares resampling."""
        size = slide.pixel_size
        return cls(slide.box, _snapped(mpp / size.x_um), _snapped(mpp / size.y_um), side, halo)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return (
            math.ceil(self.extent.height / (self.step_y * self.side)),
            math.ceil(self.extent.width / (self.step_x * self.side)),
        )

    def core(self, tile: Tile) -> BoxPx:
        """The tile's own square, which may reach past the slide."""
        width, height = self.side * self.step_x, self.side * self.step_y
        return BoxPx(tile.column * width, tile.row * height, width, height)

    def read(self, slide: Slide, tile: Tile) -> Rgb:
        """The tile's pixels. The core starts at (`halo`, `halo`)."""
        core = self.core(tile)
        width, height = (
            min(self.side, 16 * math.ceil(rest / 16)) + 2 * self.halo
            for rest in (
                (self.extent.width - core.x) / self.step_x,
                (self.extent.height - core.y) / self.step_y,
            )
        )
        origin = core.x - self.halo * self.step_x, core.y - self.halo * self.step_y
        return slide.read(BoxPx(*origin, width * self.step_x, height * self.step_y), width, height)

    def rows_by_tile(self, xy_px: Points) -> dict[Tile, NDArray[np.intp]]:
        """Which of the points lie in each tile that has any."""
        cells = (xy_px // (self.side * self.step_x, self.side * self.step_y)).astype(int)
        keys = cells[:, 1] * self.shape[1] + cells[:, 0]
        order = np.argsort(keys, kind="stable")
        tiles, starts = np.unique(keys[order], return_index=True)
        return {
            Tile(*divmod(key, self.shape[1])): rows
            for key, rows in zip(tiles.tolist(), np.split(order, starts[1:]), strict=False)
        }

    def tiles(self, area: Area) -> list[Tile]:
        """The tiles whose cores share more than an edge with `area`, row by row."""
        width, height = self.side * self.step_x, self.side * self.step_y
        low, high = np.reshape(area.outline_px.bounds, (2, 2))[:, ::-1] / (height, width)
        first = np.maximum(np.floor(low), 0).astype(int)
        counts = np.maximum(np.minimum(np.ceil(high), self.shape) - first, 0).astype(int)
        if counts.prod() > _MOST_TILES:
            raise LimitError(
                f"This area would take {counts.prod():,} tiles, far more than any slide has.",
                remedy="Correct the pixel size with {mpp}, or choose a part with {region}.",
                tiles=int(counts.prod()),
            )
        rows, columns = np.indices(counts).reshape(2, -1) + first[:, None]
        left, top, margin = columns * width, rows * height, 1e-6
        cores = shapely.box(
            left + margin, top + margin, left + width - margin, top + height - margin
        )
        touched = shapely.intersects(area.outline_px, cores)
        return list(map(Tile, rows[touched].tolist(), columns[touched].tolist()))


def _snapped(step: float) -> float:
    """A whole step, or else one at which an eighth of a tile is a whole number of pixels.

    Programs that read embeddings place a patch by dividing its corner by its size.
    """
    near = (round(step * parts) / parts for parts in (1, TILE_PX // 8))
    return next((each for each in near if abs(each - step) <= _SNAP * step), step)
