"""The layer of nuclei."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.nuclei.contours import shapes
from pathrag.nuclei.table import LOOKS_WIDTH, ROW_WIDTH
from pathrag.quality.extremes import highest
from plugin_server.core.geometry import Points, Rgb
from plugin_server.core.settings import Precision
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import CELLS, Layer, TileView
from plugin_server.index.tile_array import TileArray
from plugin_server.models.nuclei import DetectNuclei, NucleiModel, tiles_in_a_task
from plugin_server.slides.ground import Ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import HALO_PX, Tile, TileGrid
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Task

METHOD = 4
"""Raise this when the placing or measuring of nuclei changes, so old tiles are not mixed in."""
_CAPACITY = 8192
"""Nuclei that a tile can hold: 31,000 a mm², half as many again as packed lymphocytes reach."""
_COLUMNS = (
    *("x_um", "y_um", "p_epithelial", "p_lymphocyte", "p_stromal", "confidence"),
    *("area_um2", "elongation", "angle_rad", "darkness"),
)
_RAYS = 16
_RADIUS_STEP_UM = 0.1


class NucleiLayer(Layer[Nuclei]):
    """The nuclei whose centres lie in each tile, in µm from QuPath's origin."""

    compression = 3

    def __init__(
        self,
        ground: GroundLayer,
        model: NucleiModel,
        precision: Precision,
        more_key: Mapping[str, object] | None = None,
    ) -> None:
        self._precision = precision
        self.model, self.stains, grid = model, model.card.stains, ground.grid
        key: dict[str, object] = {
            "model": model.card.version,
            "method": METHOD,
            "columns": _COLUMNS,
            **(more_key or {}),
        }
        key["radius_step_um"] = _RADIUS_STEP_UM
        shape = _CAPACITY, ROW_WIDTH
        super().__init__(ground.index_folder, "nuclei", key, grid.shape, shape, "float32", [ground])
        folder = ground.index_folder / self.name.replace("nuclei", "contours")
        self._contours = TileArray(folder, grid.shape, (_CAPACITY, _RAYS), "uint8", key, 7)
        folder = ground.index_folder / self.name.replace("nuclei", "looks")
        self._looks = TileArray(folder, grid.shape, (LOOKS_WIDTH, _CAPACITY), "uint8", key)
        self._reads_contours, self._reads_looks = True, False

    def reading(self, *, contours: bool = True, looks: bool = False) -> Self:
        """The same layer, whose nuclei are read with or without their `radii_um` and `looks`."""
        layer = copy(self)
        layer._reads_contours, layer._reads_looks = contours, looks
        return layer

    def input_of(self, view: TileView) -> Rgb | None:
        return np.ascontiguousarray(view.pixels(HALO_PX)) if view.has_tissue else None

    def task(self, inputs: Sequence[Rgb]) -> Task[Sequence[Nuclei]]:
        return DetectNuclei(inputs, self.model, self._precision)

    def batch_size(self, pool: WorkerPool) -> int:
        return tiles_in_a_task(pool)

    def value_of(self, view: TileView, output: Nuclei | None) -> Nuclei:
        """The nuclei of the tile's core that are on neither ink nor glass."""
        if output is None:
            return Nuclei.concatenate([])
        nuclei = placed(output, view.slide, view.grid, view.tile)
        core = view.grid.core(view.tile)
        xy = view.slide.pixel_size.points_px(nuclei.xy_um) - (core.x, core.y)
        column, row = (xy * CELLS // (core.width, core.height)).clip(0, CELLS - 1).astype(int).T
        tissue = view.ground == Ground.TISSUE
        near_tissue = highest(np.pad(tissue, 1, constant_values=True), 7)[1:-1, 1:-1]
        nuclei = nuclei[(near_tissue & (view.ground != Ground.ARTEFACT))[row, column]]
        nuclei = nuclei[np.argsort(-nuclei.confidence, kind="stable")[:_CAPACITY]]
        return _rounded(nuclei) if len(nuclei) else nuclei

    def store(self, tile: Tile, value: Nuclei) -> None:
        if value.radii_um is not None and len(value):
            steps = np.zeros((_CAPACITY, _RAYS), np.uint8)
            steps[: len(value)] = np.rint(value.radii_um / _RADIUS_STEP_UM).clip(1, 255)
            self._contours.write(tile, steps)
        if value.looks is not None and len(value):
            self._looks.write(tile, np.pad(value.looks.T, [(0, 0), (0, _CAPACITY - len(value))]))
        rows = np.zeros((_CAPACITY, ROW_WIDTH), np.float32)
        rows[: len(value)] = value.to_rows()
        self.array.write(tile, rows)

    def read(self, tiles: Iterable[Tile]) -> Iterator[tuple[Tile, Nuclei]]:
        for tile, rows in self.array.read(tiles):
            count = np.count_nonzero(rows[:, _COLUMNS.index("confidence")])
            nuclei = Nuclei.from_rows(rows[:count].copy())
            if not count:
                yield tile, Nuclei.concatenate([])
                continue
            if self._reads_contours:
                if (steps := dict(self._contours.read([tile])).get(tile)) is None:
                    continue
                nuclei = replace(nuclei, radii_um=steps[:count] * np.float32(_RADIUS_STEP_UM))
            if self._reads_looks:
                if (looks := dict(self._looks.read([tile])).get(tile)) is None:
                    continue
                nuclei = replace(nuclei, looks=looks[:, :count].T.copy())
            yield tile, nuclei


def _rounded(nuclei: Nuclei) -> Nuclei:
    """Without digits that mean nothing, so that the index compresses to about half.

    The area is that of the contour as it is stored.
    """
    assert nuclei.radii_um is not None
    radii_um = np.rint(nuclei.radii_um / _RADIUS_STEP_UM).clip(1, 255) * np.float32(_RADIUS_STEP_UM)
    rows = replace(nuclei, area_um2=shapes(radii_um)[0]).to_rows()
    rows[:, :2] = (np.floor(rows[:, :2] * 16) + 0.5) / 16
    rows[:, 2:] = rows[:, 2:].astype(np.float16)
    return replace(
        Nuclei.from_rows(rows, radii_um), looks=nuclei.looks, flags=nuclei.flags, dab=nuclei.dab
    )


def placed(found: Nuclei, slide: Slide, grid: TileGrid, tile: Tile) -> Nuclei:
    """Of the nuclei `found` in a tile's image, those of its core, in µm from QuPath's origin."""
    core, size = grid.core(tile), slide.pixel_size
    steps = np.array([grid.step_x, grid.step_y])
    xy_px: Points = (found.xy_um / DETECTOR_MPP - grid.halo) * steps + (core.x, core.y)
    stretch = float(steps.prod() * size.x_um * size.y_um / DETECTOR_MPP**2)
    moved = replace(
        found,
        xy_um=(xy_px * [size.x_um, size.y_um]).astype(np.float32),
        area_um2=found.area_um2 * stretch,
        radii_um=None if found.radii_um is None else found.radii_um * stretch**0.5,
    )
    return moved[core.holds(xy_px) & slide.box.holds(xy_px)]
