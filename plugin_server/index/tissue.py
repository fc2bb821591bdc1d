"""The layer of tissue features, on which shipped and taught tissue models rest."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag.nuclei import DETECTOR_MPP
from pathrag.quality.marks import without_tint
from pathrag.tissue import CELL_UM, HALO_UM, TISSUE_MPP, FeatureSet
from pathrag.tissue.features import FIRST_FEATURES
from plugin_server.core.geometry import Rgb
from plugin_server.core.raster import CellWindow
from plugin_server.core.settings import Precision
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import CELLS, Layer, TileView
from plugin_server.models.nuclei import tiles_in_a_task
from plugin_server.models.tissue import ExtractTissueFeatures
from plugin_server.slides.ground import Ground
from plugin_server.slides.tiles import Tile
from plugin_server.workers.pool import WorkerPool

METHOD = 4
"""Raise this when the images that the network is shown change."""
_MARGIN_CELLS = 12
"""The network is shown this much around the tissue: the inside of a fat cell looks like glass."""
_STEP_CELLS = 4
"""What it is shown starts at a multiple of this, so that its strides fall where they would."""
Features = NDArray[np.uint8]


class TissueLayer(Layer[Features]):
    """(64, 64, channels) features of a tile's cells. On disk the channels come first."""

    pixel_size_um = TISSUE_MPP
    compression = 6  # It is half of the index.

    def __init__(self, ground: GroundLayer, features: FeatureSet, precision: Precision) -> None:
        self.features, self._precision = features, precision
        key = {"model": features.version, "method": METHOD}
        shape = features.width, CELLS, CELLS
        super().__init__(
            ground.index_folder, "tissue", key, ground.grid.shape, shape, "uint8", [ground]
        )

    def input_of(self, view: TileView) -> Rgb | None:
        if not view.has_tissue:
            return None
        cell_px, halo_px = round(CELL_UM / DETECTOR_MPP), round(HALO_UM / DETECTOR_MPP)
        rows, columns = (
            slice(cells.start * cell_px, cells.stop * cell_px + 2 * halo_px)
            for cells in _around_tissue(view)
        )
        pixels = Image.fromarray(view.pixels(halo_px)[rows, columns])
        reduced = np.asarray(pixels.reduce(round(TISSUE_MPP / DETECTOR_MPP)))
        if self.features is FIRST_FEATURES:  # What was fitted to these saw the tint.
            return reduced
        return without_tint(reduced, view.tint)  # Pink glass passes for blur.

    def task(self, inputs: Sequence[Rgb]) -> ExtractTissueFeatures:
        return ExtractTissueFeatures(inputs, self.features.version, self._precision)

    def batch_size(self, pool: WorkerPool) -> int:
        return tiles_in_a_task(pool)

    def value_of(self, view: TileView, output: Features | None) -> Features:
        features = np.tile(self.features.glass, (CELLS, CELLS, 1))
        if output is not None:
            halo = round(HALO_UM / CELL_UM)
            core = output[halo:-halo, halo:-halo]
            features[_around_tissue(view)][: core.shape[0], : core.shape[1]] = core
        return features

    def store(self, tile: Tile, value: Features) -> None:
        self.array.write(tile, value.transpose(2, 0, 1))

    def read(self, tiles: Iterable[Tile]) -> Iterator[tuple[Tile, Features]]:
        return ((tile, planes.transpose(1, 2, 0)) for tile, planes in self.array.read(tiles))


def _around_tissue(view: TileView) -> CellWindow:
    """The part of a tile that is worth showing to the network."""
    rows, columns = (
        slice(
            max(at.min() - _MARGIN_CELLS, 0) // _STEP_CELLS * _STEP_CELLS,
            min(-(-(at.max() + 1 + _MARGIN_CELLS) // _STEP_CELLS) * _STEP_CELLS, CELLS),
        )
        for at in np.nonzero(view.ground == Ground.TISSUE)
    )
    return rows, columns
