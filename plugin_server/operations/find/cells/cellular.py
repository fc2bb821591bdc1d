"""Boxes for a tissue that is made of one cell type, drawn from the map and the nuclei together.

A box that is half stroma by area can hold mostly tumour cells, because those lie closer together.
So these boxes are cut by the nuclei in them, and the map speaks where there are no nuclei.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from plugin_server.core.classes import UNKNOWN
from plugin_server.core.geometry import Points
from plugin_server.core.threads import spread
from plugin_server.evaluate.groups import LEAST_SCORE, Grouping
from plugin_server.evaluate.selector import Selector
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.operations.find.boxes import LEAST_FILL
from plugin_server.operations.find.figures import figures, totals
from plugin_server.operations.find.hits import Hit, named_hit
from plugin_server.operations.find.regions import MARGIN_UM, BoxFinder, Runs, tight_regions
from plugin_server.query import nodes as q
from plugin_server.query.definitions import CELL_ROLES
from plugin_server.study.tissue_map import TissueMap

MAP_WEIGHT = 0.1
"""What the map adds to a nucleus's fit, or takes from it, where it is certain."""
LONE_WEIGHT = 0.8
"""The map counts for this much more at a nucleus that has no neighbours to speak for the tissue."""
_BLOCK = 4
"""Each block of this many cells a side that has no nucleus counts as one, of the map's class."""
_FEWEST = 4


def cellular_boxes(selector: Selector, zone: q.Zone, cells: q.Nuclei) -> Iterator[Hit]:
    """Boxes for a zone of the tissue that `cells` make up."""
    for graph, band in selector.graphs():
        yield from _of_band(selector, zone, cells, graph, band)


def _of_band(
    selector: Selector,
    zone: q.Zone,
    kind: q.Nuclei,
    graph: NeighbourGraph,
    band: tuple[float, float],
) -> list[Hit]:
    grid, nuclei, mask = selector.map, graph.nuclei, selector.zone(zone).mask
    empty_um = _blocks_without_nuclei(grid, nuclei.xy_um, band)
    xy_um = np.concatenate([nuclei.xy_um, empty_um])
    cells = grid.cells_of(xy_um)
    fit = np.where(mask[cells], 0.5 + grid.scores[cells] / 510, 0)
    if len(nuclei) and isinstance(zone, q.Tissue):
        typed = nuclei.classes < len(nuclei.class_names)  # For the others the map speaks.
        np.copyto(fit[: len(nuclei)], _fit_of_nuclei(selector, graph, kind, mask), where=typed)
    members = (
        (fit >= 0.5) & selector.in_area(xy_um) & (xy_um[:, 1] >= band[0]) & (xy_um[:, 1] < band[1])
    )
    finder, frame = BoxFinder(xy_um), grid.pixel_size.box_um(selector.area.box)
    limits, hit = (
        np.tile(np.reshape(frame.corners, (2, 2)), 2),
        named_hit(zone, selector.vocabulary),
    )

    reach_um = np.full(xy_um.shape, MARGIN_UM)
    reach_um[len(nuclei) :] = np.multiply(grid.cell_um, _BLOCK / 2)
    low, high = (xy_um - reach_um).T, (xy_um + reach_um).T

    def boxed(sets: Runs) -> list[Hit]:
        hits = []
        for regions in tight_regions(
            finder, sets, ~members, _FEWEST, selector.source.check, least_fill=LEAST_FILL
        ):
            sizes = regions.members.sizes
            score = regions.inside.sum(fit[regions.inside.rows]) / regions.inside.sizes
            score *= sizes / (sizes + 3)
            good = score >= LEAST_SCORE
            if not good.any():
                continue
            kept = regions.members.chosen(good)
            corners = np.vstack([kept.bounds(*low)[:2], kept.bounds(*high)[2:]]).T.clip(*limits)
            inside = finder.inside(corners.T)
            real, boxes = inside.rows < len(nuclei), inside.each(np.arange(len(inside)))
            sums = totals(nuclei, inside.rows[real], boxes[real], len(inside))
            measured = figures(sums, nuclei.names, (corners[:, 2:] - corners[:, :2]).prod(1))
            found = zip(
                grid.pixel_size.boxes_px(corners), score[good].tolist(), measured, strict=True
            )
            hits += [hit(box, value, shown) for box, value, shown in found]
        return hits

    return [hit for hits in spread(boxed, _groups(grid, cells, members).pieces()) for hit in hits]


def _fit_of_nuclei(
    selector: Selector, graph: NeighbourGraph, kind: q.Nuclei, mask: Mask
) -> np.ndarray:
    """Nuclei overrule the map where they are crowded, but never in a class such as muscle."""
    grid = selector.map
    cells = grid.cells_of(graph.nuclei.xy_um)
    missing = (graph.neighbours == len(graph.nuclei)).mean(axis=0, dtype=np.float32)
    weight = MAP_WEIGHT * (grid.scores[cells] / np.float32(255)) ** 2 + LONE_WEIGHT * missing**2
    fit = Grouping(kind).fit(selector, graph) + np.where(mask[cells], weight, -weight)
    others = [card.name for card in selector.vocabulary.tissue if card.role not in CELL_ROLES]
    return np.asarray(fit.clip(0, 1) * ~grid.mask(*others, UNKNOWN)[cells])


def _blocks_without_nuclei(grid: TissueMap, xy_um: Points, band: tuple[float, float]) -> Points:
    """The centres of the blocks of tissue in which no nucleus lies."""
    middle = _BLOCK // 2
    free = grid.labels[middle::_BLOCK, middle::_BLOCK] > 0
    rows, columns = (
        np.minimum(at // _BLOCK, n - 1)
        for at, n in zip(grid.cells_of(xy_um), free.shape, strict=True)
    )
    free[rows, columns] = False
    centres = (np.argwhere(free)[:, ::-1] * _BLOCK + middle + 0.01) * grid.cell_um + grid.origin_um
    return np.asarray(centres[(centres[:, 1] >= band[0]) & (centres[:, 1] < band[1])], np.float32)


def _groups(grid: TissueMap, cells: tuple[np.ndarray, np.ndarray], members: Mask) -> Runs:
    """The members, parted into those whose blocks touch."""
    rows = np.flatnonzero(members)
    blocks = cells[0][rows] // _BLOCK, cells[1][rows] // _BLOCK
    taken = np.zeros([side // _BLOCK + 1 for side in grid.labels.shape], bool)
    taken[blocks] = True
    numbers = scipy.ndimage.label(taken, np.ones((3, 3)))[0][blocks]
    return Runs(rows[np.argsort(numbers, kind="stable")], np.bincount(numbers, minlength=1)[1:])
