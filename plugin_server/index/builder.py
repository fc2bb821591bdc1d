"""Computing tiles for the index: they stream from the slide through the workers."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.nuclei import DETECTOR_MPP, Nuclei
from plugin_server.core.geometry import Rgb
from plugin_server.core.jobs import Job, Progress
from plugin_server.errors import UnreadableSlideError
from plugin_server.index.store import GROUND_PX
from plugin_server.models.nuclei import DetectNuclei, tiles_in_a_task
from plugin_server.slides.ground import Ground, classify_ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.workers.pool import WorkerPool

_GROUND_HALO = 8
_READERS = min(max((os.cpu_count() or 1) // 2, 1), 8)
OnTile = Callable[[Tile, NDArray[np.uint8], Nuclei], None]


@dataclass(frozen=True)
class _Loaded:
    tile: Tile
    ground: NDArray[np.uint8]
    pixels: Rgb | None
    """None for a tile without tissue."""


def read_ground(slide: Slide, grid: TileGrid, tile: Tile) -> NDArray[np.uint8]:
    """A tile's map of glass, tissue and artefacts, from a low-power view."""
    factor = grid.side / GROUND_PX
    coarse = TileGrid(
        grid.extent, grid.step_x * factor, grid.step_y * factor, GROUND_PX, _GROUND_HALO
    )
    core = slice(_GROUND_HALO, -_GROUND_HALO)
    ground = classify_ground(coarse.read(slide, tile))[core, core]
    return np.pad(ground, [(0, GROUND_PX - side) for side in ground.shape])


def build(
    slide: Slide,
    grid: TileGrid,
    tiles: Sequence[Tile],
    pool: WorkerPool,
    job: Job,
    on_tile: OnTile,
) -> None:
    """Pass each tile's ground and nuclei to `on_tile`, unless none of it can be decoded."""
    in_flight: deque[list[_Loaded]] = deque()
    finished = 0

    def load(tile: Tile) -> _Loaded | None:
        job.check()
        try:
            ground = read_ground(slide, grid, tile)
            has_tissue = (ground == Ground.TISSUE).any()
            return _Loaded(tile, ground, grid.read(slide, tile) if has_tissue else None)
        except UnreadableSlideError:
            return None

    def finish(loaded: _Loaded | None, nuclei: Nuclei) -> None:
        nonlocal finished
        if loaded:
            on_tile(loaded.tile, loaded.ground, nuclei)
        finished += 1
        job.emit(Progress("Indexing tiles", finished, len(tiles)))

    def tasks(stream: Iterator[_Loaded | None]) -> Iterator[DetectNuclei]:
        batch: list[_Loaded] = []
        for number, loaded in enumerate(stream, 1):
            if loaded is None or loaded.pixels is None:
                finish(loaded, Nuclei.concatenate([]))
            else:
                batch.append(loaded)
            if batch and (len(batch) >= tiles_in_a_task(pool) or number == len(tiles)):
                in_flight.append(batch)
                yield DetectNuclei([item.pixels for item in batch if item.pixels is not None])
                batch = []

    job.emit(Progress("Indexing tiles", 0, len(tiles)))
    with (
        closing(read_ahead(load, tiles, _READERS)) as stream,
        closing(pool.map(tasks(stream), job)) as results,
    ):
        for found in results:
            for loaded, nuclei in zip(in_flight.popleft(), found, strict=True):
                finish(loaded, _placed(nuclei, loaded, grid, slide))


def _placed(nuclei: Nuclei, loaded: _Loaded, grid: TileGrid, slide: Slide) -> Nuclei:
    """Keep the core's nuclei that are not on ink or glass, and move them onto the slide."""
    core = grid.core(loaded.tile)
    xy = nuclei.xy_um / DETECTOR_MPP - grid.halo
    on_slide_px = xy * [grid.step_x, grid.step_y] + [core.x, core.y]
    column, row = (xy * GROUND_PX // grid.side).clip(0, GROUND_PX - 1).astype(int).T
    keep = core.holds(on_slide_px) & slide.box.holds(on_slide_px)
    near_tissue = ndimage.maximum_filter(loaded.ground == Ground.TISSUE, 7, mode="constant", cval=1)
    keep &= (near_tissue & (loaded.ground != Ground.ARTEFACT))[row, column]
    size = slide.pixel_size
    stretch = grid.step_x * size.x_um * grid.step_y * size.y_um / DETECTOR_MPP**2
    xy_um = (on_slide_px * [size.x_um, size.y_um]).astype(np.float32)
    return replace(nuclei, xy_um=xy_um, area_um2=nuclei.area_um2 * stretch)[keep]
