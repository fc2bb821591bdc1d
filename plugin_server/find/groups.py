"""Boxes around the groups of nuclei that fit a target."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pknet.knowledge import Degree, Target, short_name
from plugin_server.core.area import Area
from plugin_server.core.geometry import PixelSize, Points
from plugin_server.core.threads import meanwhile, spread
from plugin_server.find.figures import figures, measurements, totals
from plugin_server.find.hits import Hit, class_of
from plugin_server.find.left_out import Tally
from plugin_server.find.regions import BoxFinder, Runs, groups, tight_regions
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.study.matching import Match, match

__all__ = ["THRESHOLD", "ground", "measurements", "of_extent"]

THRESHOLD = 0.3
EVERYWHERE = (-np.inf, np.inf)
_SMALL_GROUP = 30
_LARGE_GROUP = 80
_WHOLE_UM = 350
"""A group up to this tall lies wholly in view of both bands that it touches."""


def ground(
    graph: NeighbourGraph,
    targets: Sequence[Target],
    area: Area,
    pixel_size: PixelSize,
    band_um: tuple[float, float] = EVERYWHERE,
    check: Callable[[], None] = lambda: None,
    matcher: Callable[[NeighbourGraph, Target], Match] | None = None,
    tally: Tally | None = None,
) -> list[Hit]:
    """Box the places in `area` that fit any target. Nuclei outside it serve as context.

    `band_um` is the range of y that this call answers for, when others cover the rest. `matcher`
    scores the nuclei, if more than the graph decides. `tally` counts what each target keeps.
    """
    nuclei = graph.nuclei
    if not len(nuclei):
        return []
    frame = pixel_size.box_um(area.box)
    within = area.holds(pixel_size.points_px(nuclei.xy_um))
    unclaimed, hits = within.copy(), []
    limits = np.tile(np.reshape(frame.corners, (2, 2)), 2)
    finder = meanwhile(partial(BoxFinder, nuclei.xy_um))

    def boxed(target: Target, scores: Match, foreign: Mask, sets: Runs) -> list[Hit]:
        name, kind, found = short_name(target), class_of(target), []
        cutting = tight_regions(finder.result(), sets, foreign, scores.fewest, check, scores.each)
        for regions in cutting:
            judged = regions.members if scores.sparse else regions.inside
            score = scores.score(
                judged.sum(scores.fit[judged.rows]) / judged.sizes, regions.members.sizes
            )
            good = score >= THRESHOLD
            unclaimed[regions.members.chosen(good).rows] = False
            corners, inside = regions.corners_um.T[good].clip(*limits), regions.inside.chosen(good)
            sums = totals(nuclei, inside.rows, inside.each(np.arange(len(inside))), len(inside))
            measured = figures(sums, nuclei.class_names, (corners[:, 2:] - corners[:, :2]).prod(1))
            boxes = pixel_size.boxes_px(corners)
            for box, value, shown in zip(boxes, score[good].tolist(), measured, strict=True):
                found.append(Hit(box, value, name, kind, shown))
        return found

    for target in targets:
        scores = matcher(graph, target) if matcher else match(graph, target, frame)
        members = (scores.fit >= 0.5) & unclaimed
        foreign = ~members & ((scores.own >= 0.5) | ~within) if scores.sparse else ~members
        sets = groups(graph, members)
        sets = _of_band(sets.chosen(of_extent(sets.sizes, target.extent)), nuclei.xy_um, band_um)
        for found in spread(partial(boxed, target, scores, foreign), sets.pieces()):
            hits += found
        if tally:
            y = nuclei.xy_um[:, 1]
            ours = within & (y >= band_um[0]) & (y < band_um[1]) & scores.candidates
            tally.add(target, int((ours & ~unclaimed).sum()), int(ours.sum()))
    return hits


def of_extent(nuclei: np.ndarray, extent: Degree | None) -> Mask:
    """Which groups, of so many nuclei each, are small or large as `extent` asks."""
    if extent is None:
        return np.ones(len(nuclei), bool)
    return np.asarray(nuclei >= _LARGE_GROUP if extent > 0 else nuclei <= _SMALL_GROUP)


def _of_band(sets: Runs, xy_um: Points, band_um: tuple[float, float]) -> Runs:
    """A short group goes whole to the band of its top; a tall one is cut at the band's edges."""
    if band_um == EVERYWHERE or not len(sets):
        return sets
    _, top, _, bottom = sets.bounds(xy_um[:, 0], xy_um[:, 1])
    y = np.where(sets.each(bottom - top <= _WHOLE_UM), sets.each(top), xy_um[sets.rows, 1])
    ours: Mask = (y >= band_um[0]) & (y < band_um[1])
    sizes = sets.sum(ours).astype(np.intp)
    return Runs(sets.rows[ours], sizes[sizes > 0])
