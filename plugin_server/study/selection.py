"""The parts that `find`, `ask` and `measure` build their selections from.

A population is a mask over nuclei. A `TissueZone` is a part of the tissue map: a compartment, what
lies within a distance of one, a band along the tumour's border, or any of these combined. A `Plot`
is one area of the slide, in which zones are measured:

    parts = Compartments(study.around(CONTEXT_UM).tissue_map)
    zone = parts.stroma & parts.tumour.within(50)
    plot = Plot(parts.map, study.area)
    density = ratio(zone.holds(lymphocytes_um).sum(), plot.mm2(zone))

Positions are µm from QuPath's origin.
"""

import math
from collections.abc import Callable

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.parts import LYMPHOCYTE_UM2, SMALLEST_GROUND_MM2
from pathrag.tissue import GLASS_LABEL, UNKNOWN_LABEL
from pathrag.tissue.outlines import trace_mask
from pknet.knowledge.vocabulary import vocabulary
from plugin_server.core.area import Area
from plugin_server.core.geometry import Points
from plugin_server.core.lazy import cached_property
from plugin_server.core.raster import CellMap
from plugin_server.study.bulk import bulk_of, invasive_border
from plugin_server.study.distances import WHOLE, Edge, Mask, Shares, edge_points
from plugin_server.study.tissue_map import TissueMap

MARGIN_UM = 500.0
"""The invasive margin reaches this far to either side of the tumour's border."""
CONTEXT_UM = 900.0
"""How much of the map around an area decides where the bulk and the margin lie within it."""


class TissueZone:
    """A part of a tissue map. Combine zones with `&`, `|` and `-`. Work is done when needed."""

    def __init__(
        self,
        tissue_map: CellMap,
        shares: Callable[[], Shares],
        holds: Callable[[Points], Mask] | None = None,
    ) -> None:
        self.map, self._shares, self._holds = tissue_map, shares, holds

    @classmethod
    def of_mask(cls, tissue_map: CellMap, mask: Mask) -> "TissueZone":
        """The cells that `mask`, of the shape of the map's labels, marks."""
        return cls(tissue_map, lambda: mask.view(np.uint8) * np.uint8(WHOLE))

    @cached_property
    def shares(self) -> Shares:
        """How much of each cell of the map lies in the zone, from 0 to 255."""
        return self._shares()

    @cached_property
    def mask(self) -> Mask:
        """The cells that lie mostly in the zone."""
        return self.shares > WHOLE // 2

    def holds(self, xy_um: Points) -> Mask:
        """Which of the points lie in the zone."""
        if self._holds:
            return self._holds(xy_um)
        return np.asarray(self.mask[self.map.cells_of(xy_um)])

    def distances(self, xy_um: Points, reach_um: float = math.inf) -> NDArray[np.float64]:
        """From each point to the zone, in µm: 0 inside it, and infinite beyond `reach_um`."""
        outside, distances = ~self.holds(xy_um), np.zeros(len(xy_um))
        distances[outside] = self._edge.distances(xy_um[outside] - self.map.origin_um, reach_um)
        return distances

    def within(self, distance_um: float) -> "TissueZone":
        """The zone itself and all that lies within `distance_um` of it, glass included."""
        return TissueZone(
            self.map,
            lambda: np.maximum(self.shares, self._edge.near(distance_um)),
            lambda xy_um: self.distances(xy_um, distance_um) <= distance_um,
        )

    def beyond(self, distance_um: float) -> "TissueZone":
        """All that is more than `distance_um` from the zone, glass included."""
        return ~self.within(distance_um)

    def islands(self, xy_um: Points, fewest: float = 0, most: float = math.inf) -> "TissueZone":
        """The connected parts that hold from `fewest` to `most` of the points, both included."""
        parts, count = ndimage.label(self.mask, np.ones((3, 3)))
        held = np.bincount(parts[self.map.cells_of(xy_um)], minlength=count + 1)
        wanted = (held >= fewest) & (held <= most)
        wanted[0] = False
        return TissueZone.of_mask(self.map, wanted[parts])

    def __and__(self, other: "TissueZone") -> "TissueZone":
        def holds(xy_um: Points) -> Mask:
            inside = self.holds(xy_um)
            inside[inside] = other.holds(xy_um[inside])
            return inside

        return TissueZone(self.map, lambda: np.minimum(self.shares, other.shares), holds)

    def __or__(self, other: "TissueZone") -> "TissueZone":
        return TissueZone(
            self.map,
            lambda: self.shares + np.minimum(other.shares, ~self.shares),
            lambda xy_um: self.holds(xy_um) | other.holds(xy_um),
        )

    def __invert__(self) -> "TissueZone":
        return TissueZone(self.map, lambda: ~self.shares, lambda xy_um: ~self.holds(xy_um))

    def __sub__(self, other: "TissueZone") -> "TissueZone":
        return TissueZone(
            self.map,
            lambda: self.shares - np.minimum(self.shares, other.shares),
            (self & ~other).holds,
        )

    @cached_property
    def _edge(self) -> Edge:
        cell_um = self.map.cell_um
        return Edge(edge_points(self.mask, cell_um), self.mask.shape, cell_um)


