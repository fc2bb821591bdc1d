"""How well each nucleus has the traits of a query. Every score runs from 0 to 1.

The figures that give words such as "large" and "dense" their meaning are here. The majorities
were tuned on the training patients of BRCA-M2C. The cuts for size, density, shape and variation
are round figures near the quartiles of the nuclei there, and no labels exist to score them.
"""

from collections.abc import Collection

import numpy as np
import scipy

from pathrag.nuclei.table import Floats
from plugin_server.core.classes import Role
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.query.nodes import Trait

Cuts = tuple[float, float]
"""A value below the first is low, and one above the second high."""

_ROWS = {Role.EPITHELIUM: 0, Role.TUMOUR: 0, Role.BENIGN: 0, Role.IN_SITU: 0}
_ROWS |= {Role.IMMUNE: 1, Role.STROMA: 2}
"""The place of each type of cell in the next three tables. The last is for any other nuclei."""
_AREA_UM2: tuple[Cuts, ...] = ((32, 55), (16, 24), (19, 35), (22, 45))
_PER_MM2: tuple[Cuts, ...] = ((3300, 5500), (2500, 5000), (1100, 2500), (3500, 6500))
_MAJORITY = (0.56, 0.48, 0.47, 0.5)
_ELONGATION: Cuts = (1.3, 1.6)
_DARKNESS_OVER_MEDIAN: Cuts = (0.92, 1.08)
_SIZE_VARIATION: Cuts = (0.29, 0.42)
_LOOKS = Trait.LARGE, Trait.SMALL, Trait.ELONGATED, Trait.ROUND, Trait.DARK, Trait.PALE
_HIGH = Trait.DENSE, Trait.LARGE, Trait.ELONGATED, Trait.DARK, Trait.PLEOMORPHIC
_DENSITY_FROM = 6
_CLUSTERED_UM, _SINGLE_UM = 26, 22
_LEAST_FIT = 0.25
"""A nucleus that fits less than this fails, and the slower traits are not worked out for it."""
REACH_UM = 100.0
"""A nucleus's traits depend on the nuclei up to about this far away."""


def _by_type(cuts: tuple[Cuts, ...]) -> str:
    types = "epithelial cells", "lymphocytes", "stromal cells", "any others"
    pairs = zip(cuts, types, strict=True)
    return "; ".join(f"{low:,g} and {high:,g} for {name}" for (low, high), name in pairs)


TRAITS_IN_WORDS = {
    "size": "Small and large nuclei are below and above these areas in µm²: "
    f"{_by_type(_AREA_UM2)}.",
    "density": "Sparse and dense nuclei are below and above these numbers per mm²: "
    f"{_by_type(_PER_MM2)}.",
    "shape": f"The long axis over the short is below {_ELONGATION[0]:g} in a round nucleus, and "
    f"above {_ELONGATION[1]:g} in an elongated one.",
    "darkness": f"Pale and dark nuclei have under {_DARKNESS_OVER_MEDIAN[0]:.0%} and over "
    f"{_DARKNESS_OVER_MEDIAN[1]:.0%} of the median haematoxylin of their type.",
    "variation": "The coefficient of variation of neighbouring nuclei's areas is below "
    f"{_SIZE_VARIATION[0]:g} where they are uniform, and above {_SIZE_VARIATION[1]:g} where they "
    "are pleomorphic.",
    "arrangement": f"A clustered nucleus has two others of its type within {_CLUSTERED_UM} µm, and "
    f"a single one has none within {_SINGLE_UM} µm. Aligned nuclei have parallel long axes, and "
    "in a single file four or more lie on a line.",
}
"""For the manual and a run's methods."""


def trait_fit(
    graph: NeighbourGraph,
    kind: Floats,
    role: Role | None,
    traits: Collection[Trait],
    peers: Mask,
    *,
    prevailing: bool,
) -> Floats:
    """`kind` is each nucleus's probability of the class, and darkness is relative to `peers`.

    With `prevailing`, the class and the looks are those of its neighbourhood, and not its own.
    """
    row = _ROWS.get(role, -1) if role else -1
    scores = [kind, *(_look(graph, trait, row, peers) for trait in traits if trait in _LOOKS)]
    if prevailing:
        share = 0.85 * graph.smooth(kind) + 0.15 * kind
        majority = np.interp(share, [0, _MAJORITY[row], 1], [0, 0.5, 1]).astype(np.float32)
        scores = [majority, *(graph.smooth(look, kind) for look in scores[1:])]
    asked = np.minimum.reduce(scores) >= _LEAST_FIT
    scores += [_among(graph, it, row, kind, asked) * asked for it in traits if it not in _LOOKS]
    return np.asarray(np.minimum.reduce(scores))


