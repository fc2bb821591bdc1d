"""Crops of labelled H&E fields, repainted as haematoxylin and DAB.

The counterstain keeps the field's own chromatin. DAB is laid on some cells: in their nuclei, in
their cytoplasm or on their membranes. Densities here are natural logarithms.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from pathrag.nuclei.table import Floats
from recipes.nuclei.augmentation import TrainingBatch, batch_of, crop_of, distortion, scanned
from recipes.nuclei.dataset import NucleiField, Stamp
from recipes.nuclei.painting import CROP_PX, Canvas, smooth_noise, with_carbon, with_gland, with_ink

Owners = NDArray[np.int32]
"""For each pixel, the number of a nucleus, from 1."""
BLUES = np.array([[0.65, 0.70, 0.29], [0.80, 0.56, 0.18], [0.68, 0.60, 0.42]])
"""Counterstains lie between violet, sky blue and slate."""
BROWNS = np.array([[0.27, 0.57, 0.78], [0.42, 0.57, 0.70], [0.30, 0.64, 0.70]])
_NUCLEAR, _CYTOPLASMIC = 0.62, 0.3
"""The shares of crops with DAB in each place. The rest have none."""


def repainted_batch(
    fields: Sequence[NucleiField], rng: Generator, stamps: Sequence[Stamp] = ()
) -> TrainingBatch:
    """Return one repainted crop of each field. All their nuclei must have outlines."""
    crops = [_soiled(repainted(cut(field, stamps, rng), rng), rng) for field in fields]
    images = np.stack([scanned(photographed(crop.density, rng), rng) for crop in crops])
    return batch_of(fields, crops, images, rng)


def repainted(crop: Canvas, rng: Generator) -> Canvas:
    """The same nuclei, in the densities of an immunostain."""
    owners = _owners(crop)
    inside = _blurred(owners > 0, rng.uniform(0.5, 1.1))
    red, green = crop.density[..., 0], crop.density[..., 1]
    blue = np.maximum(red - 0.2 * green, 0)
    in_nuclei = blue[owners > 0] if owners.any() else np.array([0.6], np.float32)
    chromatin: Floats = np.asarray(blue / max(float(np.median(in_nuclei)), 0.2))
    tissue = np.minimum(green / max(float(np.quantile(green[::4, ::4], 0.7)), 0.3), 1.6)

    dab = tissue * smooth_noise(int(rng.integers(2, 9)), rng) ** 2 * between(0.01, 0.5, rng)
    if (draw := rng.random()) < _NUCLEAR:
        dab += _in_nuclei(owners, chromatin, _strengths(crop, 7, rng), rng)
    elif draw < _NUCLEAR + _CYTOPLASMIC and owners.any():
        around = _around_nuclei(owners, tissue, _strengths(crop, 3, rng), rng)
        dab += around * (1 - inside * rng.uniform(0.6, 1))
    if rng.random() < 0.25:  # stained fibres and crumbs, which are no nuclei
        crumbs = smooth_noise(int(rng.integers(30, 80)), rng) * smooth_noise(7, rng) * tissue
        dab += np.maximum(crumbs - rng.uniform(0.55, 0.8), 0) * (1 - inside) * rng.uniform(1, 6)

    outside = rng.uniform(0.25, 1)
    counter: NDArray[np.floating] = np.minimum(chromatin, 2.5) ** rng.uniform(1, 1.7) * (
        outside + (1 - outside) * inside
    )
    counter *= between(0.2, 1.3, rng) * (0.6 + 0.6 * smooth_noise(int(rng.integers(3, 16)), rng))
    if rng.random() < 0.4:
        counter = _blurred(counter, rng.uniform(0.5, 1.2))
    counter *= np.exp(-dab * rng.uniform(0, 1.5))  # DAB keeps haematoxylin out
    ghost = tissue * rng.uniform(0, 0.12) + rng.uniform(0, 0.12) * np.maximum(dab - 1.5, 0) ** 2
    colours = [rng.dirichlet([0.7] * 3) @ each for each in (BLUES, BROWNS)]
    stains = np.vstack([*colours, np.full(3, 0.58)]) + rng.normal(0, 0.025, (3, 3))
    density = np.stack([counter, dab, ghost], axis=2) @ stains
    return crop._replace(density=density.astype(np.float32))


def melanin(crop: Canvas, rng: Generator) -> Floats:
    """The amount of a pigment that lies in granules in some cells, and over their nuclei."""
    owners = _owners(crop)
    cells = _around_nuclei(owners, np.ones(owners.shape, np.float32), _strengths(crop, 3, rng), rng)
    grains = smooth_noise(int(rng.integers(55, 130)), rng) + smooth_noise(30, rng) / 3
    grains = (grains - rng.uniform(0.55, 0.8)) * rng.uniform(3, 8)
    grains = grains.clip(rng.uniform(0, 0.3), 1.6)
    amount = cells * grains * (1 - _blurred(owners > 0, 1) * rng.uniform(0.2, 1))
    return _blurred(np.minimum(amount, 3.5), 0.5)


def photographed(density: Floats, rng: Generator) -> Image.Image:
    """Under some lamp, and through a camera that may crush dark brown to black."""
    lamp = rng.uniform(212, 256) * (1 + rng.normal(0, 0.012, 3))
    black = rng.uniform(-30, 25)
    rgb = black + (lamp - black).astype(np.float32) * np.exp(-density)
    rgb += rng.standard_normal((*density.shape[:2], 1), np.float32) * rng.uniform(0, 3)
    return Image.fromarray(rgb.clip(0, 255).astype(np.uint8))


def cut(field: NucleiField, stamps: Sequence[Stamp], rng: Generator) -> Canvas:
    """Some crops are enlarged, since the nuclei of tumours that get stained are often large."""
    zoom = rng.uniform(1.1, 1.8) if rng.random() < 0.3 else 1
    crop = crop_of(field, distortion(rng) / zoom, rng)
    near = (np.abs(crop.xy_px - CROP_PX / 2) < CROP_PX / 2 + 16).all(axis=1)
    crop = Canvas(crop.density, crop.xy_px[near], crop.classes[near], crop.outlines_px[near])
    return with_gland(crop, stamps, rng) if stamps and rng.random() < 0.04 else crop


def _soiled(crop: Canvas, rng: Generator) -> Canvas:
    if rng.random() < 0.04:
        return (with_ink if rng.random() < 0.5 else with_carbon)(crop, rng)
    return crop


def _owners(crop: Canvas) -> Owners:
    image = Image.new("I", (CROP_PX, CROP_PX))
    pen = ImageDraw.Draw(image)
    for number, corners in enumerate(crop.xy_px[:, None] + 0.94 * crop.outlines_px, 1):
        pen.polygon(corners.ravel().tolist(), number)
    return np.asarray(image, np.int32)


def _strengths(crop: Canvas, strongest: float, rng: Generator) -> Floats:
    """The DAB of each number in `Owners`. Positive cells are scattered, or lie in sheets."""
    count, order = len(crop.xy_px), rng.random(len(crop.xy_px))
    if rng.random() < 0.35:
        columns, rows = crop.xy_px.clip(0, CROP_PX - 1).astype(int).T
        order = smooth_noise(4, rng)[rows, columns].astype(float)
    usual = between(0.15 * strongest, strongest, rng)
    strength = np.minimum(usual * np.exp(rng.normal(0, rng.uniform(0.2, 1.1), count)), strongest)
    return np.append(0, strength * (order < rng.uniform(0.05, 1) ** 1.3)).astype(np.float32)


def _in_nuclei(owners: Owners, chromatin: Floats, strengths: Floats, rng: Generator) -> Floats:
    """Even, granular or in nucleoli. A strong deposit spills over the nucleus's edge."""
    grains = smooth_noise(int(rng.integers(30, 90)), rng)
    texture = np.minimum(chromatin, 2) ** rng.uniform(0.2, 1.3)
    texture *= 1 + rng.uniform(0, 1.6) * (grains - 0.5)
    spotted = (rng.random(len(strengths)) < rng.uniform(0, 0.4))[owners]
    texture = np.where(spotted, 0.25 * texture + 5 * np.maximum(grains - 0.62, 0), texture)
    deposit = strengths[owners]
    if rng.random() < 0.4:
        spilled = ndimage.maximum_filter(deposit, 3) * smooth_noise(24, rng) ** 2
        deposit = np.where(owners, deposit, spilled)
    dab = _blurred(deposit * texture, rng.uniform(0.4, 0.9))
    return dab + _blurred(np.minimum(dab, 2), 3) * np.float32(rng.uniform(0, 0.35))


def _around_nuclei(owners: Owners, tissue: Floats, strengths: Floats, rng: Generator) -> Floats:
    """Each cell reaches some way from its nucleus, or until it meets another."""
    distance, nearest = ndimage.distance_transform_edt(owners == 0, return_indices=True)
    reach = between(1.5, 14, rng) * (0.6 + 0.8 * smooth_noise(20, rng))
    cells = owners[tuple(nearest)] * (distance < reach)
    dab = strengths[cells] * (0.3 + 0.7 * tissue) * (0.6 + 0.8 * smooth_noise(60, rng))
    if rng.random() < 0.55:
        borders = ndimage.maximum_filter(cells, 2) != ndimage.minimum_filter(cells, 2)
        membranes = borders * ndimage.maximum_filter(strengths[cells], 2) * smooth_noise(25, rng)
        dab = dab * rng.uniform(0.1, 0.7) + 2.5 * membranes
    return _blurred(dab, rng.uniform(0.6, 1.2))


def between(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _blurred(values: NDArray[np.generic], sigma_px: float) -> Floats:
    return np.asarray(ndimage.gaussian_filter(values.astype(np.float32), sigma_px, truncate=2.5))