class Compartments:
    """The zones of one tissue map that have names."""

    def __init__(self, tissue_map: TissueMap) -> None:
        self.map = tissue_map
        self._zones: dict[tuple[str, ...], TissueZone] = {}
        known = vocabulary(tissue_map.classes)

        def named(kind: str) -> tuple[str, ...]:
            return tuple(name for name in tissue_map.classes if name in known.classes(kind))

        self.knows_tumour = known.knows_tumour
        """Whether the model tells tumour from benign epithelium. If not, `tumour` is both."""
        self.tumour_classes = named("tumour")
        self.stroma_classes = named("stroma") and named("stroma") + named("immune")
        self.necrosis_classes = named("necrosis")

    def of(self, *class_names: str) -> TissueZone:
        """Where the map has any of these classes of its model."""
        if class_names not in self._zones:
            self._zones[class_names] = TissueZone.of_mask(self.map, self.map.mask(*class_names))
        return self._zones[class_names]

    @cached_property
    def tissue(self) -> TissueZone:
        """All but glass and ink."""
        return TissueZone.of_mask(self.map, self.map.labels != GLASS_LABEL)

    @cached_property
    def unknown(self) -> TissueZone:
        """Tissue that is unlike anything that the model learned."""
        return TissueZone.of_mask(self.map, self.map.labels == UNKNOWN_LABEL)

    @property
    def tumour(self) -> TissueZone:
        """The model's `Tumor` class, or else all epithelium. Empty if it has neither."""
        return self.of(*self.tumour_classes)

    @property
    def stroma(self) -> TissueZone:
        """Stroma with the immune infiltrate in it, which is the ground of a TIL score."""
        return self.of(*self.stroma_classes)

    @property
    def necrosis(self) -> TissueZone:
        """Empty if the model has no such class."""
        return self.of(*self.necrosis_classes)

    @cached_property
    def bulk(self) -> TissueZone:
        """The tissue within the tumour's border: its nests, and what lies between them."""
        return self._bulk & self.tissue

    def margin(self, inside_um: float = MARGIN_UM, outside_um: float = MARGIN_UM) -> TissueZone:
        """The tissue in a band along the bulk's border, except where that border faces glass."""
        if inside_um == outside_um:
            return self.tissue & self._along_border(inside_um)
        sides = [
            side & self._along_border(width)
            for side, width in ((self._bulk, inside_um), (~self._bulk, outside_um))
            if width
        ]
        return self.tissue & (sides[0] | sides[1] if len(sides) > 1 else sides[0])

    def border_distances(self, xy_um: Points, reach_um: float = math.inf) -> NDArray[np.float64]:
        """From each point to the bulk's border in µm, negative inside. Infinite beyond reach."""
        distances = self._border.distances(xy_um - self.map.origin_um, reach_um)
        return np.where(self._bulk.holds(xy_um), -distances, distances)

    @cached_property
    def _bulk(self) -> TissueZone:
        mask = bulk_of(self.tumour.mask, self.necrosis.mask, self.map.cell_um)
        return TissueZone.of_mask(self.map, mask)

    @cached_property
    def _border(self) -> Edge:
        points = invasive_border(self._bulk.mask, self.tissue.mask, self.map.cell_um)
        return Edge(points, self.map.labels.shape, self.map.cell_um)

    def _along_border(self, distance_um: float) -> TissueZone:
        return TissueZone(
            self.map,
            lambda: self._border.near(distance_um),
            lambda xy_um: abs(self.border_distances(xy_um, distance_um)) <= distance_um,
        )


