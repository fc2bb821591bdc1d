"""The three searches that end on the map's grid: for tissue, for outlines of nuclei, for fields."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from pathrag.nuclei.table import Floats
from pathrag.tissue import FIRST_CLASS_LABEL
from pknet.knowledge import Link, Population, Target, short_name
from plugin_server.core.area import polygons_of
from plugin_server.core.geometry import Points
from plugin_server.find.cellular import cellular_boxes
from plugin_server.find.figures import AREA
from plugin_server.find.groups import THRESHOLD, of_extent
from plugin_server.find.hits import Hit, class_of
from plugin_server.find.left_out import Tally
from plugin_server.find.space import SearchSpace, disc_sums
from plugin_server.find.structures import Structures
from plugin_server.index.cell_graph import Mask
from plugin_server.study.hotspots import hottest_fields
from plugin_server.study.matching import Match
from plugin_server.study.tissue_map import TissueMap

SMALLEST_UM2 = 1000.0
"""A structure of the tissue map that is smaller is left out, unless small ones are asked for."""
SMALL_UM2, LARGE_UM2 = 10_000.0, 50_000.0
_HALF_SURE_AT_UM2 = 1000.0
"""The area at which a structure's score is half of the model's confidence in it."""
_JOINING_UM = 20.0
"""Nuclei whose discs of this radius touch are outlined together."""
_NUCLEUS_UM = 9.0


def tissue_hits(
    space: SearchSpace, targets: Sequence[Target], outlines: bool, tally: Tally, own_names: bool
) -> list[Hit]:
    """The structures of the tissue map that fit any target. Each names a compartment.

    With `own_names`, hits take the model's class names even where they stand for a cell type.
    """
    hits: list[Hit] = []
    claimed = np.zeros(space.cells.labels.shape, bool)
    for target in targets:
        tissue_map, population = space.cells, target.population
        assert isinstance(tissue_map, TissueMap)
        mask = space.mask_of(target) & ~claimed
        by_size = target.extent or target.states_size
        if population.types and not (outlines or by_size or own_names):
            hits += cellular_boxes(space, target, mask, class_of(target))
            claimed |= mask
            continue
        parts = Structures.of(space, mask)
        counted = Population(population.types)
        nuclei = parts.sum_at(space.points_of(counted, Link.WITHOUT)) if target.cells else None
        kept, areas = parts.of_size(target, nuclei), parts.areas_um2
        if target.extent:
            kept &= areas >= LARGE_UM2 if target.extent > 0 else areas <= SMALL_UM2
        elif not by_size:
            kept &= areas >= SMALLEST_UM2
        numbers = parts.numbers[mask]
        in_area = np.bincount(numbers[space.area_mask[mask]], minlength=len(kept))
        mm2 = in_area * tissue_map.cell_mm2
        tally.add(target, mm2[kept].sum(), mm2.sum(), in_mm2=True)
        if len(targets) > 1:
            claimed |= kept[parts.numbers]
        sureness = np.bincount(numbers, tissue_map.scores[mask], len(kept)) / 255
        scores = (
            sureness / np.maximum(parts.cells, 1) * areas / (areas + _HALF_SURE_AT_UM2)
        ).tolist()
        classes = [class_of(target, own_names)] * len(kept)
        if own_names and len(population.tissue) > 1 and not population.zone:
            classes = _main_classes(tissue_map, numbers, tissue_map.labels[mask], len(kept))
        name = short_name(target)
        for number, outline, measured in parts.shapes(kept, outlines, bool(population.types)):
            hits.append(Hit(outline, scores[number], name, classes[number], measured))
    return hits


def nucleus_hits(
    space: SearchSpace, targets: Sequence[Target], outlines: bool, tally: Tally
) -> list[Hit]:
    """The groups of nuclei that fit any target, each as one structure."""
    hits: list[Hit] = []
    claimed = np.zeros(space.cells.labels.shape, bool)
    for target in targets:
        xy_um, fit, others_um, scores, total = _members(space, target)
        if scores is None or not len(xy_um):
            tally.add(target, 0, total)
            continue
        parts = Structures.of(space, _mask_around(space, xy_um, others_um, scores) & ~claimed)
        counts = parts.sum_at(xy_um)
        values = scores.score(parts.sum_at(xy_um, fit) / np.maximum(counts, 1), counts)
        kept = parts.of_size(target, counts) & of_extent(counts, target.extent)
        if not (target.cells and target.cells.most is not None):
            kept &= (counts >= scores.fewest) & (values >= THRESHOLD)
        tally.add(target, int(kept[parts.at(xy_um[space.in_area(xy_um)])].sum()), total)
        if len(targets) > 1:
            claimed |= kept[parts.numbers]
        name, kind = short_name(target), class_of(target)
        for number, outline, measured in parts.shapes(kept, outlines, with_nuclei=True):
            hits.append(Hit(outline, float(values[number]), name, kind, measured))
    return hits


def field_hits(space: SearchSpace, target: Target, count: int) -> list[Hit]:
    """Up to `count` round fields of the target's area that hold the most of its nuclei."""
    assert target.hottest_mm2
    xy_um = _members(space, replace(target, extent=None))[0]
    fields = hottest_fields(xy_um[space.in_area(xy_um)], target.hottest_mm2, count)
    size, hits = space.cells.pixel_size, []
    for field in fields:
        outline = polygons_of(field.outline_px(size).intersection(space.area.outline_px))
        measured = {
            "Matching nuclei": field.count,
            "Matching nuclei per mm^2": round(field.per_mm2),
            AREA: round(outline.area * size.x_um * size.y_um),
        }
        score = field.count / max(fields[0].count, 1)
        if not outline.is_empty:
            hits.append(Hit(outline, score, short_name(target), class_of(target), measured, True))
    return hits


