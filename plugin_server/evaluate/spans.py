"""Distances and extents, each with the two points between which it was measured.

Positions are µm from QuPath's origin. A span is a row of two points.
"""

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from plugin_server.core.classes import UNKNOWN
from plugin_server.core.geometry import Points
from plugin_server.evaluate.distances import Mask, edge_points
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.lines import at_surface, coats
from plugin_server.evaluate.masks import Plot, TissueZone
from plugin_server.evaluate.parts import Parts
from plugin_server.query import nodes as q
from plugin_server.query.definitions import SMALLEST_UM2, TISSUE
from plugin_server.query.printer import describe

Spans = NDArray[np.float64]
"""(spans, 2, 2)."""
_DEEPEST_INK_UM, _THIN_INK_UM = 500.0, 64.0
_NEARER_INK = 0.8
"""Whatever may be ink overturns a distance to ink, if it lies within this share of that."""


def lengths_um(spans: Spans) -> NDArray[np.float64]:
    """Of each span."""
    return np.asarray(np.hypot(*(spans[:, 1] - spans[:, 0]).T))


def spans_to(evaluator: Evaluator, xy_um: Points, to: q.Zone | q.Nuclei) -> Spans:
    """From each point to the nearest place of `to`, as `Selector.distances` measures."""
    if isinstance(to, q.Nuclei):
        others = evaluator.census.xy_um[evaluator.chosen(to)]
        if not len(others):
            return np.empty((0, 2, 2))
        apart, nearest = scipy.spatial.KDTree(others).query(xy_um, [1, 2])
        chosen = np.where(apart[:, 0] == 0, nearest[:, 1], nearest[:, 0])
        spans: Spans = np.stack([xy_um, others[chosen % len(others)]], axis=1).astype(np.float64)
        return spans[np.flatnonzero(chosen < len(others))]
    if isinstance(to, q.Margin | q.Line):
        return _to_points(xy_um, evaluator.points_along(to))
    return _to_zone(evaluator, xy_um, evaluator.tissue_in(to))


def gap_span(
    evaluator: Evaluator, plot: Plot, gap: q.Gap, *, wider_of: bool = False, wider_to: bool = False
) -> Spans:
    """The one span of a gap, or none if either side is missing. Specks of a class do not count.

    The flags take in the Unknown that may belong to either side.
    """
    starts = _points_of(evaluator, plot, gap, wider_of)
    if isinstance(gap.to, q.Nuclei):
        spans = spans_to(evaluator, starts, gap.to)
        if wider_to:
            others = evaluator.census.xy_um[np.logical_or(*evaluator.may_be_chosen(gap.to))]
            more = _to_points(starts, others) if len(others) else spans
            if len(spans):
                is_nearer = (lengths_um(more) > 0) & (lengths_um(more) < lengths_um(spans))
                spans = np.where(is_nearer[:, None, None], more, spans)
    elif isinstance(gap.to, q.Margin | q.Line):
        spans = spans_to(evaluator, starts, gap.to)
        ends = evaluator.points_along(gap.to)
        spans = _with_touching(evaluator, plot, gap, spans, ends)
    else:
        mask = _solid(evaluator, gap.to, wider_to)
        spans = _to_zone(evaluator, starts, TissueZone.of_mask(lambda: evaluator.map, mask))
    if not len(spans):
        return spans
    choose = np.argmin if gap.end == "least" else np.argmax
    return spans[[choose(lengths_um(spans))]]


def why_no_gap(evaluator: Evaluator, plot: Plot, gap: q.Gap, spans: Spans) -> str:
    """Why the `spans` of a gap give no figure, or else ""."""
    to_ink = isinstance(gap.to, q.Ink)
    instead = "Draw a line along the margin, and ask for the distance to the line."
    if not len(spans):
        advice = f" Only a plain coat of ink is told from folds and pen marks. {instead}" * to_ink
        return f"Either {describe(gap.of)} or {describe(gap.to)} was not found.{advice}"
    um = lengths_um(spans)[0]
    least = (
        lengths_um(gap_span(evaluator, plot, gap, wider_to=True)).min(initial=um) if to_ink else um
    )
    if least >= _NEARER_INK * um - max(evaluator.map.cell_um):
        return ""
    return (
        f"The ink on the map is {um / 1000:.2g} mm away. But a mark or Unknown tissue that may be "
        f"ink too lies at the surface {least / 1000:.2g} mm away. {instead}"
    )


