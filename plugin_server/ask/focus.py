"""The knowledge step of retrieval: from a question to the nuclei and tissues that it is about."""

from dataclasses import replace

import numpy as np

from pathrag.nuclei import CLASSES
from pathrag.parts import Place, Site
from pathrag.retrieval import Focus
from pathrag.scene import Scene
from pknet.knowledge import Link, Population, Relation, Target, describe, read_topic
from pknet.knowledge.reading import Zone
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.study.matching import match

_SITES = {Zone.BULK: Site.BULK, Zone.MARGIN: Site.MARGIN, Zone.CORE: Site.CENTRE}
_LEAST_FIT = 0.4
"""Many slight chances would add up to a patch "rich" in a class that it does not hold."""


def focus_of(question: str, scene: Scene) -> Focus | None:
    """None if the question names nothing that is measured on this scene's nuclei or its map."""
    gauge = scene.gauge
    reading = read_topic(question, tissue=gauge.classes if gauge else ())
    weights, tissues, labels = [], [], []
    for target in dict.fromkeys(reading.targets if reading else ()):
        population = target.population
        if gauge and (place := _on_the_map(population, gauge.knows_tumour)):
            tissues.append(gauge.samples_px((place,)))
            labels.append(
                describe(Target(Population(tissue=population.tissue, zone=population.zone)))
            )
            continue
        of_nuclei = _of_nuclei(target)
        if not len(scene.nuclei) or of_nuclei == Target(Population()):
            continue
        if of_nuclei == Target(Population(population.types)):
            columns = [CLASSES.index(kind) for kind in population.types]
            weights.append(scene.nuclei.probabilities[:, columns].sum(axis=1))
        elif scene.own_labels is None and scene.calibrated:  # looks are judged in microns
            frame = PixelSize(*scene.um_per_px).box_um(BoxPx.from_corners(*scene.box))
            weights.append(match(NeighbourGraph(scene.nuclei), of_nuclei, frame).fit)
        else:
            continue
        labels.append(describe(of_nuclei))
    if not labels:
        return None
    weights = [np.where(fit >= _LEAST_FIT, fit, 0) for fit in weights]
    return Focus(weights, " and ".join(dict.fromkeys(labels)), tissues_px=tissues)


def _on_the_map(population: Population, knows_tumour: bool) -> Place | None:
    """The place for what nuclei cannot show: fat, necrosis, a taught class, tumour, its margin."""
    if population.zone in _SITES:
        return Place(_SITES[population.zone])
    if population.tissue and (not population.types or (knows_tumour and population.is_compartment)):
        return Place(Site.CLASSES, tuple(sorted(population.tissue)))
    return None


def _of_nuclei(target: Target) -> Target:
    """As much of `target` as the nuclei alone show."""

    def bare(population: Population) -> Population:
        return replace(population, tissue=frozenset(), zone=None)

    relations = tuple(
        Relation(relation.link, bare(relation.other))
        for relation in target.relations
        if relation.other.types and relation.link not in (Link.OUTSIDE, Link.SHARE)
    )
    return Target(bare(target.population), relations, target.position, target.extent)
