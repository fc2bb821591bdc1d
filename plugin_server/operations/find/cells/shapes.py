"""From structures on the map's grid to the shapes of hits: a polygon for each, or its few boxes."""

from collections.abc import Callable

import numpy as np
import shapely

from plugin_server.core.area import polygons_of
from plugin_server.core.geometry import BoxPx, Points
from plugin_server.evaluate.parts import Floats, Parts
from plugin_server.evaluate.selector import Selector
from plugin_server.operations.find.boxes import boxes_of_parts
from plugin_server.operations.find.figures import AREA, figures, totals
from plugin_server.operations.find.regions import BoxFinder, Rows

Shapes = list[tuple[int, BoxPx | shapely.Geometry, dict[str, float]]]
"""For each hit: its structure's number, its outline in QuPath's pixels, and its measurements."""


def outlines(selector: Selector, parts: Parts, with_nuclei: bool) -> Shapes:
    """The kept structures, cut to the searched area."""
    grid, limit = selector.map, selector.area.outline_px
    numbers, polygons = parts.traced()
    shapes = grid.to_px(polygons)
    for at in np.flatnonzero(~shapely.covers(limit, shapes)):
        shapes[at] = polygons_of(shapely.make_valid(shapes[at]).intersection(limit))
    areas = shapely.area(shapes) * grid.pixel_size.x_um * grid.pixel_size.y_um
    seen = (areas > 0) & (numbers > 0)
    numbers, shapes, areas = numbers[seen], shapes[seen], areas[seen]
    measured: list[dict[str, float]] = [{AREA: round(area, 1)} for area in areas.tolist()]

    def held(xy_um: Points) -> tuple[Rows, Rows]:
        hit_of_structure = np.full(len(parts.cells), -1)
        hit_of_structure[numbers] = np.arange(len(numbers))
        hits = hit_of_structure[parts.at(xy_um)]
        rows = np.flatnonzero((hits >= 0) & selector.in_area(xy_um))
        return rows, hits[rows]

    if with_nuclei and len(areas):
        _add_nuclei(selector, measured, areas, held)
    return list(zip(numbers.tolist(), shapes, measured, strict=True))


def boxes(selector: Selector, parts: Parts, with_nuclei: bool) -> Shapes:
    """Boxes that cover the kept structures within the searched area, each at least half filled."""
    grid = selector.map
    numbers, corners, filled = boxes_of_parts(parts.numbers * (parts.mask & selector.area_mask))
    frame = np.reshape(grid.pixel_size.box_um(selector.area.box).corners, (2, 2))
    corners_um = (corners.reshape(-1, 2, 2) * grid.cell_um + grid.origin_um).clip(*frame)
    areas = (corners_um[:, 1] - corners_um[:, 0]).prod(axis=1)
    seen = areas > 0
    corners_um, areas = corners_um[seen].reshape(-1, 4), areas[seen]
    shares = filled[seen] / (corners[seen, 2:] - corners[seen, :2]).prod(axis=1)
    measured: list[dict[str, float]] = [{"Filled share": share} for share in shares.tolist()]

    def held(xy_um: Points) -> tuple[Rows, Rows]:
        inside = BoxFinder(xy_um).inside(corners_um.T)
        return inside.rows, inside.each(np.arange(len(areas)))

    if with_nuclei and len(areas):
        _add_nuclei(selector, measured, areas, held)
    boxes_px = grid.pixel_size.boxes_px(corners_um)
    return list(zip(numbers[seen].tolist(), boxes_px, measured, strict=True))


def _add_nuclei(
    selector: Selector,
    measured: list[dict[str, float]],
    areas_um2: Floats,
    held: Callable[[Points], tuple[Rows, Rows]],
) -> None:
    """Adds the figures of each hit's nuclei. `held` gives the points in hits, and those hits."""
    sums = []
    for graph, own in selector.bands(linked=False):
        rows, hits = held(graph.nuclei.xy_um)
        sums.append(totals(graph.nuclei, rows[own[rows]], hits[own[rows]], len(measured)))
    names = graph.nuclei.names
    for shown, more in zip(measured, figures(np.sum(sums, 0), names, areas_um2), strict=True):
        shown |= more