def widest_span(evaluator: Evaluator, plot: Plot, zone: q.Zone) -> Spans:
    """The greatest distance across any one part of a zone, or none if it is empty."""
    spans = Parts.of(evaluator.map, plot.mask(evaluator.tissue_in(zone))).widest_spans()
    return spans[[lengths_um(spans).argmax()]] + evaluator.map.origin_um


def _points_of(evaluator: Evaluator, plot: Plot, gap: q.Gap, with_unknown: bool) -> Points:
    """The nuclei in the plot, or points all along a zone's edge and all over its inside."""
    grid = evaluator.map
    if isinstance(gap.of, q.Nuclei):
        chosen, rows = evaluator.chosen(gap.of), evaluator.census.rows_in(plot.area)
        if with_unknown:
            chosen = chosen | np.logical_or(*evaluator.may_be_chosen(gap.of))
        return evaluator.census.xy_um[rows[chosen[rows]]].astype(np.float64)
    solid = _solid(evaluator, gap.of, with_unknown)
    mask = plot.mask(TissueZone.of_mask(lambda: grid, solid))
    edge = edge_points(np.pad(mask, 1), grid.cell_um) - grid.cell_um
    # The farthest point from a curved line, or a piece that a zone holds, may lie inside.
    step = 1 + int(np.sqrt(np.count_nonzero(mask) / 200_000))
    inside = (np.argwhere(mask[::step, ::step])[:, ::-1] * step + 0.5) * grid.cell_um
    return np.asarray(np.concatenate([edge, inside]) + grid.origin_um)


def _solid(evaluator: Evaluator, zone: q.Zone | q.Ink, with_unknown: bool) -> Mask:
    """The zone's cells, without the specks that any map has."""
    grid = evaluator.map
    if isinstance(zone, q.Ink):
        tissue = evaluator.zone(TISSUE).mask
        coloured = evaluator.source.read_faults().get("ink", np.zeros_like(tissue))
        marked = grid.mask(*grid.artefact_classes) | coloured
        mask = coats(grid, coloured, marked, tissue)
        if with_unknown:
            mask = mask | at_surface(grid, marked, tissue, _DEEPEST_INK_UM)
            mask = mask | at_surface(grid, marked | grid.mask(UNKNOWN), tissue, _THIN_INK_UM)
    else:
        mask = evaluator.tissue_in(zone).mask
        if with_unknown and (unknown := evaluator.may_widen(zone)):
            mask = mask | unknown.mask
    parts = Parts.of(grid, mask)
    return parts.keeping(parts.areas_um2 >= SMALLEST_UM2).mask


def _with_touching(
    evaluator: Evaluator, plot: Plot, gap: q.Gap, spans: Spans, ends: Points
) -> Spans:
    """A line that crosses a zone is at no distance from it."""
    if gap.end != "least" or isinstance(gap.of, q.Nuclei) or not len(spans):
        return spans
    grid = evaluator.map
    ends = ends[plot.area.holds(grid.pixel_size.points_px(ends))]
    touching = ends[_solid(evaluator, gap.of, False)[grid.cells_of(ends)]]
    return np.concatenate([np.stack([touching, touching], axis=1), spans])


def _to_zone(evaluator: Evaluator, xy_um: Points, zone: TissueZone) -> Spans:
    grid = evaluator.map
    spans = _to_points(xy_um, edge_points(zone.mask, grid.cell_um) + grid.origin_um)
    if len(spans):
        inside = zone.holds(xy_um)
        spans[inside, 1] = xy_um[inside]
    return spans


def _to_points(xy_um: Points, others: Points) -> Spans:
    if not (len(xy_um) and len(others)):
        return np.empty((0, 2, 2))
    nearest = scipy.spatial.KDTree(others, balanced_tree=False).query(xy_um)[1]
    return np.stack([xy_um, others[nearest]], axis=1).astype(np.float64)


def as_lines_px(evaluator: Evaluator, spans: Spans) -> shapely.Geometry:
    """In QuPath's pixels. A span without length is its point."""
    ends = evaluator.source.size.points_px(spans.reshape(-1, 2)).reshape(-1, 2, 2)
    if len(ends) == 1:
        return shapely.LineString(ends[0]) if lengths_um(spans)[0] else shapely.Point(ends[0, 0])
    return shapely.multilinestrings(shapely.linestrings(ends[lengths_um(spans) > 0]))
