"""The knowledge step of retrieval: from a question to the nuclei that it is about."""

import numpy as np

from pathrag.nuclei import CLASSES
from pathrag.retrieval import Focus
from pathrag.scene import Scene
from pknet.knowledge import Population, Target, describe, read_topic
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.index.cell_graph import CellGraph
from plugin_server.study.matching import match


def focus_of(question: str, scene: Scene) -> Focus | None:
    """None if the question names nothing that is measured on this scene's nuclei."""
    reading = read_topic(question)
    if reading is None or not len(scene.nuclei):
        return None
    weights, labels = [], []
    for target in dict.fromkeys(reading.targets):
        types = target.population.types
        if types and target == Target(Population(types)):
            columns = [CLASSES.index(kind) for kind in types]
            weights.append(scene.nuclei.probabilities[:, columns].sum(axis=1))
        elif scene.own_labels is None and scene.calibrated:  # looks are judged in microns
            frame = PixelSize(*scene.um_per_px).box_um(BoxPx.from_corners(*scene.box))
            weights.append(match(CellGraph(scene.nuclei), target, frame).fit)
        else:
            continue
        labels.append(describe(target))
    if not weights:
        return None
    # Many slight chances would add up to a patch "rich" in a class that it does not hold.
    weights = [np.where(fit >= 0.4, fit, 0) for fit in weights]
    return Focus(weights, " and ".join(labels))
