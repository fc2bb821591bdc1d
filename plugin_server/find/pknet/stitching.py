"""Tight boxes from the match maps of overlapping windows."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pknet.result import Located
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, PixelSize, Points
from plugin_server.find.pknet.merging import Sighting
from plugin_server.find.pknet.windows import Windows
from plugin_server.find.regions import cut
from plugin_server.slides.tiles import Tile

_MATCH = 0.6
_LEAST_FILL = 0.72
_SMALL_UM = 48.0
_LEAST_UM2 = 500.0
_HALF_SURE_UM2 = 200.0


def stitch(
    windows: Windows,
    found: Mapping[Tile, Located],
    area: Area,
    size: PixelSize,
    on_tissue: Callable[[Points], NDArray[np.bool_]],
) -> list[Sighting]:
    """Blend the maps into one, and box its regions, leaving out margins of glass.

    A score is presence times mean match, lowered for the smallest regions.
    """
    maps = {
        tile: np.stack(np.broadcast_arrays(each.match, each.presence or 0.0, 1.0), dtype=np.float32)
        for tile, each in sorted(found.items())
        if each.match is not None
    }
    if not maps:
        return []
    first, cells = Tile(*np.min(list(maps), axis=0).tolist()), next(iter(maps.values())).shape[1]
    match, presence = _blended(maps, first, cells, round(cells * windows.stride))
    corner = windows.box(first)
    origin = np.array([corner.x, corner.y])
    cell_px = np.array([corner.width, corner.height]) / cells
    cell_um = cell_px * [size.x_um, size.y_um]
    mask = match >= _MATCH
    mask[mask] = area.holds((np.argwhere(mask)[:, ::-1] + 0.5) * cell_px + origin)
    labels, _ = ndimage.label(mask)
    sightings = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        region = np.argwhere(labels[rows, columns] == number)[:, ::-1] + (columns.start, rows.start)
        for part in _tight_parts(region, cell_um):
            solid = part[on_tissue((part + 0.5) * cell_px + origin)]
            if not len(solid):
                continue
            low, high = solid.min(0), solid.max(0) + 1
            box = BoxPx.from_corners(*(low * cell_px + origin), *(high * cell_px + origin))
            inside = slice(low[1], high[1]), slice(low[0], high[0])
            figures = {
                "Presence": float(presence[inside].mean()),
                "Match": float(match[inside].mean()),
            }
            um2 = len(solid) * cell_um.prod()
            score = figures["Presence"] * figures["Match"] * float(um2 / (um2 + _HALF_SURE_UM2))
            sightings.append(Sighting(box, box, score, figures))
    return sightings


def _blended(
    maps: Mapping[Tile, NDArray[np.floating]], first: Tile, cells: int, step: int
) -> NDArray[np.float32]:
    """Average each window's layers (match, presence, ones), trusting its centre most."""
    ramp = np.minimum(np.arange(cells), np.arange(cells)[::-1]) + 0.5
    weights = np.outer(ramp, ramp)
    height, width = (np.max(list(maps), axis=0) - first) * step + cells
    sums = np.zeros((3, height, width), np.float32)
    for tile, layers in maps.items():
        top, left = np.subtract(tile, first) * step
        sums[:, top : top + cells, left : left + cells] += layers * weights
    sums[:2] /= np.maximum(sums[2], 1e-6)
    return sums[:2]


def _tight_parts(
    region: NDArray[np.intp], cell_um: NDArray[np.float64]
) -> Iterator[NDArray[np.intp]]:
    """Cut a region's cells (x, y) until each part fills most of its box."""
    fewest = int(np.ceil(_LEAST_UM2 / cell_um.prod()))
    pending = [region]
    while pending:
        part = pending.pop()
        if len(part) < fewest:
            continue
        span = np.ptp(part, axis=0) + 1
        if len(part) >= _LEAST_FILL * span.prod() or (span * cell_um).max() <= _SMALL_UM:
            yield part
        else:
            pending += [part[rows] for rows in cut(part * cell_um, fewest)]
