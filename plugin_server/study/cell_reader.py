"""Reading from the index what a taught model needs to know of each 8 µm cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pathrag.tissue.teaching.cells import (
    ENCODED_WIDTH,
    NUCLEI_WIDTH,
    CellPlanes,
    Floats,
    count_nuclei,
    features_read_with,
    projected,
)
from pathrag.tissue.teaching.kinds import KindHeads
from plugin_server.index.encoder import EncoderLayer
from plugin_server.index.layer import CELLS, Layer
from plugin_server.models.nuclei import NucleiModel
from plugin_server.slides.tiles import Tile
from plugin_server.study.layers import AreaLayers


@dataclass(frozen=True)
class CellReader:
    """The tissue features, the nuclei and perhaps an encoder's vectors, over one area."""

    area: AreaLayers
    nuclei: NucleiModel
    kind_heads: KindHeads | None
    encoded: EncoderLayer | None = None
    projection: Floats | None = None

    @property
    def layers(self) -> list[Layer[Any]]:
        index, features = self.area.use.index, features_read_with(self.kind_heads)
        return [index.tissue(features), index.nuclei(self.nuclei), *filter(None, [self.encoded])]

    def planes(self, rows: range, columns: range, tiles: Sequence[Tile]) -> CellPlanes:
        """The cells of a rectangle of tiles. A tile that is not among `tiles` counts as unseen."""
        area, shape = self.area, (len(rows) * CELLS, len(columns) * CELLS)
        planes = CellPlanes(
            np.zeros((*shape, features_read_with(self.kind_heads).width), np.uint8),
            np.zeros((*shape, NUCLEI_WIDTH), np.float32),
            np.zeros((*shape, ENCODED_WIDTH * bool(self.encoded)), np.float32),
        )
        tiles = [tile for tile in tiles if tile.row in rows and tile.column in columns]

        def place(tile: Tile) -> tuple[slice, slice]:
            top, left = (tile.row - rows[0]) * CELLS, (tile.column - columns[0]) * CELLS
            return np.s_[top : top + CELLS, left : left + CELLS]

        tissue_layer, nuclei_layer = self.layers[:2]
        for tile, features in area.use.stream(tissue_layer, tiles):
            planes.features[place(tile)] = features
        for tile, nuclei in area.use.stream(nuclei_layer, tiles):
            core = area.slide.pixel_size.box_um(area.grid.core(tile))
            xy_cells = (nuclei.xy_um - (core.x, core.y)) * CELLS / (core.width, core.height)
            planes.nuclei[place(tile)] = count_nuclei(nuclei, xy_cells, CELLS)
        if self.encoded and self.projection is not None:
            side = CELLS // self.encoded.across
            for tile, vectors in area.use.stream(self.encoded, tiles):
                patches = projected(vectors, self.projection)
                planes.encoded[place(tile)] = patches.repeat(side, axis=0).repeat(side, axis=1)
        return planes
