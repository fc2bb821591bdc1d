"""A tissue map and nuclei drawn from shapes, so that every figure is known beforehand."""

from functools import cache

import numpy as np
import shapely

from pathrag.nuclei import Nuclei
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.source import EVERYWHERE, Source
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.models.cards import card_of
from plugin_server.query import Vocabulary
from plugin_server.study.tissue_map import TissueMap
from tests.pathrag.scenes import nuclei_at

CLASSES = (
    *("Epithelium", "Stroma", "Muscle", "Immune cells", "Necrosis", "Fat", "Blood", "Mucus"),
    *("Keratin", "Neural", "Bone", "Artefact"),
)
SIZE = PixelSize(0.5, 0.5)
SIDE_UM = 4096


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius, quad_segs=128)


TISSUE = shapely.box(96, 96, 4000, 4000)
BULK = disc(1900, 2000, 1000)
NECROSIS = disc(1700, 2000, 300)
INNER_STROMA = disc(2400, 2100, 200)
NESTS = BULK - NECROSIS - INNER_STROMA
FAT = shapely.box(3600, 96, 4000, 1600)
STROMA = TISSUE - NESTS - NECROSIS - FAT
SHAPES = {"Epithelium": NESTS, "Stroma": STROMA, "Necrosis": NECROSIS, "Fat": FAT}
LYMPHOCYTES_PER_MM2 = 2500
CLUSTER = disc(700, 3400, 150)
"""It holds `CLUSTER_COUNT` more lymphocytes."""
CLUSTER_COUNT = 500


def mm2(shape):
    return shape.area / 1e6


def area_of(shape_um):
    return Area.of(
        BoxPx(0, 0, 2 * SIDE_UM, 2 * SIDE_UM), None, shapely.transform(shape_um, lambda xy: xy * 2)
    )


def drawn_map(shapes=SHAPES, classes=CLASSES, origin_um=(0, 0), side_um=SIDE_UM):
    centres = np.arange(4, side_um, 8)
    labels = np.zeros((len(centres), len(centres)), np.uint8)
    for name, shape in shapes.items():
        shapely.prepare(shape)
        inside = shapely.contains_xy(shape, centres + origin_um[0], centres[:, None] + origin_um[1])
        labels[inside] = 2 + classes.index(name)
    card = card_of("drawn", "", classes)
    return TissueMap(labels, origin_um, (8.0, 8.0), SIZE, np.full_like(labels, 255), card)


def even_points(shape, per_mm2):
    """Far more even than random points, and unlike a lattice in step with no edge."""
    steps = np.arange(round(per_mm2 * SIDE_UM**2 / 1e6))[:, None]
    points = (steps * [0.7548776662466927, 0.5698402909980532] % 1) * SIDE_UM
    shapely.prepare(shape)
    return points[shapely.contains_xy(shape, points)]


@cache
def drawn_nuclei():
    cluster = even_points(CLUSTER, 1.05 * CLUSTER_COUNT / mm2(CLUSTER))[:CLUSTER_COUNT]
    return Nuclei.concatenate(
        [
            nuclei_at(even_points(NESTS, 4000), 0, 50),
            nuclei_at(even_points(TISSUE, LYMPHOCYTES_PER_MM2), 1, 20),
            nuclei_at(cluster, 1, 20),
            nuclei_at(even_points(STROMA, 1000), 2, 30),
        ]
    )


WHOLE = area_of(shapely.box(0, 0, SIDE_UM, SIDE_UM))


def evaluator_of(tissue_map=None, nuclei=None, area=WHOLE, bands=(EVERYWHERE,), size=SIZE):
    """Without a map, only what needs none can be evaluated."""
    tissue = tissue_map.card if tissue_map else card_of("drawn", "", CLASSES)
    nuclei = Nuclei.concatenate([]) if nuclei is None else nuclei
    known, graph = (
        Vocabulary.of(tissue, card_of("drawn", "", nuclei.class_names), assumed=True),
        NeighbourGraph(nuclei),
    )
    source = Source(area, size, known, lambda: tissue_map, lambda _: [(graph, it) for it in bands])
    return Evaluator(source)


def drawn_evaluator(shapes=SHAPES, classes=CLASSES):
    return evaluator_of(drawn_map(shapes, classes), drawn_nuclei())
