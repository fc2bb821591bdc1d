"""The seam for nuclei: those that shipped weights find, or those of a user's file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag
from plugin_server.core.geometry import Points
from plugin_server.core.raster import CellMap
from plugin_server.index.layer import CELLS, Layer, digest_of
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.snapshots import (
    MOST_BANDS,
    Snapshot,
    byte_planes,
    from_byte_planes,
    recent,
)
from plugin_server.models.cards import Card
from plugin_server.models.cells import TaughtCells
from plugin_server.models.tissue import TissueMapper
from plugin_server.slides.tiles import Tile
from plugin_server.study import cell_types, quality_checks
from plugin_server.study.layers import AreaLayers
from plugin_server.study.mapping import layers_read_by
from plugin_server.study.taught_cells import retyped
from plugin_server.study.tissue_map import TissueMap

_WORTH_REMEMBERING_TILES = 128


class NucleiSource(Protocol):
    @property
    def name(self) -> str:
        """As results name it."""

    @property
    def key(self) -> object:
        """All that its nuclei depend on besides the slide, or None if nothing may be cached."""

    def layers(self) -> Sequence[Layer[Any]]:
        """The layers that `of_tiles` reads."""

    def of_tiles(self, tiles: Sequence[Tile]) -> Nuclei:
        """The nuclei of some of the study's tiles, without debris, in µm from QuPath's origin."""


@dataclass
class DetectedNuclei:
    """The index's nuclei, typed and flagged by `cell_types`."""

    area: AreaLayers
    layer: NucleiLayer
    card: Card
    """The cell model's."""
    mappers: Sequence[TissueMapper]
    """The tissue models that `read_map` rests on."""
    read_map: Callable[[], TissueMap]
    read_faults: Callable[[], CellMap]
    taught: TaughtCells | None = None
    read_tint: Callable[[], float] = float
    """The darkness that the glass adds to each nucleus."""

    @property
    def name(self) -> str:
        return self.card.version

    @property
    def key(self) -> object:
        versions = [self.card.version, *(each.version for each in self.mappers)]
        rules = [cell_types.REVISION, quality_checks.REVISION, self.card.least_probability]
        return [[layer.name for layer in self.layers()], versions, rules]

    def layers(self) -> Sequence[Layer[Any]]:
        read = (layer for each in self.mappers for layer in layers_read_by(each, self.area))
        own = [self.area.use.index.tissue(self.taught.features)] if self.taught else []
        return list({layer.name: layer for layer in (self.layer, *read, *own)}.values())

    def of_tiles(self, tiles: Sequence[Tile]) -> Nuclei:
        """Those of many tiles stay in memory for the next request, read-only and as mere points."""
        if len(tiles) < _WORTH_REMEMBERING_TILES:
            return without_debris(self.with_debris(tiles))
        key = self.area.folder, digest_of([self.key, tiles, self.area.tiles])
        if (held := recent.get(key)) is None:
            nuclei = without_debris(self._with_kept_types(tiles))
            if self.area.slide.damaged:
                return nuclei
            held = {"columns": nuclei.to_columns(), "flags": np.asarray(nuclei.flags)}
            held |= {} if nuclei.dab is None else {"dab": nuclei.dab}
            recent.put(key, held)
        nuclei = Nuclei.from_rows(held["columns"].T, None, self.card.names)
        return replace(nuclei, flags=held["flags"], dab=held.get("dab"))

    def with_debris(self, tiles: Sequence[Tile]) -> Nuclei:
        """All that was detected in some of the study's tiles."""
        detected = self._detected(self.layer.reading(looks=bool(self.taught)), tiles)
        return self._without_tint(self.typed(detected))

    def typed(self, detected: Nuclei) -> Nuclei:
        """Nuclei that the detector found in the study's tiles, with their types and flags."""
        tissue, familiar = self.read_map(), None
        nuclei = cell_types.with_class_probabilities(detected, tissue, self.layer.model.typer)
        if self.taught:
            nuclei, familiar = retyped(nuclei, self.area, self.taught)
        return cell_types.typed(nuclei, self.card, tissue, self.read_faults(), familiar)

    def debris_um(self) -> Points:
        """The centres of the debris in the study's tiles. Tiles that can have none are not read."""
        tissue, (rows, columns) = self.read_map(), self.area.span

        def may_have(tile: Tile) -> bool:
            top, left = (tile.row - rows[0]) * CELLS, (tile.column - columns[0]) * CELLS
            cells = np.s_[top : top + CELLS, left : left + CELLS]
            return bool(
                cell_types.holds_debris(tissue, tissue.labels[cells], tissue.scores[cells]).any()
            )

        points = self.layer.reading(contours=False)
        found = self.area.use.stream(points, list(filter(may_have, self.area.tiles)))
        parts = [it.xy_um[cell_types.is_debris(tissue, it.xy_um)] for _, it in found]
        return np.concatenate([np.empty((0, 2), np.float32), *parts])

    def _detected(self, layer: NucleiLayer, tiles: Sequence[Tile]) -> Nuclei:
        found = self.area.read(layer, tiles)
        return Nuclei.concatenate([found[tile] for tile in sorted(found)])

    def _without_tint(self, nuclei: Nuclei) -> Nuclei:
        tint = self.read_tint()
        return replace(nuclei, darkness=nuclei.darkness - np.float32(tint)) if tint else nuclei

    def _with_kept_types(self, tiles: Sequence[Tile]) -> Nuclei:
        """Typing takes longer than a search, so the index keeps the types of a whole slide."""
        if not self.area.is_whole_slide:
            return self.with_debris(tiles)
        snapshot = Snapshot(self.area.folder, "types", [self.key, tiles], MOST_BANDS)
        if kept := snapshot.read():
            nuclei = self._without_tint(self._detected(self.layer.reading(contours=False), tiles))
            if len(nuclei) == len(kept["flags"]):
                types = from_byte_planes(kept["probabilities"], "<f4").T
                return replace(
                    nuclei, probabilities=types, class_names=self.card.names, flags=kept["flags"]
                )
        nuclei = self.with_debris(tiles)
        if not self.area.slide.damaged:
            planes = byte_planes(nuclei.probabilities.T.astype("<f4"))
            snapshot.write({"probabilities": planes, "flags": np.asarray(nuclei.flags)})
        return nuclei


def without_debris(nuclei: Nuclei) -> Nuclei:
    """The nuclei that count as cells."""
    return nuclei if nuclei.flags is None else nuclei[nuclei.flags != Flag.DEBRIS]


@dataclass
class GivenNuclei:
    """The nuclei that came with a request, under the user's class names."""

    area: AreaLayers
    nuclei: Nuclei
    name: str = "given nuclei"
    key: object = None

    def layers(self) -> Sequence[Layer[Any]]:
        return []

    def of_tiles(self, tiles: Sequence[Tile]) -> Nuclei:
        grid = self.area.grid
        core = grid.core(Tile(0, 0))
        xy_px = self.area.slide.pixel_size.points_px(self.nuclei.xy_um)
        columns, rows = (xy_px // (core.width, core.height)).astype(int).T
        width = grid.shape[1]
        wanted = [tile.row * width + tile.column for tile in tiles]
        return self.nuclei[np.isin(rows * width + columns, wanted)]
