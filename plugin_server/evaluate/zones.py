"""Zones that follow from a place's surroundings, or from where it lies in the area."""

from functools import partial

import numpy as np

from plugin_server.core.classes import UNKNOWN
from plugin_server.core.geometry import BoxUm, Points
from plugin_server.evaluate.distances import Edge, Mask, Shares
from plugin_server.evaluate.masks import Grid, TissueZone, disc_sums
from plugin_server.query import nodes as q
from plugin_server.query.definitions import RICH_RADIUS_UM
from plugin_server.study.tissue_map import TissueMap

_SHARE_BLOCK = 4
"""Shares of the surrounding tissue are taken on blocks of this many cells a side."""


def near_nuclei(cells: TissueMap, xy_um: Points, um: float) -> Shares:
    """How much of each cell lies within `um` of any of the points."""
    size = np.multiply(cells.labels.shape[::-1], cells.cell_um)
    points = (xy_um - cells.origin_um).clip(0, size - 1e-3)
    return Edge(points, cells.labels.shape, cells.cell_um).near(um)


def rich_in(
    cells: TissueMap, zone: TissueZone, tissue: TissueZone, share: q.Bounds, surely: bool = True
) -> Mask:
    """The cells around which `zone` has that `share` of the `tissue`, or else may have it."""
    step, (height, width) = _SHARE_BLOCK, cells.labels.shape
    block_um = step * cells.cell_um[0], step * cells.cell_um[1]
    # Unknown tissue might be of either kind, so each end of the range must hold even so.
    part, unknown, whole = (
        disc_sums(_block_sums(each, step), RICH_RADIUS_UM, block_um)
        for each in (zone.mask, cells.mask(UNKNOWN) & ~zone.mask, tissue.mask)
    )
    low, high = part / whole.clip(1), (part + unknown) / whole.clip(1)
    if surely:
        holds = share.holds(low) & share.holds(high)
    else:
        holds = share.holds(np.clip(share.least or 0, low, high))
    return np.asarray(holds.repeat(step, 0).repeat(step, 1)[:height, :width].copy())


def half_of(grid: Grid, frame: BoxUm, node: q.Half) -> TissueZone:
    """A side, a corner or the middle of `frame`."""

    def shares() -> Shares:
        cells, axes = grid(), (q.Half(y=node.y), q.Half(node.x))
        rows, columns = (
            _in_half(frame, it, (np.arange(n)[:, None] + 0.5) * cells.cell_um + cells.origin_um)
            for it, n in zip(axes, cells.labels.shape, strict=True)
        )
        return TissueZone.of_mask(grid, rows[:, None] & columns).shares

    return TissueZone(grid, shares, partial(_in_half, frame, node))


def _in_half(frame: BoxUm, node: q.Half, xy_um: Points) -> Mask:
    shares = (xy_um - [frame.x, frame.y]) / [frame.width, frame.height] - 0.5
    inside = np.ones(len(xy_um), bool)
    for along, side in zip(shares.T, (node.x, node.y), strict=True):
        if side is not None:
            inside &= along * side >= 0 if side else np.abs(along) <= 0.25
    return inside


def _block_sums(mask: Mask, step: int) -> np.ndarray:
    cells = np.pad(mask, [(0, -side % step) for side in mask.shape]).view(np.uint8)
    rows = np.add.reduce([cells[start::step] for start in range(step)], dtype=np.int16)
    return np.asarray(np.add.reduce([rows[:, at::step] for at in range(step)], dtype=np.int16))
