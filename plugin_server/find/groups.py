"""Regions of nuclei that fit a target, scored over the cell graph."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from pathrag.nuclei import CLASSES, Nuclei
from pknet.knowledge import short_name
from pknet.knowledge.reading import Degree, Target
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxUm, PixelSize, Points
from plugin_server.core.threads import meanwhile, spread
from plugin_server.find.hits import Hit, class_of
from plugin_server.find.regions import BoxFinder, Runs, groups, tight_regions
from plugin_server.index.cell_graph import CellGraph, Mask
from plugin_server.study.matching import Match, match

THRESHOLD = 0.3
EVERYWHERE = (-np.inf, np.inf)
_FEWEST = 4
_SMALL_GROUP = 30
_LARGE_GROUP = 80
_HALF_SURE_AT = 3
"""Members at which a region's score is half of what its fit alone would give."""
_WHOLE_UM = 350
"""A group up to this tall lies wholly in view of both bands that it touches."""


def ground(
    graph: CellGraph,
    targets: Sequence[Target],
    area: Area,
    pixel_size: PixelSize,
    band_um: tuple[float, float] = EVERYWHERE,
    check: Callable[[], None] = lambda: None,
) -> list[Hit]:
    """Box the places in `area` that fit any target. Nuclei outside it serve as context.

    `band_um` is the range of y that this call answers for, when others cover the rest.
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
        fewest = 1 if scores.alone else 2 if scores.sparse else _FEWEST
        doubt = 0.5 if scores.alone else _HALF_SURE_AT
        name, kind, found = short_name(target), class_of(target), []
        for regions in tight_regions(finder.result(), sets, foreign, fewest, check):
            judged = regions.members if scores.sparse else regions.inside
            fit = judged.sum(scores.fit[judged.rows]) / judged.sizes
            score = fit * regions.members.sizes / (regions.members.sizes + doubt)
            good = score >= THRESHOLD
            unclaimed[regions.members.chosen(good).rows] = False
            corners = regions.corners_um.T[good].clip(*limits)
            measured = _measurements(nuclei, regions.inside.chosen(good), corners)
            boxes = pixel_size.boxes_px(corners)
            for box, value, figures in zip(boxes, score[good].tolist(), measured, strict=True):
                found.append(Hit(box, value, name, kind, figures))
        return found

    for target in targets:
        scores = match(graph, target, frame)
        members = (scores.fit >= 0.5) & unclaimed
        foreign = ~members & ((scores.own >= 0.5) | ~within) if scores.sparse else ~members
        sets = _of_band(_of_extent(groups(graph, members), target.extent), nuclei.xy_um, band_um)
        for found in spread(partial(boxed, target, scores, foreign), sets.pieces()):
            hits += found
    return hits


def _of_extent(sets: Runs, extent: Degree | None) -> Runs:
    if extent is None:
        return sets
    return sets.chosen(sets.sizes >= _LARGE_GROUP if extent > 0 else sets.sizes <= _SMALL_GROUP)


def _of_band(sets: Runs, xy_um: Points, band_um: tuple[float, float]) -> Runs:
    """A short group goes whole to the band of its top; a tall one is cut at the band's edges."""
    if band_um == EVERYWHERE or not len(sets):
        return sets
    _, top, _, bottom = sets.bounds(xy_um[:, 0], xy_um[:, 1])
    y = np.where(sets.each(bottom - top <= _WHOLE_UM), sets.each(top), xy_um[sets.rows, 1])
    ours: Mask = (y >= band_um[0]) & (y < band_um[1])
    sizes = sets.sum(ours).astype(np.intp)
    return Runs(sets.rows[ours], sizes[sizes > 0])


def measurements(nuclei: Nuclei, box: BoxUm) -> dict[str, float]:
    """What stands behind a box: the figures of the `nuclei` in it."""
    if not len(nuclei):
        return dict.fromkeys(["Nuclei", *(f"{c} nuclei" for c in CLASSES), "Nuclei per mm^2"], 0)
    everything = Runs(np.arange(len(nuclei)), np.array([len(nuclei)]))
    return next(_measurements(nuclei, everything, np.array([box.corners])))


def _measurements(nuclei: Nuclei, sets: Runs, corners_um: Points) -> Iterator[dict[str, float]]:
    if not len(sets):
        return
    classes = nuclei.probabilities[sets.rows].argmax(axis=1)
    columns = {
        "Nuclei": sets.sizes,
        **{f"{name} nuclei": sets.sum(classes == label) for label, name in enumerate(CLASSES)},
        "Nuclei per mm^2": np.rint(
            1e6 * sets.sizes / (corners_um[:, 2:] - corners_um[:, :2]).prod(axis=1)
        ),
        "Mean nucleus area µm^2": sets.sum(nuclei.area_um2[sets.rows]) / sets.sizes,
        "Mean elongation": sets.sum(nuclei.elongation[sets.rows]) / sets.sizes,
        "Mean haematoxylin OD": sets.sum(nuclei.darkness[sets.rows]) / sets.sizes,
    }
    for values in np.column_stack(list(columns.values())).tolist():
        yield dict(zip(columns, values, strict=True))
