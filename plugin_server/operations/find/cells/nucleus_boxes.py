"""Boxes around the groups of nuclei that a query names."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from plugin_server.core.threads import meanwhile, spread
from plugin_server.evaluate.groups import LEAST_SCORE, Grouping
from plugin_server.evaluate.selector import Selector
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.operations.find.figures import MATCHING, figures, totals
from plugin_server.operations.find.hits import Hit, named_hit
from plugin_server.operations.find.regions import BoxFinder, Runs, groups, tight_regions
from plugin_server.query import nodes as q

_WHOLE_UM = 350
"""A group up to this tall lies wholly in view of both bands that it touches."""


def nucleus_boxes(selector: Selector, node: q.Nuclei) -> Iterator[Hit]:
    """The boxes in the selector's area. Nuclei outside it serve as context."""
    for graph, own in selector.bands():
        if len(graph.nuclei):
            yield from _of_band(selector, node, graph, own)


def _of_band(selector: Selector, node: q.Nuclei, graph: NeighbourGraph, own: Mask) -> list[Hit]:
    nuclei, size, grouping = graph.nuclei, selector.source.size, Grouping(node)
    finder = meanwhile(partial(BoxFinder, nuclei.xy_um))
    limits = np.tile(np.reshape(size.box_um(selector.area.box).corners, (2, 2)), 2)
    within, fit = selector.in_area(nuclei.xy_um), grouping.fit(selector, graph)
    members = (fit >= 0.5) & within
    chosen, foreign = (
        members if grouping.among_others else selector.chosen_in(graph, node),
        ~members,
    )
    if grouping.among_others:
        foreign &= selector.chosen_in(graph, replace(node, where=(), inside=None)) | ~within
    hit = named_hit(node, selector.vocabulary)

    def boxed(sets: Runs) -> list[Hit]:
        found, check = [], selector.source.check
        for cut in tight_regions(
            finder.result(), sets, foreign, grouping.fewest, check, grouping.each
        ):
            judged = cut.members if grouping.among_others else cut.inside
            score = grouping.score(judged.sum(fit[judged.rows]) / judged.sizes, cut.members.sizes)
            good = score >= LEAST_SCORE
            corners, inside = cut.corners_um.T[good].clip(*limits), cut.inside.chosen(good)
            sums = totals(nuclei, inside.rows, inside.each(np.arange(len(inside))), len(inside))
            measured = figures(sums, nuclei.names, (corners[:, 2:] - corners[:, :2]).prod(1))
            matching = cut.members.sum(chosen[cut.members.rows])[good].tolist()
            rows = zip(
                size.boxes_px(corners), score[good].tolist(), matching, measured, strict=True
            )
            found += [
                hit(box, value, {MATCHING: count, **shown}) for box, value, count, shown in rows
            ]
        return found

    sets = _own_groups(groups(graph, members), nuclei.xy_um[:, 1], own)
    return [each for found in spread(boxed, sets.pieces()) for each in found]


def _own_groups(sets: Runs, y_um: np.ndarray, own: Mask) -> Runs:
    """A short group goes whole to the band of its top; a tall one is cut at the band's edges."""
    if own.all() or not own.any() or not len(sets):
        return sets if own.any() else sets.chosen(np.zeros(len(sets), bool))
    _, top, _, bottom = sets.bounds(y_um, y_um)
    y = np.where(sets.each(bottom - top <= _WHOLE_UM), sets.each(top), y_um[sets.rows])
    ours: Mask = (y >= y_um[own].min()) & (y <= y_um[own].max())
    sizes = sets.sum(ours).astype(np.intp)
    return Runs(sets.rows[ours], sizes[sizes > 0])
