"""The layer of tissue features, on which shipped and taught tissue models rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag.nuclei import DETECTOR_MPP
from pathrag.tissue import (
    CELL_UM,
    FEATURE_WIDTH,
    HALO_UM,
    TISSUE_MPP,
    features_version,
    glass_features,
)
from plugin_server.core.geometry import Rgb
from plugin_server.index.layer import CELLS, Layer, TileView
from plugin_server.models.nuclei import tiles_in_a_task
from plugin_server.models.tissue import ExtractTissueFeatures
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.workers.pool import WorkerPool

METHOD = 1
"""Raise this when the images that the network is shown change."""
Features = NDArray[np.uint8]


class TissueLayer(Layer[Features]):
    """(64, 64, `FEATURE_WIDTH`) features of a tile's cells. On disk the channels come first."""

    def __init__(self, index_folder: Path, grid: TileGrid) -> None:
        key = {"model": features_version(), "method": METHOD}
        shape = FEATURE_WIDTH, CELLS, CELLS
        super().__init__(index_folder, "tissue", key, grid.shape, shape, "uint8")

    def input_of(self, view: TileView) -> Rgb | None:
        if not view.has_tissue:
            return None
        pixels = Image.fromarray(view.pixels(round(HALO_UM / DETECTOR_MPP)))
        return np.asarray(pixels.reduce(round(TISSUE_MPP / DETECTOR_MPP)))

    def task(self, inputs: Sequence[Rgb]) -> ExtractTissueFeatures:
        return ExtractTissueFeatures(inputs)

    def batch_size(self, pool: WorkerPool) -> int:
        return tiles_in_a_task(pool)

    def value_of(self, view: TileView, output: Features | None) -> Features:
        features = np.tile(glass_features(), (CELLS, CELLS, 1))
        if output is not None:
            halo = round(HALO_UM / CELL_UM)
            core = output[halo:-halo, halo:-halo]
            features[: core.shape[0], : core.shape[1]] = core
        return features

    def store(self, tile: Tile, value: Features) -> None:
        self.array.write(tile, value.transpose(2, 0, 1))

    def read(self, tiles: Iterable[Tile]) -> Iterator[tuple[Tile, Features]]:
        return ((tile, planes.transpose(1, 2, 0)) for tile, planes in self.array.read(tiles))
