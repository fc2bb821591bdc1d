"""Labels for nuclei that nobody typed, inferred from the organ or the tissue that they lie in.

They are a model's and a rule's, not a pathologist's.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.nuclei.contours import radii_of_polygons, shapes
from pathrag.nuclei.detector import NucleiDetector
from recipes.nuclei.atlas import LABEL_PX, MarkedSquare
from recipes.nuclei.dataset import (
    DENSITY,
    EPITHELIAL,
    LYMPHOCYTE,
    MAYBE_NONE,
    OTHER,
    STROMAL,
    UNTYPED,
    NucleiField,
)
from recipes.tissue.kinds import label_of

FAINTEST, _SURE = 0.24, 0.34
"""The teacher's confidence from which a peak may be a nucleus, and from which it is one."""
_EPITHELIUM, _NOT_EPITHELIAL = label_of("epithelium"), label_of("other_tumour")
_CONNECTIVE = label_of("stroma|muscle|fat|neural|bone|immune|blood")
_EMPTY = label_of("blood|mucus|keratin|artefact")
_SURELY_TYPED, _BLUER = 0.8, 0.11
_LEAST_NEIGHBOURS = 8

Mask = NDArray[np.bool_]


def typed_by_organ(field: NucleiField) -> NucleiField:
    """Type those outlines whose organ and shape leave little doubt."""
    if field.outlines_px is None or not len(field.xy_px):
        return field
    area, elongation, _ = shapes(radii_of_polygons(field.outlines_px))
    size, classes = area / np.median(area), field.classes.copy()
    if field.kind in ("spleen", "thymus"):
        classes[(elongation < 1.45) & (size < 1.3)] = LYMPHOCYTE
    elif field.kind in ("liver", "pancreas", "kidney"):
        classes[(elongation < 1.45) & (size > 0.95)] = EPITHELIAL
    if field.kind.startswith(("muscle", "umbilical", "fat", "peritoneum", "liver", "spleen")):
        classes[elongation > 2] = STROMAL
    return replace(field, classes=classes)


def typed_by_tissue(square: MarkedSquare, found: Nuclei) -> NucleiField:
    """Label what a teacher `found` in a square, down to `FAINTEST`, by the tissue around it."""
    xy_px = found.xy_um / np.float32(DETECTOR_MPP)
    tissue = square.labels[tuple((xy_px[:, ::-1] // LABEL_PX).astype(int).T)]

    def within(kinds: int) -> Mask:
        return np.asarray((tissue > 0) & (tissue & ~kinds == 0))

    epithelium, neoplasm = within(_EPITHELIUM), within(_NOT_EPITHELIAL)
    labels = np.full(len(found), UNTYPED)
    labels[within(_CONNECTIVE) | neoplasm] = UNTYPED - EPITHELIAL
    odds = np.column_stack([found.probabilities, 1 - found.probabilities.sum(axis=1)])
    odds *= labels[:, None] >> np.arange(4) & 1
    sure = (odds.max(axis=1) > _SURELY_TYPED * odds.sum(axis=1)) & (tissue > 0)
    sure &= ~neoplasm & ~within(label_of("necrosis"))
    labels[sure] = 1 << odds[sure].argmax(axis=1)
    # Epithelium does hold lymphocytes and vessels, but their nuclei are unlike most around them.
    labels[epithelium] = np.where(_usual(found, epithelium)[epithelium], EPITHELIAL, UNTYPED)
    labels[_usual(found, neoplasm)] = STROMAL | OTHER
    labels[within(label_of("muscle"))] &= ~LYMPHOCYTE
    labels[labels == 0] = UNTYPED
    labels[found.confidence < _SURE] = MAYBE_NONE
    labels[empty := within(_EMPTY)] = MAYBE_NONE
    bluer, darker = _beside_the_empty(square, xy_px)
    kept = ~empty | bluer & darker & ~within(label_of("artefact"))
    if square.kinds == "blood":  # Red cells also lie beyond the mark.
        kept &= bluer
    # In other tissue, the network would learn to miss what its teacher missed.
    complete = bool(label_of(square.kinds) & _EMPTY)
    points = xy_px[kept], labels[kept]
    return NucleiField("", square.image, *points, None, square.kinds, square.case, complete)


def labelled_by(teacher: NucleiDetector, squares: list[MarkedSquare]) -> list[NucleiField]:
    """Each square with the labels of `typed_by_tissue`."""
    return [typed_by_tissue(each, teacher.detect(np.asarray(each.image))) for each in squares]


def _usual(found: Nuclei, among: Mask) -> Mask:
    """Which of these nuclei are neither smaller and darker, nor smaller and thinner, than most."""
    clear = among & (found.confidence >= _SURE)
    if clear.sum() < _LEAST_NEIGHBOURS:
        return np.zeros(len(found), bool)
    size, darkness, thinness = (
        each / np.median(each[clear]) for each in (found.area_um2, found.darkness, found.elongation)
    )
    odd = (size < 0.9) & (darkness > 1.2) & (found.area_um2 < 40) | (size < 0.8) & (thinness > 1.3)
    return np.asarray(among & ~odd)


def _beside_the_empty(square: MarkedSquare, xy_px: NDArray[np.float32]) -> tuple[Mask, Mask]:
    """Whether each point is bluer, and darker, than the blood or keratin, as a white cell is."""
    small = np.asarray(square.image.reduce(LABEL_PX))
    empty = (square.labels & _EMPTY > 0)[: len(small), : len(small)]
    red, green, _ = DENSITY[small].transpose(2, 0, 1) + 0.02
    stained = empty & (green > 0.3)
    if not stained.any():
        return (np.ones(len(xy_px), bool),) * 2
    at = [xy_px[:, 1] / LABEL_PX - 0.5, xy_px[:, 0] / LABEL_PX - 0.5]
    own_red, own_green = (ndimage.map_coordinates(each, at, order=1) for each in (red, green))
    bluer = own_red / (own_green + 1e-6) > np.median(red[stained] / green[stained]) + _BLUER
    return bluer, own_red > 1.5 * np.median(red[stained])
