"""Totals under a shape at every place of a coarse lattice, for finding where it fits best."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from plugin_server.core.geometry import Points
from plugin_server.evaluate.distances import WHOLE
from plugin_server.evaluate.masks import Plot, TissueZone

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Lattice:
    """Square blocks of the map's cells, over one plot. Positions are µm from QuPath's origin."""

    plot: Plot
    step: int
    """The side of a block, in cells."""

    @classmethod
    def over(cls, plot: Plot, bin_um: float, longest_side: int) -> Self:
        """With blocks of about `bin_um`, or larger where a side would have too many."""
        cells = max(it.stop - it.start for it in plot.window)
        return cls(plot, max(round(bin_um / max(plot.map.cell_um)), -(-cells // longest_side), 1))

    @property
    def bin_um(self) -> Points:
        """A block's width and height."""
        return np.multiply(self.plot.map.cell_um, self.step)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = (-(-(it.stop - it.start) // self.step) for it in self.plot.window)
        return rows, columns

    def mm2(self, zone: TissueZone | None = None) -> Values:
        """How much of a zone, or else of the plot itself, lies in each block."""
        shares = self.plot.shares(zone)
        cells = np.pad(shares, [(0, -side % self.step) for side in shares.shape])
        rows = cells.reshape(self.shape[0], self.step, -1).sum(axis=1, dtype=np.uint32)
        blocks = rows.reshape(*self.shape, self.step).sum(axis=2)
        return np.asarray(blocks * (self.plot.map.cell_mm2 / WHOLE), np.float32)

    def counts(self, xy_um: Points) -> Values:
        """How many of the points lie in each block."""
        height, width = self.shape
        places = ((xy_um - self._origin_um) // self.bin_um).astype(np.intp)
        columns, rows = places.clip(0, (width - 1, height - 1)).T
        counts = np.bincount(rows * width + columns, minlength=height * width)
        return counts.reshape(self.shape).astype(np.float32)

    def centres_um(self, flat: NDArray[np.intp]) -> Points:
        """Of the blocks with these flat indices."""
        rows, columns = np.divmod(flat, self.shape[1])
        return np.asarray((np.stack([columns, rows], -1) + 0.5) * self.bin_um + self._origin_um)

    def offsets_um(self, reach_um: float) -> Points:
        """(rows, columns, 2): from the middle block of a kernel to each of its blocks."""
        halves = (math.ceil(reach_um / side) + 1 for side in self.bin_um)
        steps = np.meshgrid(*(np.arange(-half, half + 1) for half in halves))
        return np.asarray(np.stack(steps, axis=-1) * self.bin_um)

    @property
    def _origin_um(self) -> Points:
        grid, (rows, columns) = self.plot.map, self.plot.window
        return np.asarray(np.multiply((columns.start, rows.start), grid.cell_um) + grid.origin_um)


class Totals:
    """Sums some layers of a lattice under any kernel of one shape, centred on each block."""

    def __init__(self, layers: list[Values], kernel_shape: tuple[int, ...]) -> None:
        sides = list(zip(layers[0].shape, kernel_shape[:2], strict=True))
        self._padded = [scipy.fft.next_fast_len(side + kernel, real=True) for side, kernel in sides]
        self._middle = [slice(kernel // 2, kernel // 2 + side) for side, kernel in sides]
        self._spectra = scipy.fft.rfft2(np.stack(layers), self._padded)

    def under(self, kernel: np.ndarray) -> Values:
        """(layers, rows, columns)."""
        spectrum = scipy.fft.rfft2(kernel[::-1, ::-1].astype(np.float32), self._padded)
        return np.asarray(
            scipy.fft.irfft2(self._spectra * spectrum, self._padded)[:, *self._middle]
        )
