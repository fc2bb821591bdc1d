"""Which tiles to index first, when someone is waiting for the first box."""

from collections.abc import Sequence

import numpy as np

from pathrag.nuclei.measure import haematoxylin
from plugin_server.core.classes import Role
from plugin_server.core.geometry import BoxPx
from plugin_server.errors import UnreadableSlideError
from plugin_server.query.nodes import Target
from plugin_server.slides.ground import Ground, classify_ground
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_FIRST = 12
_CELLS = 12
"""Along the side of a tile, in the glance at it."""
_GLANCE_PIXELS = 30e6


def promising_first(study: Study, targets: Sequence[Target], tiles: list[Tile]) -> list[Tile]:
    """The likeliest few, judged by dye at low power, then the rest in the order that reads best."""
    slide, grid = study.slide, study.layers.grid
    if len(tiles) <= _FIRST or slide.box.width * slide.box.height > (
        _GLANCE_PIXELS * slide.downsamples[-1] ** 2
    ):
        return tiles
    rows, columns = grid.shape
    core = grid.core(Tile(0, 0))
    whole = BoxPx(0, 0, columns * core.width, rows * core.height)
    try:
        view = slide.read(whole, columns * _CELLS, rows * _CELLS)
    except UnreadableSlideError:
        return tiles
    blue, tissue = haematoxylin(view), classify_ground(view) == Ground.TISSUE
    only_stroma = all(getattr(target, "role", None) is Role.STROMA for target in targets)
    promise = tissue * (np.exp(-2 * blue) if only_stroma else blue**2)
    by_tile = promise.reshape(rows, _CELLS, columns, _CELLS).sum(axis=(1, 3))
    best = sorted(tiles, key=lambda tile: -by_tile[tile])[:_FIRST]
    return best + [tile for tile in tiles if tile not in best]