def _above(values: Floats, cut: float, softness: float) -> Floats:
    scores: Floats = scipy.special.expit((values - np.float32(cut)) / np.float32(softness))
    return scores


def _graded(values: Floats, trait: Trait, cuts: Cuts) -> Floats:
    softness = (cuts[1] - cuts[0]) / 5
    if trait in _HIGH:
        return _above(values, cuts[1], softness)
    return 1 - _above(values, cuts[0], softness)


def _look(graph: NeighbourGraph, trait: Trait, row: int, peers: Mask) -> Floats:
    nuclei = graph.nuclei
    if trait in (Trait.LARGE, Trait.SMALL):
        return _graded(nuclei.area_um2, trait, _AREA_UM2[row])
    if trait in (Trait.ELONGATED, Trait.ROUND):
        return _graded(nuclei.elongation, trait, _ELONGATION)
    usual = max(float(np.median(nuclei.darkness[peers])), 0.01) if peers.any() else 1.0
    return _graded(nuclei.darkness / usual, trait, _DARKNESS_OVER_MEDIAN)


def _among(graph: NeighbourGraph, trait: Trait, row: int, kind: Floats, asked: Mask) -> Floats:
    """A trait that a nucleus has by its neighbours of the same class."""
    if trait in (Trait.DENSE, Trait.SPARSE):
        around = graph.with_neighbours(asked)
        radius_mm = graph.distance_to(kind >= 0.5, _DENSITY_FROM, 200, around) / 1000
        density = _DENSITY_FROM / (np.pi * np.maximum(radius_mm, 1e-3) ** 2)
        return _graded(graph.smooth(density, kind), trait, _PER_MM2[row])
    if trait in (Trait.PLEOMORPHIC, Trait.UNIFORM):
        area = graph.nuclei.area_um2
        mean = graph.smooth(area, kind)
        spread = np.sqrt(np.maximum(graph.smooth(area**2, kind) - mean**2, 0)) / mean
        return _graded(spread, trait, _SIZE_VARIATION)
    return _arrangement(graph, trait, kind, asked)


def _arrangement(graph: NeighbourGraph, arrangement: Trait, kind: Floats, asked: Mask) -> Floats:
    if arrangement is Trait.CLUSTERED:
        return 1 - _above(graph.distance_to(kind >= 0.5, 2, 100, asked), _CLUSTERED_UM, 3)
    if arrangement is Trait.SINGLE:
        return _above(graph.distance_to(kind >= 0.5, 1, 100, asked), _SINGLE_UM, 3)
    nuclei = graph.nuclei
    if arrangement is Trait.ALIGNED:
        # Doubled angles, since an axis has no head or tail; a round nucleus has no say.
        say = np.clip((nuclei.elongation - 1) * 2.5, 0, 1)
        x, y = (graph.smooth(say * part(2 * nuclei.angle_rad), kind) for part in (np.cos, np.sin))
        company = 1 - _above(graph.distance_to(kind >= 0.5, 3, 100, asked), 36, 3)
        return np.minimum(_above(np.hypot(x, y), 0.6, 0.06), company)
    rows = np.vstack([np.arange(len(kind), dtype=np.int32), graph.neighbours])
    places = np.append(nuclei.xy_um @ np.array([1, 1j], np.complex64), np.complex64(0))
    offsets = places[rows] - places[:-1]
    counted = np.append(kind >= 0.5, False)[rows] & (np.abs(offsets) <= 25)
    count = counted.sum(axis=0, dtype=np.float32)
    centre = (offsets * counted).sum(axis=0) / np.maximum(count, 1)
    squares = ((offsets - centre) * counted) ** 2
    straightness = np.abs(squares.sum(axis=0)) / (np.abs(squares).sum(axis=0) + 1e-6)
    return _above(straightness * (count >= 4), 0.88, 0.025)
