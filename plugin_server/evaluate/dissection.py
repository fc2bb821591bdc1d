"""The outline to scrape for macrodissection: an ellipse with enough tissue, rich in tumour.

The search tries 13 shapes everywhere and refines the best three, so it can miss a share that is
barely within reach. Unknown nuclei count against the share.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from plugin_server.core.geometry import Points
from plugin_server.evaluate.distances import Mask
from plugin_server.evaluate.lattice import Lattice, Totals
from plugin_server.evaluate.masks import Plot, TissueZone
from plugin_server.evaluate.unknown_nuclei import FEWEST_TO_DIVIDE

MOST_ELONGATED = 4
LARGEST = 4
"""An outline encloses at most so many times its tissue. The rest is glass, as beside a core."""
_SIZES = 1.05, 1.4, 2, 2.8, LARGEST
_SHAPES = (1, 1), (2, 4), (MOST_ELONGATED, 8)
"""Each elongation that is tried first, and at how many angles."""
_BINS_ACROSS, _FINE_BINS_ACROSS = 16, 80
_LONGEST_SIDE, _LONGEST_FINE_SIDE = 512, 4096
_MOST_NUCLEI = 50_000
_GLASS_POWER = 0.25
"""An outline of twice the size, for its glass, must hold a fifth more to be preferred."""
_STARTS, _STEPS = 3, 120
_SPARE_SHARE = 0.005
"""The search aims a little above the share, which the last exact fit may move."""


@dataclass(frozen=True)
class _Ellipse:
    x_um: float
    y_um: float
    elongation: float
    angle: float
    mm2: float

    def sizes(self, xy_um: Points) -> NDArray[np.float64]:
        """For each point, the area in mm² at which an ellipse of this shape reaches it."""
        x, y = xy_um[..., 0] - self.x_um, xy_um[..., 1] - self.y_um
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        along, across = x * cos + y * sin, y * cos - x * sin
        return np.asarray(
            (along**2 / self.elongation + across**2 * self.elongation) * (np.pi / 1e6)
        )

    def outline_um(self) -> shapely.Geometry:
        turn = np.linspace(0, 2 * np.pi, 128, endpoint=False)
        radius, stretch = 1000 * math.sqrt(self.mm2 / math.pi), math.sqrt(self.elongation)
        ring = radius * (np.cos(turn) * stretch + 1j * np.sin(turn) / stretch)
        ring = ring * np.exp(1j * self.angle) + complex(self.x_um, self.y_um)
        return shapely.Polygon(np.column_stack([ring.real, ring.imag]))


def best_dissection(
    plot: Plot,
    tissue: TissueZone,
    xy_um: Points,
    wanted: Mask,
    mm2: float,
    share: float,
    tissue_mm2: Callable[[shapely.Geometry], float],
) -> shapely.Geometry | None:
    """Of the outlines with `mm2` of tissue and that `share` of wanted nuclei, that with the most.

    Positions are µm from QuPath's origin. `xy_um` are all the plot's nuclei, and `tissue_mm2`
    measures an outline exactly.
    """
    if not wanted.any() or plot.mm2(tissue) < mm2:
        return None
    fine = Lattice.over(plot, 1000 * math.sqrt(mm2) / _FINE_BINS_ACROSS, _LONGEST_FINE_SIDE)
    blocks = fine.mm2(tissue).ravel()
    ground = fine.centres_um(np.flatnonzero(blocks)), blocks[blocks > 0]
    aim, found = share + _SPARE_SHARE, []
    starts = sorted(_rough(plot, tissue, xy_um, wanted, mm2, aim), key=lambda it: -it[0])
    for _, start in starts[:_STARTS]:
        ellipse = _exact(_climbed(start, ground, xy_um, wanted, mm2, aim), mm2, tissue_mm2)
        if ellipse:
            held = wanted[shapely.contains_xy(outline := ellipse.outline_um(), xy_um)]
            if len(held) >= FEWEST_TO_DIVIDE and held.any() and held.mean() >= share:
                found.append((held.sum() * (mm2 / ellipse.mm2) ** _GLASS_POWER, outline))
    return max(found, key=lambda it: it[0])[1] if found else None


def _merit(wanted: np.ndarray, nuclei: np.ndarray, share: float, size: float) -> np.ndarray:
    """From the number of wanted nuclei if they have their share, and else the shortfall, below 0.

    `size` is the outline's area over its tissue's.
    """
    shortfall = wanted / np.maximum(nuclei, FEWEST_TO_DIVIDE) - share
    return np.asarray(np.where(shortfall >= 0, wanted / size**_GLASS_POWER, shortfall))


def _rough(
    plot: Plot, tissue: TissueZone, xy_um: Points, wanted: Mask, mm2: float, share: float
) -> Iterator[tuple[float, _Ellipse]]:
    """The best place on a lattice for each of a few shapes, with its merit."""
    lattice = Lattice.over(plot, 1000 * math.sqrt(mm2) / _BINS_ACROSS, _LONGEST_SIDE)
    offsets = lattice.offsets_um(_reach_um(mm2))
    layers = [lattice.mm2(tissue), lattice.counts(xy_um[wanted]), lattice.counts(xy_um)]
    totals = Totals(layers, offsets.shape)
    for elongation, angles in _SHAPES:
        for turn in range(angles):
            shape, best = _Ellipse(0, 0, elongation, math.pi * turn / angles, mm2), []
            sizes, unfilled = shape.sizes(offsets), np.ones(lattice.shape, bool)
            for size in _SIZES:
                area, own, nuclei = totals.under(sizes <= size * mm2)
                fills = unfilled & (area >= 0.98 * mm2)
                if fills.any():
                    scale = mm2 / area[fills]
                    merits = _merit(own[fills] * scale, nuclei[fills] * scale, share, size)
                    best.append((float(merits.max()), np.flatnonzero(fills)[merits.argmax()]))
                unfilled &= ~fills
            if best:
                merit, place = max(best)
                x_um, y_um = lattice.centres_um(place).tolist()
                yield merit, replace(shape, x_um=x_um, y_um=y_um)


def _climbed(
    start: _Ellipse,
    ground: tuple[Points, NDArray[np.float32]],
    xy_um: Points,
    wanted: Mask,
    mm2: float,
    share: float,
) -> _Ellipse:
    """The best place and shape near `start`. `ground` has points of tissue, and their areas."""
    centre, unit_um = (start.x_um, start.y_um), 1000 * math.sqrt(mm2)
    near = np.hypot(*(ground[0] - centre).T) <= _reach_um(mm2) + unit_um / 2
    points, areas = np.asfortranarray(ground[0][near]), ground[1][near].astype(np.float64)
    rows = np.flatnonzero(np.hypot(*(xy_um - centre).T) <= _reach_um(mm2) + unit_um / 2)
    stride = len(rows) // _MOST_NUCLEI + 1
    xy_um, wanted = xy_um[rows[::stride]], wanted[rows[::stride]]
    steps = np.linspace(0, LARGEST * mm2, 200)

    def ellipse_of(moves: np.ndarray) -> _Ellipse:
        x, y = np.add(centre, moves[:2] * unit_um)
        elongation = np.clip(start.elongation * math.exp(moves[2]), 1, MOST_ELONGATED)
        shape = _Ellipse(x, y, elongation, start.angle + moves[3], mm2)
        rings = np.minimum(shape.sizes(points) / steps[1] + 1, len(steps)).astype(np.intp)
        held = np.bincount(rings, areas, len(steps) + 1)[:-1].cumsum()
        return replace(shape, mm2=float(np.interp(mm2, held, steps, right=np.inf)))

    def cost(moves: np.ndarray) -> float:
        if math.isinf((ellipse := ellipse_of(moves)).mm2):
            return 2
        held = wanted[ellipse.sizes(xy_um) <= ellipse.mm2]
        counts = stride * np.array([held.sum(), len(held)])
        return -float(_merit(counts[0], counts[1], share, ellipse.mm2 / mm2))

    simplex = np.vstack([np.zeros(4), np.diag([0.08, 0.08, -0.3, 0.2])])
    simplex[3, 2] *= -1 if start.elongation == 1 else 1
    options = {"initial_simplex": simplex, "maxfev": _STEPS}
    return ellipse_of(
        scipy.optimize.minimize(cost, simplex[0], method="Nelder-Mead", options=options).x
    )


def _exact(
    ellipse: _Ellipse, mm2: float, tissue_mm2: Callable[[shapely.Geometry], float]
) -> _Ellipse | None:
    """At the least size that holds the tissue."""
    low, high = mm2, LARGEST * mm2
    if tissue_mm2(replace(ellipse, mm2=high).outline_um()) < mm2:
        return None
    while high > 1.002 * low:
        middle = math.sqrt(low * high)
        holds = tissue_mm2(replace(ellipse, mm2=middle).outline_um()) >= mm2
        low, high = (low, middle) if holds else (middle, high)
    return replace(ellipse, mm2=high)


def _reach_um(mm2: float) -> float:
    return 1000 * math.sqrt(LARGEST * mm2 * MOST_ELONGATED / math.pi)