class Plot:
    """One area of the slide on a tissue map. The figures of areas side by side add up."""

    def __init__(self, tissue_map: CellMap, area: Area) -> None:
        self.map, self.area = tissue_map, area
        self._window, cover = tissue_map.cover(area)
        whole = cover > 1 - 1e-4  # rounding leaves the cells inside a little short
        self._whole = whole.view(np.uint8) * np.uint8(WHOLE)
        self._cut = np.unravel_index(np.flatnonzero((cover > 0) & ~whole), cover.shape)
        self._cut_shares = cover[self._cut].astype(np.float64)

    def mm2(self, zone: TissueZone) -> float:
        """How much of `zone` lies in the area."""
        shares = zone.shares[self._window]
        rows = (shares & self._whole).sum(axis=1, dtype=np.uint32)
        total = float(rows.sum(dtype=np.uint64)) + float(shares[self._cut] @ self._cut_shares)
        return total / WHOLE * math.prod(self.map.cell_um) / 1e6

    def mask(self, zone: TissueZone) -> Mask:
        """The cells of the map that lie mostly in `zone` and mostly in the area."""
        inside = np.zeros_like(zone.mask)
        inside[self._window] = self._whole > 0
        inside[self._window][self._cut] = self._cut_shares >= 0.5
        return inside & zone.mask

    def outline_px(self, zone: TissueZone) -> shapely.Geometry:
        """The part of `zone` that lies in the area, as polygons in QuPath's pixels."""

        rows, columns = self._window
        top, left = max(rows.start - 2, 0), max(columns.start - 2, 0)
        cells = zone.mask[top : rows.stop + 2, left : columns.stop + 2]
        traced = shapely.MultiPolygon(trace_mask(cells))
        outline = self.map.to_px(shapely.transform(traced, lambda xy: xy + np.array([left, top])))
        pieces = shapely.get_parts(outline)
        cut = ~shapely.covers(self.area.outline_px, pieces)
        pieces[cut] = shapely.intersection(pieces[cut], self.area.outline_px)
        pieces = shapely.get_parts(shapely.get_parts(pieces))
        return shapely.MultiPolygon(list(pieces[shapely.area(pieces) > 0]))


def ratio(part: float | None, whole: float | None, scale: float = 1) -> float | None:
    """A density, share or ratio. None, and never 0, if either is unknown or `whole` is nothing."""
    return None if part is None or not whole else scale * float(part) / float(whole)


def per_area(amount: float | None, area_mm2: float | None) -> float | None:
    """`amount` over an area. None if that is unknown, or too small to say anything of."""
    return ratio(amount, area_mm2) if area_mm2 and area_mm2 >= SMALLEST_GROUND_MM2 else None


def covered_share(lymphocytes: float | None, area_mm2: float | None) -> float | None:
    """The share of an area that so many lymphocytes cover, from 0 to 1."""
    density = per_area(lymphocytes, area_mm2)
    return None if density is None else min(density * LYMPHOCYTE_UM2 / 1e6, 1.0)
