"""The layers of an immunostain. They hold densities, so that new thresholds need no new index."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import NDArray

from pathrag.immunostain.colours import StainVectors
from pathrag.immunostain.reading import POINT_PX, Location, dab_at_points
from pathrag.nuclei import Nuclei
from plugin_server.core.geometry import Rgb
from plugin_server.core.settings import Precision
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import Layer, TileView
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.tile_array import TileArray
from plugin_server.models.cards import HDAB
from plugin_server.models.immunostain import DetectStainedNuclei
from plugin_server.models.nuclei import DetectNuclei, NucleiModel
from plugin_server.slides.tiles import TILE_PX, Tile
from plugin_server.workers.task import Task

METHOD = 3
"""Raise this when `pathrag.immunostain.reading` or the network for pigment changes."""
POINTS = TILE_PX // POINT_PX


class StainedNucleiLayer(NucleiLayer):
    """Nuclei with their `dab`, and flagged where that may be a pigment."""

    def __init__(
        self,
        ground: GroundLayer,
        model: NucleiModel,
        precision: Precision,
        vectors: StainVectors,
        location: Location,
    ) -> None:
        self._vectors, self._location = vectors, location
        key = {"dab_method": METHOD, "vectors": astuple(vectors), "location": location}
        super().__init__(ground, model, precision, key)
        folder = ground.index_folder / self.name.replace("nuclei", "dab")
        shape = self.array.item_shape[0], 2
        self._dab = TileArray(folder, ground.grid.shape, shape, "float32", key)

    def task(self, inputs: Sequence[Rgb]) -> Task[Sequence[Nuclei]]:
        detect = DetectNuclei(inputs, self.model, self._precision)
        return DetectStainedNuclei(detect, self._vectors, self._location)

    def store(self, tile: Tile, value: Nuclei) -> None:
        if value.dab is not None and value.flags is not None and len(value):
            rows = np.zeros(self._dab.item_shape, np.float32)
            rows[: len(value)] = np.column_stack([value.dab, value.flags])
            self._dab.write(tile, rows)
        super().store(tile, value)

    def read(self, tiles: Iterable[Tile]) -> Iterator[tuple[Tile, Nuclei]]:
        for tile, nuclei in super().read(tiles):
            if not len(nuclei):
                yield tile, nuclei
                continue
            for _, rows in self._dab.read([tile]):
                dab, flags = rows[: len(nuclei)].T.copy()
                yield tile, replace(nuclei, dab=dab, flags=flags.astype(np.uint8))


class DabLayer(Layer[NDArray[np.int16]]):
    """What `dab_at_points` gives for each tile."""

    stains = (HDAB,)

    def __init__(self, ground: GroundLayer, vectors: StainVectors) -> None:
        self._vectors, key = vectors, {"method": METHOD, "vectors": astuple(vectors)}
        shapes = ground.grid.shape, (POINTS, POINTS)
        super().__init__(ground.index_folder, "dab-points", key, *shapes, "int16", [ground])

    def input_of(self, view: TileView) -> NDArray[np.int16]:
        points = np.zeros((POINTS, POINTS), np.int16)
        if view.has_tissue:
            found = dab_at_points(view.pixels(0), self._vectors)[:POINTS, :POINTS]
            points[: found.shape[0], : found.shape[1]] = found
        return points
