"""The seam for nuclei: those that shipped weights find, or those of a user's file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pathrag.nuclei import Nuclei
from plugin_server.api.ask import OwnNuclei
from plugin_server.core.lazy import cached_property
from plugin_server.index.layer import Layer, digest_of
from plugin_server.index.snapshots import recent
from plugin_server.models.nuclei import FIRST_MODEL
from plugin_server.slides.tiles import Tile

if TYPE_CHECKING:
    from plugin_server.study.study import Study

_WORTH_REMEMBERING_TILES = 128
_SURELY_NECROTIC = 204
"""The tissue map's score, out of 255, from which what looks like a nucleus is taken for debris."""
_NOTABLE_NECROSIS = 0.05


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

    def caveats(self) -> list[str]:
        """What a result must say of the area's nuclei, once their layers are filled."""


@dataclass
class DetectedNuclei:
    """The index's nuclei, without the debris that lies in necrosis."""

    study: "Study"

    @property
    def name(self) -> str:
        return self.study.nuclei_layer.model.version

    @property
    def key(self) -> object:
        necrosis = self._drops_debris and [
            self.study.default_tissue_model.version,
            _SURELY_NECROTIC,
        ]
        return [self.study.nuclei_layer.array.folder.name, necrosis]

    def layers(self) -> Sequence[Layer[Any]]:
        nuclei = self.study.nuclei_layer
        return [nuclei, self.study.tissue_layer] if self._drops_debris else [nuclei]

    def of_tiles(self, tiles: Sequence[Tile]) -> Nuclei:
        """Those of many tiles stay in memory for the next request, and are read-only."""
        study = self.study
        if len(tiles) < _WORTH_REMEMBERING_TILES:
            return self._read(tiles)
        key = study.layers.folder, digest_of([self.key, tiles, study.layers.tiles])
        if (held := recent.get(key)) is None:
            nuclei = self._read(tiles)
            if study.slide.damaged:
                return nuclei
            radii = {} if nuclei.radii_um is None else {"radii": nuclei.radii_um}
            held = {"columns": nuclei.to_columns(), **radii}
            recent.put(key, held)
        return Nuclei.from_rows(held["columns"].T, held.get("radii"))

    def caveats(self) -> list[str]:
        if not self._drops_debris:
            return []
        areas = self.study.map_by(self.study.default_tissue_model).areas_mm2(self.study.area)
        share = areas["Necrosis"] / max(sum(areas.values()), 1e-9)
        text = (
            f"The tissue map calls {share:.0%} of the tissue necrosis, where most nuclei are taken "
            f"for debris and left out. If that tissue is alive, use the nuclei model {FIRST_MODEL}."
        )
        return [text] if share >= _NOTABLE_NECROSIS else []

    def _read(self, tiles: Sequence[Tile]) -> Nuclei:
        study = self.study
        found = study.layers.read(study.nuclei_layer, tiles)
        nuclei = Nuclei.concatenate([found[tile] for tile in sorted(found)])
        if not self._drops_debris:
            return nuclei
        tissue = study.map_by(study.default_tissue_model)
        cells = tissue.cells_of(nuclei.xy_um)
        necrotic = tissue.labels[cells] == 1 + tissue.names.index("Necrosis")
        return nuclei[~(necrotic & (tissue.scores[cells] >= _SURELY_NECROTIC))]

    @property
    def _drops_debris(self) -> bool:
        """The first model gives what it gave in slidequery 0.1, which had no tissue map."""
        return self.study.nuclei_layer.model.name != FIRST_MODEL


@dataclass
class GivenNuclei:
    """The nuclei that came with a request, under the user's class names."""

    study: "Study"
    own: OwnNuclei
    name: str = "given nuclei"
    key: object = None

    def layers(self) -> Sequence[Layer[Any]]:
        return []

    def of_tiles(self, tiles: Sequence[Tile]) -> Nuclei:
        grid = self.study.layers.grid
        core = grid.core(Tile(0, 0))
        xy_px = self.study.slide.pixel_size.points_px(self._nuclei.xy_um)
        columns, rows = (xy_px // (core.width, core.height)).astype(int).T
        width = grid.shape[1]
        wanted = [tile.row * width + tile.column for tile in tiles]
        return self._nuclei[np.isin(rows * width + columns, wanted)]

    def caveats(self) -> list[str]:
        return []

    @cached_property
    def _nuclei(self) -> Nuclei:
        from plugin_server.study.own_nuclei import own_nuclei_in

        nuclei, (names, labels) = own_nuclei_in(self.study, self.own, self.study.slide.pixel_size)
        one_hot = np.eye(len(names), dtype=np.float32)[labels]
        return replace(nuclei, probabilities=one_hot, class_names=names)
