"""The layer of raw numbers from which an image's quality is judged."""

import math

import numpy as np
from numpy.typing import NDArray

from pathrag.quality.readings import CELL_PX, QualityReading, read_cells
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import CELLS, Layer, TileView
from plugin_server.slides.ground import Ground
from plugin_server.slides.tiles import TILE_PX

METHOD = 1
"""Raise this when `read_cells` changes. Limits may change freely: no verdict is stored."""
QUALITY_CELLS = TILE_PX // CELL_PX
"""Cells along the side of a tile, so that each is 64 µm."""
TISSUE_SHARE, GLASS_SHARE = len(QualityReading), len(QualityReading) + 1
"""The channels that follow the readings."""


class QualityLayer(Layer[NDArray[np.float16]]):
    """Each cell's `QualityReading`s, and its shares of tissue and glass; 0 in a bare tile."""

    def __init__(self, ground: GroundLayer) -> None:
        channels = [
            *(reading.name.lower() for reading in QualityReading),
            "tissue_share",
            "glass_share",
        ]
        key = {"method": METHOD, "channels": channels}
        shape = QUALITY_CELLS, QUALITY_CELLS, len(channels)
        super().__init__(
            ground.index_folder, "quality", key, ground.grid.shape, shape, "float16", [ground]
        )

    def input_of(self, view: TileView) -> NDArray[np.float16]:
        cells = np.zeros(self.array.item_shape, np.float16)
        if not view.has_tissue:
            return cells
        # The white beyond the slide's edge would pass for sharp detail, and for clear glass.
        grid, core = view.grid, view.grid.core(view.tile)
        height = math.ceil((grid.extent.height - core.y) / grid.step_y)
        width = math.ceil((grid.extent.width - core.x) / grid.step_x)
        readings = read_cells(view.pixels(0)[:height, :width])
        rows, columns, _ = readings.shape
        cells[:rows, :columns, : len(QualityReading)] = readings
        blocks = view.ground.reshape(QUALITY_CELLS, CELLS // QUALITY_CELLS, QUALITY_CELLS, -1)
        for channel, ground in ((TISSUE_SHARE, Ground.TISSUE), (GLASS_SHARE, Ground.GLASS)):
            cells[:rows, :columns, channel] = (blocks == ground).mean(axis=(1, 3))[:rows, :columns]
        return cells
