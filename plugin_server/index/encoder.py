"""The layer of an image encoder's vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue import CELL_UM
from plugin_server.core.geometry import Rgb
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import CELLS, Layer, TileView
from plugin_server.models.encoders.catalogue import Encoder
from plugin_server.models.encoders.tasks import EncodePatches
from plugin_server.slides.ground import Ground
from plugin_server.slides.source import GLASS
from plugin_server.workers.pool import WorkerPool

METHOD = 1
"""Raise this when the patches that an encoder is shown change."""
LEAST_TISSUE = 0.1
"""The share of a patch that must be tissue for it to be encoded."""
PatchVectors = NDArray[np.float16]


def patches_with_tissue(ground: NDArray[np.uint8], across: int) -> NDArray[np.bool_]:
    """Which of a tile's `across` × `across` patches are encoded, given its cells' `Ground`."""
    tissue = (ground == Ground.TISSUE).reshape(across, CELLS // across, across, CELLS // across)
    return np.asarray(tissue.mean(axis=(1, 3)) >= LEAST_TISSUE)


class EncoderLayer(Layer[PatchVectors]):
    """(patches, patches, dimensions) for a tile. A patch without tissue has a vector of zeros.

    A tile is cut into the patches that come nearest to the encoder's own field of view: 128 µm for
    one that takes 224 pixels of 0.5 µm.
    """

    def __init__(self, ground: GroundLayer, encoder: Encoder, width: int) -> None:
        self.encoder, self.dimensions = encoder, width
        self.across = 2 ** round(np.log2(CELLS * CELL_UM / encoder.patch_um))
        """Patches along the side of a tile."""
        key = {"model": encoder.identity, "method": METHOD, "patches": self.across}
        shape = self.across, self.across, width
        super().__init__(
            ground.index_folder, "encoder", key, ground.grid.shape, shape, "float16", [ground]
        )

    def input_of(self, view: TileView) -> list[Rgb] | None:
        wanted = patches_with_tissue(view.ground, self.across)
        if not wanted.any():
            return None
        pixels, side = view.pixels(0), view.grid.side // self.across
        whole = np.full((view.grid.side, view.grid.side, 3), GLASS, np.uint8)
        whole[: len(pixels), : pixels.shape[1]] = pixels
        return list(whole.reshape(self.across, side, self.across, side, 3).swapaxes(1, 2)[wanted])

    def task(self, inputs: Sequence[list[Rgb]]) -> EncodePatches:
        return EncodePatches(self.encoder, inputs)

    def batch_size(self, pool: WorkerPool) -> int:
        return pool.batch_size

    def value_of(self, view: TileView, output: NDArray[np.float32] | None) -> PatchVectors:
        vectors = np.zeros((self.across, self.across, self.dimensions), np.float16)
        if output is not None:
            vectors[patches_with_tissue(view.ground, self.across)] = output
        return vectors