def _members(
    space: SearchSpace, target: Target
) -> tuple[Points, Floats, Points, Match | None, int]:
    """The nuclei that fit and how well, those that do not, any match, and the area's candidates."""
    none: Floats = np.empty((0, 2), np.float32)
    places, fits, others = [none], [none[:, 0]], [none]
    scores, total = None, 0
    for graph, (top, bottom) in space.graphs():
        if not len(graph.nuclei):
            continue
        scores, xy_um = space.match(graph, target), graph.nuclei.xy_um
        ours, member = (xy_um[:, 1] >= top) & (xy_um[:, 1] < bottom), scores.fit >= 0.5
        places.append(xy_um[ours & member])
        fits.append(scores.fit[ours & member])
        others.append(xy_um[ours & ~member])
        total += int(space.in_area(xy_um[ours & scores.candidates]).sum())
    return np.concatenate(places), np.concatenate(fits), np.concatenate(others), scores, total


def _mask_around(space: SearchSpace, xy_um: Points, others_um: Points, scores: Match) -> Mask:
    """The cells of some nuclei, with the gaps between them where other nuclei do not prevail."""
    grid = space.cells
    own, others = np.zeros((2, *grid.labels.shape), np.int16)
    np.add.at(own, grid.cells_of(xy_um), 1)
    near = disc_sums(own, _JOINING_UM, grid.cell_um)
    beyond = (near == 0).astype(np.int16)
    if scores.sparse:
        between = disc_sums(beyond, _JOINING_UM, grid.cell_um) == 0
        return np.asarray(between | (disc_sums(own, _NUCLEUS_UM, grid.cell_um) > 0))
    mask = disc_sums(beyond, _JOINING_UM - _NUCLEUS_UM, grid.cell_um) == 0
    np.add.at(others, grid.cells_of(others_um), 1)
    mask &= near >= disc_sums(others, _JOINING_UM, grid.cell_um)
    return _without_small_holes(mask | (own > 0), grid.cell_mm2)


def _without_small_holes(mask: Mask, cell_mm2: float) -> Mask:
    holes, _ = ndimage.label(~mask)
    return np.asarray(mask | (np.bincount(holes.ravel()) * cell_mm2 * 1e6 < SMALLEST_UM2)[holes])


def _main_classes(
    tissue_map: TissueMap, numbers: np.ndarray, labels: np.ndarray, count: int
) -> list[str]:
    """The commonest class of each of `count` structures, from their cells' numbers and labels."""
    kinds = len(tissue_map.classes)
    pairs = numbers.astype(np.intp) * kinds + labels - FIRST_CLASS_LABEL
    votes = np.bincount(pairs, minlength=count * kinds).reshape(count, kinds)
    return [tissue_map.classes[at] for at in votes.argmax(axis=1)]
