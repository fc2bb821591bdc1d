"""Classes for nuclei that nobody typed, inferred from the organ or tissue that they lie in.

The typed sets are all breast. These labels are a model's and a rule's, not a pathologist's.
"""

from dataclasses import replace

import numpy as np

from pathrag.nuclei.contours import radii_of_polygons, shapes
from pathrag.nuclei.network import NucleiNet
from pathrag.nuclei.peaks import find_peaks
from recipes.nuclei.dataset import LABELS, UNTYPED, NucleiField
from recipes.nuclei.tuning import field_maps

_ODDS = {
    "tumour": (20, 1, 0.7),
    "normal_mucosa": (3, 1, 0.7),
    "lymphoid": (0.3, 10, 1),
    "stroma": (0.3, 2, 8),
}
"""How much a tile's tissue favours each of `CLASSES`."""
_TILES_EVERY = 2
_FAINTEST, _LEAST_PROBABILITY = 0.22, 0.75


def typed_by_organ(field: NucleiField) -> NucleiField:
    """Type those outlines whose organ and shape leave little doubt."""
    if field.outlines_px is None or not len(field.xy_px):
        return field
    area, elongation, _ = shapes(radii_of_polygons(field.outlines_px))
    size, classes = area / np.median(area), field.classes.copy()
    if field.kind in ("spleen", "thymus"):
        classes[(elongation < 1.45) & (size < 1.3)] = LABELS["lymphocyte"]
    elif field.kind in ("liver", "pancreas", "kidney"):
        classes[(elongation < 1.45) & (size > 0.95)] = LABELS["tumour_or_epithelial"]
    if field.kind.startswith(("muscle", "umbilical", "fat", "peritoneum", "liver", "spleen")):
        classes[elongation > 2] = LABELS["stromal"]
    return replace(field, classes=classes)


def typed_by_tissue(tiles: list[NucleiField], network: NucleiNet) -> list[NucleiField]:
    """Mark the nuclei that `network` finds in tiles of one tissue, typed with the tissue's help."""
    tiles, typed = [tile for tile in tiles if tile.kind in _ODDS][::_TILES_EVERY], []
    for tile, maps in zip(tiles, field_maps(network, tiles), strict=True):
        peaks = find_peaks(maps, _FAINTEST)
        odds = peaks.probabilities * _ODDS[tile.kind]
        classes = np.where(
            odds.max(axis=1) > _LEAST_PROBABILITY * odds.sum(axis=1), odds.argmax(1), UNTYPED
        )
        typed.append(replace(tile, xy_px=peaks.xy_px, classes=classes, complete=False))
    return typed
