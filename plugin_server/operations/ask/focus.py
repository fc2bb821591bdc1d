"""Where the patches of an answer go: to the nuclei and tissues that its question is about."""

import math
from collections.abc import Sequence

import numpy as np

from pathrag.retrieval import Focus
from pathrag.scene import Scene
from plugin_server.core.geometry import Points
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.query import nodes as q
from plugin_server.query.printer import describe

_MOST_SAMPLES = 200_000
_NOTABLE_SHARE = 0.02


def focus_on(targets: Sequence[q.Target], evaluator: Evaluator, scene: Scene) -> Focus | None:
    """None if no target can be placed. Without a map, only plain nuclei can."""
    weights, places, labels, mapped = [], [], [], bool(scene.tissue())
    for target in targets:
        own = target.of if isinstance(target, q.Hotspot) else target
        if isinstance(own, q.Tissue) and not (mapped and _by_map(own, evaluator)):
            own = q.Nuclei(own.role) if own.role else own
        if isinstance(own, q.Nuclei) and (mapped or own == q.Nuclei(own.role, own.name)):
            weights.append(
                evaluator.chosen_in(NeighbourGraph(scene.nuclei), own).astype(np.float32)
            )
        elif mapped and not isinstance(own, q.Nuclei):
            places.append(_samples_um(evaluator, own))
        else:
            continue
        labels.append(describe(own))
    places_px = [evaluator.source.size.points_px(each) for each in places]
    return Focus(weights, " and ".join(labels), tissues_px=places_px) if labels else None


def focus_on_each_class(areas_mm2: dict[str, float], evaluator: Evaluator) -> Focus | None:
    """A patch for each class of tissue, the largest first."""
    least = _NOTABLE_SHARE * sum(areas_mm2.values())
    names = [it for it in sorted(areas_mm2, key=lambda it: -areas_mm2[it]) if areas_mm2[it] > least]
    places = [_samples_um(evaluator, q.Tissue(name=name, exactly=True)) for name in names]
    places_px = [evaluator.source.size.points_px(each) for each in places]
    return Focus([], "each class in turn", tissues_px=places_px, in_turn=True) if names else None


def _by_map(tissue: q.Tissue, evaluator: Evaluator) -> bool:
    """Nuclei show where epithelium or stroma is richest, and the map shows any other tissue."""
    known, cells = evaluator.vocabulary, q.Nuclei(tissue.role)
    by_nuclei = tissue.role and known.has(cells) and not known.is_told_by_tissue(cells)
    return known.taught or not by_nuclei


def _samples_um(evaluator: Evaluator, zone: q.Zone) -> Points:
    """The centres of the zone's cells within the area, thinned out if they are many."""
    mask = evaluator.plot.mask(evaluator.tissue_in(zone))
    step = math.isqrt(np.count_nonzero(mask) // _MOST_SAMPLES) + 1
    centres = np.argwhere(mask[::step, ::step])[:, ::-1] * step + 0.5
    return np.asarray(centres * evaluator.map.cell_um + evaluator.map.origin_um)
