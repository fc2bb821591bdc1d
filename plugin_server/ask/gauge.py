"""The places of a question as zones of the study's tissue map."""

import math
import operator
from functools import reduce

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.gauge import Disc
from pathrag.parts import Place, Places, Site
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import Points
from plugin_server.study.hotspots import hottest_fields
from plugin_server.study.selection import CONTEXT_UM, Compartments, Plot, TissueZone
from plugin_server.study.study import Study

_OF_THE_BULK = Site.BULK, Site.BORDER, Site.MARGIN, Site.CENTRE
_MOST_SAMPLES = 200_000


class MapGauge:
    """A `pathrag.gauge.Gauge` of a study's area. Positions are µm from QuPath's origin."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._maps: dict[float, tuple[Compartments, Plot]] = {}
        self._zones: dict[Places, tuple[TissueZone, Plot]] = {}
        self._compositions: dict[tuple[int, int, int, int] | None, dict[str, float]] = {}
        parts, _ = self._map(0)
        self.classes = parts.map.classes
        self.tumour_classes, self.stroma_classes = parts.tumour_classes, parts.stroma_classes
        self.knows_tumour = parts.knows_tumour

    def composition(self, box: tuple[int, int, int, int] | None = None) -> dict[str, float]:
        """The mm² of each class in the area, or in its part within a box of QuPath's pixels."""
        if box not in self._compositions:
            outline = self._study.area.outline_px
            if box is not None:
                outline = polygons_of(outline.intersection(shapely.box(*box)))
            areas = {} if outline.is_empty else self._study.tissue_map.areas_mm2(Area(outline))
            self._compositions[box] = areas
        return self._compositions[box]

    def mm2(self, places: Places) -> float:
        """The tissue of the area that lies in all of `places`."""
        zone, plot = self._tissue_in(places)
        return plot.mm2(zone)

    def holds(self, places: Places, xy_um: Points) -> NDArray[np.bool_]:
        """Which of the points lie in all of `places`."""
        return self._zone(places)[0].holds(xy_um)

    def pieces(self, places: Places, xy_um: Points) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The mm² of each connected piece within the area, and how many of the points it holds."""
        zone, plot = self._tissue_in(places)
        labels, count = ndimage.label(plot.mask(zone), np.ones((3, 3)))
        cells = np.bincount(labels.ravel(), minlength=count + 1)
        held = np.bincount(labels[zone.map.cells_of(xy_um)], minlength=count + 1)
        return cells[1:].astype(np.float64) * zone.map.cell_mm2, held[1:]

    def samples_px(self, places: Places) -> Points:
        """The centres of the cells of `places` within the area, thinned out if they are many."""
        zone, plot = self._tissue_in(places)
        mask = plot.mask(zone)
        step = math.isqrt(np.count_nonzero(mask) // _MOST_SAMPLES) + 1
        centres = np.argwhere(mask[::step, ::step])[:, ::-1] * step + 0.5
        return zone.map.pixel_size.points_px(centres * zone.map.cell_um + zone.map.origin_um)

    def hottest(self, xy_um: Points, mm2: float) -> Disc | None:
        """The round field of that area that holds the most points."""
        fields = hottest_fields(xy_um, mm2)
        return Disc(fields[0].x_um, fields[0].y_um, mm2, fields[0].count) if fields else None

    def outline_px(self, places: Places) -> shapely.Geometry:
        """What `mm2` measured, as polygons in QuPath's pixels."""
        zone, plot = self._tissue_in(places)
        return plot.outline_px(zone)

    def _map(self, reach_um: float) -> tuple[Compartments, Plot]:
        """The map of the area, and of so much around it."""
        study = self._study.around(reach_um) if reach_um else self._study
        key = 0 if study is self._study else reach_um
        if key not in self._maps:
            self._maps[key] = (
                Compartments(study.tissue_map),
                Plot(study.tissue_map, self._study.area),
            )
        return self._maps[key]

    def _zone(self, places: Places) -> tuple[TissueZone, Plot]:
        if places not in self._zones:
            parts, plot = self._map(max(map(_reach_um, places), default=0))
            zones = [_zone_of(place, parts) for place in places] or [parts.tissue]
            self._zones[places] = reduce(operator.and_, zones), plot
        return self._zones[places]

    def _tissue_in(self, places: Places) -> tuple[TissueZone, Plot]:
        zone, plot = self._zone(places)
        return zone & TissueZone.of_mask(zone.map, zone.map.labels > 0), plot


def _reach_um(place: Place) -> float:
    """How far beyond the area the map must go, for `place` to be right within the area."""
    distance_um = max(place.least_um or 0, place.most_um or 0)
    return distance_um + (CONTEXT_UM if place.site in _OF_THE_BULK else 0)


def _zone_of(place: Place, parts: Compartments) -> TissueZone:
    zone = _site(place, parts)

    def within(um: float) -> TissueZone:
        return parts.margin(um, um) if place.site is Site.BORDER else zone.within(um)

    if place.most_um is not None:
        near = within(place.most_um)
        return near if place.least_um is None else near - within(place.least_um)
    if place.least_um is not None:
        return ~within(place.least_um)
    return ~zone if place.outside else zone


def _site(place: Place, parts: Compartments) -> TissueZone:
    match place.site:
        case Site.TUMOUR:
            return parts.tumour
        case Site.STROMA:
            return parts.stroma
        case Site.BULK:
            return parts.bulk
        case Site.MARGIN:
            return parts.margin()
        case Site.CENTRE:
            return parts.bulk - parts.margin()
    return parts.of(*place.classes)
