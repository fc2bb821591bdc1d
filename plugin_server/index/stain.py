"""Sampling a slide for the stain check."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import ndimage

from pathrag.stain import Stain, check_stain
from plugin_server.errors import UnreadableSlideError
from plugin_server.geometry import BoxPx, Rgb
from plugin_server.jobs import Job, Progress
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.slides.tissue import Ground, classify_ground

_GLANCES = 8
"""Tiles along each side of the slide that are looked at."""
_PATCHES = 9
_GLANCE_PX = 64
_PATCH_PX = 192


def sample_stain(slide: Slide, grid: TileGrid, asked: Sequence[Tile], job: Job) -> Stain:
    """Judge patches from all over the slide, so that the verdict does not depend on the query.

    Only if those miss the tissue altogether are the tiles `asked` about used.
    """
    job.emit(Progress("Checking the stain"))
    rows, columns = (
        sorted({int((n + 0.5) * count / _GLANCES) for n in range(_GLANCES)}) for count in grid.shape
    )
    spread = [Tile(row, column) for row in rows for column in columns]
    stain = _judge(slide, grid, spread, job)
    if stain is Stain.BLANK:
        stain = _judge(slide, grid, sorted(set(asked) - set(spread)), job)
    return stain


def _judge(slide: Slide, grid: TileGrid, tiles: Sequence[Tile], job: Job) -> Stain:
    spots = []
    for tile in tiles:
        job.check()
        with suppress(UnreadableSlideError):
            spots.append(_fullest_spot(slide, grid, tile))
    spots = sorted((spot for spot in spots if spot[0] > 0), key=lambda spot: -spot[0])
    patches: list[Rgb] = []
    for _, box in spots[:_PATCHES]:
        with suppress(UnreadableSlideError):
            patches.append(slide.read(box, _PATCH_PX, _PATCH_PX))
    return check_stain(np.concatenate(patches)) if patches else Stain.BLANK


def _fullest_spot(slide: Slide, grid: TileGrid, tile: Tile) -> tuple[float, BoxPx]:
    """The part of a tile that shows most, and a rank for it that is 0 for bare glass."""
    core = grid.core(tile)
    box = core.intersection(slide.box) or core
    view = slide.read(
        box,
        math.ceil(_GLANCE_PX * box.width / core.width),
        math.ceil(_GLANCE_PX * box.height / core.height),
    )
    # Greyscale and fluorescence show no tissue by H&E's rules, but must still be looked at.
    brightest = view.max(axis=2)
    showing = (classify_ground(view) == Ground.TISSUE) + 0.01 * (brightest < 215) * (
        1 + (brightest > 30)
    )
    fullness = ndimage.uniform_filter(showing, _GLANCE_PX * 3 // 8, mode="constant")
    row, column = np.unravel_index(fullness.argmax(), fullness.shape)
    width, height = min(core.width * 3 / 8, box.width), min(core.height * 3 / 8, box.height)
    x = np.clip(column / view.shape[1] * box.width - width / 2, 0, box.width - width)
    y = np.clip(row / view.shape[0] * box.height - height / 2, 0, box.height - height)
    return round(float(fullness.max()), 4), BoxPx(box.x + round(x), box.y + round(y), width, height)
