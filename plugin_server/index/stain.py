"""Sampling a slide for the checks of its stain and its pixel size."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy

from pathrag.stain import Stain, check_stain
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.core.jobs import Job, Progress
from plugin_server.errors import UnreadableSlideError
from plugin_server.slides.ground import Ground, classify_ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile, TileGrid

_GLANCES = 8
"""Tiles along each side of the slide that are looked at."""
_PATCHES = 9
_GLANCE_PX = 64
_PATCH_PX = 192
_TISSUE_CELLS = 60
"""Fewer in a glance are a speck, or the fringe of a pen mark."""


class _Spot(NamedTuple):
    is_tissue: bool
    fullness: float
    box: BoxPx


def sample_stain(
    slide: Slide, grid: TileGrid, asked: Sequence[Tile], job: Job
) -> tuple[Stain, bool]:
    """A verdict, and whether it rests on tissue.

    Patches come from all over the slide, so that the verdict does not depend on the query. The
    tiles `asked` about are used only if those miss the tissue. What is not tissue by H&E's rules
    is judged last: it may be greyscale or fluorescence, but beside tissue it is a pen mark.
    """
    job.emit(Progress("Checking the stain"))
    spread = _spread(grid)
    spots: list[_Spot] = []
    for tiles in (spread, sorted(set(asked) - set(spread))):
        for tile in tiles:
            job.check()
            with suppress(UnreadableSlideError):
                spots.append(_fullest_spot(slide, grid, tile))
        stain = _judge(slide, [spot for spot in spots if spot.is_tissue])
        if stain is not Stain.BLANK:
            return stain, True
    stain = _judge(slide, [spot for spot in spots if spot.fullness > 0])
    if stain is Stain.BLANK:  # A pale and even counterstain passes for tinted glass.
        pale = sample_tissue(slide, grid, [], job)
        if check_stain(pale[:, None][:: len(pale) // _PATCH_PX**2 + 1]) is Stain.IMMUNOSTAIN:
            return Stain.IMMUNOSTAIN, True
    return stain, False


def sample_tissue(slide: Slide, grid: TileGrid, asked: Sequence[Tile], job: Job) -> Rgb:
    """Pixels (N, 3) from all over the slide's tissue, or if that misses it from those `asked`."""
    pixels = [np.empty((0, 3), np.uint8)]
    for tiles in _spread(grid), asked:
        for tile in tiles:
            job.check()
            with suppress(UnreadableSlideError):
                if (
                    len(pixels) <= _GLANCES**2
                    and (spot := _fullest_spot(slide, grid, tile, immunostain=True)).is_tissue
                ):
                    whole = len(tiles) <= _PATCHES and grid.core(tile).intersection(slide.box)
                    box, side = (whole, 2 * _PATCH_PX) if whole else (spot.box, _PATCH_PX)
                    pixels.append(slide.read(box, side, side).reshape(-1, 3))
        if pixels[1:]:
            break
    return np.concatenate(pixels)[:: len(pixels) // 8 + 1]


def tiles_with_tissue(slide: Slide, grid: TileGrid, job: Job) -> list[Tile]:
    """Of some tiles from all over the slide, those that show tissue at a glance."""
    tiles = []
    for tile in _spread(grid):
        job.check()
        with suppress(UnreadableSlideError):
            tiles += [tile] * _fullest_spot(slide, grid, tile).is_tissue
    return tiles


def _spread(grid: TileGrid) -> list[Tile]:
    rows, columns = (
        sorted({int((n + 0.5) * count / _GLANCES) for n in range(_GLANCES)}) for count in grid.shape
    )
    return [Tile(row, column) for row in rows for column in columns]


def _judge(slide: Slide, spots: list[_Spot]) -> Stain:
    patches: list[Rgb] = []
    for spot in sorted(spots, key=lambda spot: -spot.fullness)[:_PATCHES]:
        with suppress(UnreadableSlideError):
            patches.append(slide.read(spot.box, _PATCH_PX, _PATCH_PX))
    return check_stain(np.concatenate(patches)) if patches else Stain.BLANK


def _fullest_spot(slide: Slide, grid: TileGrid, tile: Tile, immunostain: bool = False) -> _Spot:
    core = grid.core(tile)
    box = core.intersection(slide.box) or core
    view = slide.read(
        box,
        math.ceil(_GLANCE_PX * box.width / core.width),
        math.ceil(_GLANCE_PX * box.height / core.height),
    )
    tissue, brightest = (
        classify_ground(view, immunostain=immunostain) == Ground.TISSUE,
        view.max(axis=2),
    )
    is_tissue = tissue.sum() >= min(_TISSUE_CELLS, tissue.size / 4)
    showing = tissue * 1.0 if is_tissue else (brightest < 215) * (1.0 + (brightest > 30))
    fullness = scipy.ndimage.uniform_filter(showing, _GLANCE_PX * 3 // 8, mode="constant")
    row, column = np.unravel_index(fullness.argmax(), fullness.shape)
    width, height = min(core.width * 3 / 8, box.width), min(core.height * 3 / 8, box.height)
    x = np.clip(column / view.shape[1] * box.width - width / 2, 0, box.width - width)
    y = np.clip(row / view.shape[0] * box.height - height / 2, 0, box.height - height)
    place = BoxPx(box.x + round(x), box.y + round(y), width, height)
    return _Spot(bool(is_tissue), round(float(fullness.max()), 4), place)
