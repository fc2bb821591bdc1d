"""The layer of a published model's probabilities, on the model's own grid of patches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from pathrag.tissue import CELL_UM
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.errors import UnreadableSlideError
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import Layer, TileView
from plugin_server.models.nuclei import tiles_in_a_task
from plugin_server.models.published.model import Network, PatchModel
from plugin_server.models.published.tasks import ClassifyPatches
from plugin_server.slides.fingerprint import SlideAccessError
from plugin_server.slides.ground import Ground, classify_ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.workers.pool import WorkerPool

METHOD = 1
"""Raise this when the patches that a model is shown change."""
_LEAST_TISSUE = 0.1
"""The share that must be tissue for a classifier to see a patch whose centre is not."""
_RIM_CELLS = 8
_SQUARE_PIXELS = 0.03
_TASK_BYTES = 64 << 20
Probabilities = NDArray[np.float32]
Block = tuple[range, range]
"""Rows and columns of patches."""


@dataclass(frozen=True)
class PatchGrid:
    """Patches of whole pixels from QuPath's origin. A tile owns those whose corner it holds."""

    tiles: TileGrid
    width: int
    height: int
    """Of a patch without its margins, in full-resolution pixels."""

    @classmethod
    def over(cls, slide: Slide, tiles: TileGrid, step_um: float) -> Self:
        """As in WSInfer, nearly square pixels count as squares of their mean size."""
        x_um, y_um = slide.pixel_size.x_um, slide.pixel_size.y_um
        if math.isclose(x_um, y_um, rel_tol=_SQUARE_PIXELS):
            x_um = y_um = (x_um + y_um) / 2
        return cls(tiles, max(round(step_um / x_um), 1), max(round(step_um / y_um), 1))

    @property
    def most_owned(self) -> tuple[int, int]:
        """The rows and columns of patches that a tile may own."""
        core = self.tiles.core(Tile(0, 0))
        return math.ceil(core.height / self.height), math.ceil(core.width / self.width)

    def box(self, block: Block) -> BoxPx:
        rows, columns = block
        x, y = columns.start * self.width, rows.start * self.height
        return BoxPx(x, y, len(columns) * self.width, len(rows) * self.height)

    def patch(self, row: int, column: int) -> BoxPx:
        return BoxPx(column * self.width, row * self.height, self.width, self.height)

    def touching(self, box: BoxPx, more: int = 0) -> Block:
        """The slide's patches that overlap `box`, with `more` on each side."""
        left, top, right, bottom = box.corners
        rows, columns = (
            range(
                max(int(start // side) - more, 0),
                min(math.ceil(stop / side) + more, math.ceil(extent / side)),
            )
            for start, stop, side, extent in (
                (top, bottom, self.height, self.tiles.extent.height),
                (left, right, self.width, self.tiles.extent.width),
            )
        )
        return rows, columns

    def owned_by(self, tile: Tile) -> Block:
        rows, columns = self.touching(self.tiles.core(tile), 1)
        own_rows = [row for row in rows if self._owner(row, 0).row == tile.row]
        own_columns = [at for at in columns if self._owner(0, at).column == tile.column]
        return _span(own_rows), _span(own_columns)

    def owners(self, blocks: Iterable[Block]) -> list[Tile]:
        """The tiles that own any of these patches, row by row."""
        found: set[tuple[int, int]] = set()
        for rows, columns in blocks:
            of_rows = {self._owner(row, 0).row for row in rows}
            found.update(product(of_rows, {self._owner(0, at).column for at in columns}))
        return [Tile(*each) for each in sorted(found)]

    def _owner(self, row: int, column: int) -> Tile:
        core = self.tiles.core(Tile(0, 0))
        return Tile(int(row * self.height // core.height), int(column * self.width // core.width))


class PatchLayer(Layer[Probabilities]):
    """(rows, columns, cells, cells, classes) for the patches that a tile owns.

    A classifier has one cell a patch. A patch that the model was not shown is NaN.
    """

    def __init__(self, ground: GroundLayer, slide: Slide, model: PatchModel) -> None:
        self.model, network = model, model.network
        self.patches = PatchGrid.over(slide, ground.grid, network.step_um)
        self.pixel_size_um = network.patch_um / network.input_px
        key = {"model": network.key, "method": METHOD}
        shape = *self.patches.most_owned, network.cells, network.cells, network.classes
        dtype = "float16" if network.segments else "float32"
        super().__init__(
            ground.index_folder, "patches", key, ground.grid.shape, shape, dtype, [ground]
        )

    def input_of(self, view: TileView) -> list[Rgb | None] | None:
        rows, columns = block = self.patches.owned_by(view.tile)
        if not (rows and columns):
            return None
        high, wide = self.patches.most_owned
        images: list[Rgb | None] = [None] * (high * wide)
        for row, column in np.argwhere(self._with_tissue(view.slide, block)).tolist():
            box = self._with_margins(self.patches.patch(rows[row], columns[column]))
            images[row * wide + column] = _read(view.slide, box, self.model.network)
        return images if any(image is not None for image in images) else None

    def task(self, inputs: Sequence[list[Rgb | None]]) -> ClassifyPatches:
        return ClassifyPatches(self.model, inputs)

    def batch_size(self, pool: WorkerPool) -> int:
        tile_bytes = math.prod(self.patches.most_owned) * 3 * self.model.network.input_px**2
        return max(min(_TASK_BYTES // tile_bytes, tiles_in_a_task(pool)), 1)

    def value_of(self, view: TileView, output: Probabilities | None) -> Probabilities:
        shape = self.array.item_shape
        return np.full(shape, np.nan, np.float32) if output is None else output.reshape(shape)

    def place(self, view: TileView) -> BoxPx:
        return self._with_margins(self.patches.box(self.patches.owned_by(view.tile)))

    def _with_tissue(self, slide: Slide, block: Block) -> NDArray[np.bool_]:
        """Which patches of a block are worth showing, from a low-power view of it."""
        rows, columns = block
        network = self.model.network
        side = max(round(network.step_um / CELL_UM), 1)
        box, size = self.patches.box(block), (len(columns) * side, len(rows) * side)
        rim_x, rim_y = (_RIM_CELLS * it / side for it in (self.patches.width, self.patches.height))
        view = slide.read(_widened(box, rim_x, rim_y), *(it + 2 * _RIM_CELLS for it in size))
        ground = classify_ground(view)[_RIM_CELLS:-_RIM_CELLS, _RIM_CELLS:-_RIM_CELLS]
        tissue = (ground == Ground.TISSUE).reshape(len(rows), side, len(columns), side)
        shares = tissue.mean(axis=(1, 3))
        if network.segments:
            return np.asarray(shares > 0)
        return np.asarray((shares >= _LEAST_TISSUE) | tissue[:, side // 2, :, side // 2])

    def _with_margins(self, box: BoxPx) -> BoxPx:
        share = self.model.network.margin_um / self.model.network.step_um
        return _widened(box, round(share * self.patches.width), round(share * self.patches.height))


def _read(slide: Slide, box: BoxPx, network: Network) -> Rgb | None:
    """A patch at the network's size, or None if it is wholly damaged or was not all uploaded."""
    on_slide, side = box.intersection(slide.box) or box, network.input_px
    if slide.held_px and not slide.held_px.covers(shapely.box(*on_slide.corners)):
        return None
    try:
        if not network.reads_full_resolution:
            return slide.read(box, side, side)
        image = Image.fromarray(slide.read(box, round(box.width), round(box.height)))
    except SlideAccessError:
        raise
    except UnreadableSlideError:
        return None
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _widened(box: BoxPx, x: float, y: float) -> BoxPx:
    return BoxPx(box.x - x, box.y - y, box.width + 2 * x, box.height + 2 * y)


def _span(numbers: Sequence[int]) -> range:
    return range(numbers[0], numbers[-1] + 1) if numbers else range(0)
