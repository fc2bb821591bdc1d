"""The `cells` grounder: explicit features, scored over the cell graph."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import CLASSES, Nuclei
from pknet.knowledge import short_name
from pknet.knowledge.reading import Arrangement, Degree, Target
from plugin_server.geometry import BoxUm, PixelSize
from plugin_server.search.graph import CellGraph
from plugin_server.search.hits import Hit, class_of
from plugin_server.search.matching import Match, match
from plugin_server.search.regions import Region, Rows, groups, tight_regions
from plugin_server.slides.area import Area

THRESHOLD = 0.3
_FEWEST = 4
_SMALL_GROUP = 30
_LARGE_GROUP = 80
_HALF_SURE_AT = 3
"""Members at which a region's score is half of what its fit alone would give."""


def ground(
    nuclei: Nuclei,
    targets: Sequence[Target],
    area: Area,
    pixel_size: PixelSize,
    check: Callable[[], None] = lambda: None,
) -> list[Hit]:
    """Box the places in `area` that fit any target. Nuclei outside it serve as context."""
    if not len(nuclei):
        return []
    graph, frame = CellGraph(nuclei), pixel_size.box_um(area.box)
    within = area.holds(pixel_size.points_px(nuclei.xy_um))
    unclaimed = within.copy()
    hits = []
    for target in targets:
        scores = match(graph, target, frame)
        name = short_name(target)
        for region, score in _regions(graph, target, scores, unclaimed.copy(), within):
            check()
            unclaimed[region.members] = False
            box = region.box.intersection(frame) or region.box
            measured = measurements(nuclei[region.inside], box)
            hits.append(Hit(pixel_size.box_px(box), score, name, class_of(target), measured))
    return hits


def _regions(
    graph: CellGraph,
    target: Target,
    scores: Match,
    allowed: NDArray[np.bool_],
    within: NDArray[np.bool_],
) -> Iterator[tuple[Region, float]]:
    members = (scores.fit >= 0.5) & allowed
    foreign = ~within if scores.sparse else ~members
    alone = scores.sparse and target.population.arrangement is not Arrangement.LINEAR
    fewest = 1 if alone else _FEWEST
    for group in groups(graph, members):
        if len(group) < fewest or not _has_extent(group, target.extent):
            continue
        for region in tight_regions(graph, group, foreign, fewest):
            count = len(region.members)
            fit = scores.fit[region.members if scores.sparse else region.inside].mean()
            score = float(fit * count / (count + (0.5 if alone else _HALF_SURE_AT)))
            if score >= THRESHOLD:
                yield region, score


def _has_extent(group: Rows, extent: Degree | None) -> bool:
    if extent is None:
        return True
    return len(group) >= _LARGE_GROUP if extent > 0 else len(group) <= _SMALL_GROUP


def measurements(nuclei: Nuclei, box: BoxUm) -> dict[str, float]:
    """What stands behind a box: the figures of the `nuclei` in it."""
    measured: dict[str, float] = {"Nuclei": len(nuclei)}
    counts = nuclei.counts()
    measured |= {f"{name} nuclei": counts[name] for name in CLASSES}
    measured["Nuclei per mm^2"] = round(len(nuclei) / (box.width * box.height) * 1e6)
    if len(nuclei):
        measured["Mean nucleus area µm^2"] = float(nuclei.area_um2.mean())
        measured["Mean elongation"] = float(nuclei.elongation.mean())
        measured["Mean haematoxylin OD"] = float(nuclei.darkness.mean())
    return measured
