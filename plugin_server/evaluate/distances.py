"""Distances to the edge of a mask, finer than the mask's cells.

Positions here are µm from the top left corner of the raster, x then y.
"""

import math

import numpy as np
import scipy
from numpy.typing import NDArray

from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.core.threads import PIECE, slices, spread

Mask = NDArray[np.bool_]
Shares = NDArray[np.uint8]
"""How much of each cell something covers, from 0 to `WHOLE`."""
WHOLE = 255
_LONGEST_STRIDE = _BLOCK = 4
_BAND_CELLS = 1 << 19


def edge_points(mask: Mask, cell_um: tuple[float, float]) -> Points:
    """A point on each side that a cell of `mask` shares with a cell outside it.

    The points lie on the smoothed outline. On the staircase of cells, the outermost corners would
    make every slanting edge seem nearer than it is.
    """
    padded, band = np.pad(mask, 2, "edge"), _BAND_CELLS // mask.shape[1] + 1
    points: dict[tuple[int, int], list[Points]] = {(0, 1): [], (1, 0): []}
    for top in range(0, len(mask), band):
        cells, smooth = mask[top : top + band + 1], padded[top : top + band + 5].astype(np.uint16)
        for _ in range(4):
            smooth = smooth[1:] + smooth[:-1]
            smooth = smooth[:, 1:] + smooth[:, :-1]
        for (down, right), found in points.items():
            height, width = min(len(cells) - down, band), mask.shape[1] - right
            differs = cells[:height, :width] != cells[down : down + height, right:]
            rows, columns = np.divmod(np.flatnonzero(differs), max(width, 1))
            here = smooth[rows, columns] - 128.0
            there = smooth[rows + down, columns + right] - 128.0
            along = np.full(len(rows), 0.5)
            np.divide(here, here - there, out=along, where=here * there < 0)
            found.append(np.column_stack([columns + right * along, top + rows + down * along]))
    return np.asarray((np.concatenate(points[0, 1] + points[1, 0]) + 0.5) * cell_um)


class Edge:
    """Points along a border on a raster of `shape` cells, and the distances to them."""

    def __init__(self, points: Points, shape: tuple[int, ...], cell_um: tuple[float, float]):
        self.points, self._shape, self._cell_um = points, shape, cell_um
        self._tree = scipy.spatial.KDTree(points, 32, compact_nodes=False, balanced_tree=False)
        self._block_um = cell_um[0] * _BLOCK, cell_um[1] * _BLOCK
        self._block_shape = [side // _BLOCK + 1 for side in shape]
        self._fields: dict[int, tuple[float, NDArray[np.float32]]] = {}

    def distances(self, xy_um: Points, reach_um: float = math.inf) -> NDArray[np.float64]:
        """From each point to the border. Infinite beyond `reach_um`."""
        workers = -1 if len(xy_um) > PIECE else 1
        found = self._tree.query(xy_um, distance_upper_bound=reach_um + 1e-6, workers=workers)
        return np.asarray(found[0])

    def reaches(self, xy_um: Points, distance_um: float) -> Mask:
        """Which points lie within `distance_um` of the border."""
        if len(xy_um) < PIECE or not self._is_on_raster:
            return self.distances(xy_um, distance_um) <= distance_um
        # A point and the border may each lie anywhere in their blocks. Most are settled even so.
        between, doubt = self._between_blocks, 1.01 * np.hypot(*self._block_um)

        def of_piece(piece: slice) -> Mask:
            rough = between.take(places := self._blocks_of(xy_um[piece]))
            rows = np.flatnonzero((abs(rough - distance_um) <= doubt) | (places < 0))
            near: Mask = rough <= distance_um
            near[rows] = self.distances(xy_um[piece].take(rows, axis=0), distance_um) <= distance_um
            return near

        return np.concatenate(spread(of_piece, slices(len(xy_um))))

    def near(self, distance_um: float) -> Shares:
        """How much of each cell lies within `distance_um` of the border, on either side.

        Of several distances, ask for the longest first: the shorter ones reuse its work.
        """
        cell = math.sqrt(math.prod(self._cell_um))
        # Away from the border a distance changes evenly, so a few cells stand for the rest.
        stride = int(np.clip(distance_um / (3 * cell), 1, _LONGEST_STRIDE))
        reach_um = distance_um + 2 * stride * cell
        if self._fields.get(stride, (0,))[0] < reach_um:
            self._fields[stride] = reach_um, self._field(stride, reach_um)
        shares = self._fields[stride][1] * np.float32(-WHOLE / cell)
        shares += np.float32((distance_um / cell + 0.5) * WHOLE + 0.5)
        return np.asarray(np.clip(shares, 0, WHOLE, out=shares).astype(np.uint8))

    @cached_property
    def _is_on_raster(self) -> bool:
        return len(self.points) > 0 and bool((self._blocks_of(self.points) >= 0).all())

    @cached_property
    def _between_blocks(self) -> NDArray[np.float32]:
        """From each block to the nearest that the border runs through."""
        free = np.ones(self._block_shape, bool)
        free.flat[self._blocks_of(self.points)] = False
        found = scipy.ndimage.distance_transform_edt(free, self._block_um[::-1])
        return np.asarray(found, np.float32)

    def _blocks_of(self, xy_um: Points) -> NDArray[np.intp]:
        """The flat index of each point's block, or -1 if it is off the raster."""
        height, width = self._block_shape
        x, y = (xy_um[:, n] / side for n, side in enumerate(self._block_um))
        places = y.astype(np.intp) * width + x.astype(np.intp)
        return np.where((x >= 0) & (x < width) & (y >= 0) & (y < height), places, -1)

    def _field(self, stride: int, reach_um: float) -> NDArray[np.float32]:
        """Each cell's distance up to `reach_um`, exact at every `stride`th and even in between."""
        step = np.multiply(self._cell_um, stride)
        shape = [(side - 1) // stride + 2 for side in self._shape]
        seeds = np.zeros(shape, bool)
        seeds[tuple((self.points // step).astype(np.intp).T[::-1])] = True
        window = np.minimum(2 * np.ceil(reach_um / step[::-1]) + 3, 2 * max(shape)).astype(int)
        rows, columns = np.nonzero(scipy.ndimage.maximum_filter(seeds, window))
        cells = np.column_stack([columns, rows]).astype(np.float64)
        centres = cells * step + np.divide(self._cell_um, 2)
        field = np.full(shape, reach_um, np.float32)
        field[rows, columns] = np.minimum(self.distances(centres, reach_um), reach_um)
        if stride > 1:
            field = _stretch_rows(np.ascontiguousarray(_stretch_rows(field.T, stride).T), stride)
        return field[: self._shape[0], : self._shape[1]]


def _stretch_rows(field: NDArray[np.float32], stride: int) -> NDArray[np.float32]:
    """Put `stride` - 1 rows between each two, changing evenly from the one to the other."""
    parts = np.arange(stride, dtype=np.float32)[:, None] / stride
    stretched = np.diff(field, axis=0)[:, None] * parts
    stretched += field[:-1, None]
    return np.asarray(stretched.reshape(-1, field.shape[1]))
