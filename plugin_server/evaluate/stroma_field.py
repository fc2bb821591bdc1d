"""The field in which the tumour-stroma ratio is scored (van Pelt et al., 2018).

The cut-off of 50% was checked against the authors' abstracts. The field's size, its four borders
and what is left out were not checked against the papers' full text.
"""

import math

import numpy as np
import shapely

from plugin_server.core.area import Area
from plugin_server.evaluate.lattice import Lattice, Totals
from plugin_server.evaluate.masks import Plot, TissueZone

RIM = 0.8
"""A field's border is what lies beyond this share of its radius."""
ARC_DEGREES = 60
"""Its four borders are arcs of this width, at the top, the bottom, the left and the right."""
LEAST_AT_BORDER_MM2 = 0.001
LEAST_SCORED = 0.5
"""The share of the field that must be tumour or stroma."""
_BINS_IN_RADIUS = 30
_LONGEST_SIDE = 1024
_MOST_OUTSIDE = 0.005


def stroma_richest_field(
    plot: Plot, tumour: TissueZone, stroma: TissueZone, mm2: float
) -> shapely.Geometry | None:
    """Of the round fields in the plot with tumour at all four borders, that with the most stroma.

    It is in µm from QuPath's origin, and None if there is no such field. It may hold holes of the
    plot, such as ignored areas, which are not scored.
    """
    radius = 1000 * math.sqrt(mm2 / math.pi)
    lattice = Lattice.over(plot, radius / _BINS_IN_RADIUS, _LONGEST_SIDE)
    x, y = np.moveaxis(offsets := lattice.offsets_um(radius), -1, 0)
    apart, nests = np.hypot(x, y), lattice.mm2(tumour)
    disc = np.clip((radius - apart) / lattice.bin_um.mean() + 0.5, 0, 1)
    layers = [nests, lattice.mm2(stroma), Lattice(_without_holes(plot), lattice.step).mm2()]
    of_tumour, of_stroma, of_plot = Totals(layers, offsets.shape).under(disc)
    scored = of_tumour + of_stroma
    fits = (of_plot >= (1 - _MOST_OUTSIDE) * mm2) & (scored >= LEAST_SCORED * mm2)
    at_borders, rim = Totals([nests], offsets.shape), disc * (apart >= RIM * radius)
    for along in x, -x, y, -y:
        arc = along >= apart * math.cos(math.radians(ARC_DEGREES / 2))
        fits &= at_borders.under(rim * arc)[0] >= LEAST_AT_BORDER_MM2
    if not fits.any():
        return None
    places = np.flatnonzero(fits)
    best = places[(of_stroma[fits] / scored[fits]).round(5).argmax()]
    return shapely.Point(lattice.centres_um(best)).buffer(radius, quad_segs=48)


def _without_holes(plot: Plot) -> Plot:
    parts = shapely.get_parts(plot.area.outline_px)
    if not shapely.get_num_interior_rings(parts).any():
        return plot
    return Plot(
        plot.map, Area(shapely.union_all(shapely.polygons(shapely.get_exterior_ring(parts))))
    )
