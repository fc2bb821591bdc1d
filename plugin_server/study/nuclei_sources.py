"""The seam for nuclei: those that shipped weights find, or those of a user's file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pathrag.nuclei import Nuclei
from plugin_server.core.classes import Role
from plugin_server.core.notes import Code, Note
from plugin_server.index.layer import Layer, digest_of
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.snapshots import recent
from plugin_server.models.tissue import TissueMapper
from plugin_server.slides.tiles import Tile
from plugin_server.study.layers import AreaLayers
from plugin_server.study.mapping import layers_read_by
from plugin_server.study.tissue_map import TissueMap

_WORTH_REMEMBERING_TILES = 128
_SURELY_NECROTIC = 204
"""The tissue map's score, out of 255, from which what looks like a nucleus is taken for debris."""
_NOTABLE_SHARE = 0.05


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
        """The nuclei of some of the study's tiles, in µm from QuPath's origin."""

    def notes(self) -> list[Note]:
        """What a result must say of the area's nuclei, once their layers are filled."""


@dataclass
class DetectedNuclei:
    """The index's nuclei, without the debris that lies in necrosis and what lies in artefacts."""

    area: AreaLayers
    layer: NucleiLayer
    mapper: TissueMapper
    """The tissue model that tells necrosis and artefacts."""
    map_by: Callable[[TissueMapper], TissueMap]

    @property
    def name(self) -> str:
        return self.layer.model.card.version

    @property
    def key(self) -> object:
        return [[layer.name for layer in self.layers()], self.mapper.version, _SURELY_NECROTIC]

    def layers(self) -> Sequence[Layer[Any]]:
        return [self.layer, *layers_read_by(self.mapper, self.area)]

    def of_tiles(self, tiles: Sequence[Tile]) -> Nuclei:
        """Those of many tiles stay in memory for the next request, and are read-only."""
        if len(tiles) < _WORTH_REMEMBERING_TILES:
            return self._read(tiles)
        key = self.area.folder, digest_of([self.key, tiles, self.area.tiles])
        if (held := recent.get(key)) is None:
            nuclei = self._read(tiles)
            if self.area.slide.damaged:
                return nuclei
            radii = {} if nuclei.radii_um is None else {"radii": nuclei.radii_um}
            held = {"columns": nuclei.to_columns(), **radii}
            recent.put(key, held)
        return Nuclei.from_rows(held["columns"].T, held.get("radii"))

    def notes(self) -> list[Note]:
        tissue = self.map_by(self.mapper)
        areas, notes = tissue.areas_mm2(self.area.area), []
        tissue_mm2 = sum(tissue.of_tissue(areas).values())
        necrosis_mm2 = sum(areas[name] for name in tissue.card.with_role(Role.NECROSIS))
        if (share := necrosis_mm2 / max(tissue_mm2, 1e-9)) >= _NOTABLE_SHARE:
            text = (
                f"The tissue map calls {share:.0%} of the tissue necrosis, where most nuclei are "
                "taken for debris and left out. If that tissue is alive, the counts are too low."
            )
            notes.append(Note(text, Code.NECROSIS, {"share": share}))
        mm2 = sum(areas[name] for name in tissue.artefact_classes)
        if mm2 > _NOTABLE_SHARE * tissue_mm2:
            text = (
                f"The tissue map calls {mm2:.2g} mm² artefact, such as folds or ink. That is not "
                "counted as tissue, and its nuclei are left out."
            )
            notes.append(Note(text, Code.ARTEFACT, {"area_mm2": mm2}))
        return notes

    def _read(self, tiles: Sequence[Tile]) -> Nuclei:
        found = self.area.read(self.layer, tiles)
        nuclei = Nuclei.concatenate([found[tile] for tile in sorted(found)])
        tissue = self.map_by(self.mapper)
        cells = tissue.cells_of(nuclei.xy_um)
        necrotic = np.isin(tissue.labels[cells], tissue.labels_of(Role.NECROSIS))
        debris = necrotic & (tissue.scores[cells] >= _SURELY_NECROTIC)
        return nuclei[~(debris | np.isin(tissue.labels[cells], tissue.labels_of(Role.IGNORE)))]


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

    def notes(self) -> list[Note]:
        return []
