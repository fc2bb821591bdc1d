"""Training batches. All labels are from breast, so other organs and labs must be imitated."""

import io

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from torch import Tensor

from pathrag.nuclei.dataset import Field
from pathrag.nuclei.network import STRIDE
from pathrag.nuclei.table import Floats

CROP_PX = 192
_SIGMA_PX = 3.2
_STAINS = np.array([[0.65, 0.70, 0.29], [0.22, 0.80, 0.56], [0.52, -0.57, 0.63]])
_INKS = np.array([[1.7, 1.9, 1.8], [2.6, 1.3, 0.6], [2.2, 0.7, 1.1]], np.float32)
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


def training_batch(
    fields: list[Field], size: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return crops (N, 3, H, W) and their targets (N, 4, H/4, W/4): heat, x, y and class."""
    images, targets = zip(*(_sample(fields, rng) for _ in range(size)), strict=True)
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), torch.from_numpy(
        np.stack(targets)
    )


def _sample(fields: list[Field], rng: np.random.Generator) -> tuple[Floats, Floats]:
    field = fields[rng.integers(len(fields))]
    density, xy_px = _crop(field, rng)
    classes = field.classes
    if rng.random() < 0.15:  # a thick section: two layers of one tissue, so nuclei overlap
        other, other_xy = _crop(field, rng)
        density = (density + other) * np.float32(rng.uniform(0.5, 0.65))
        xy_px, classes = np.concatenate([xy_px, other_xy]), np.tile(classes, 2)
    elif rng.random() < 0.45:  # pale nuclei among dark ones
        ground = np.quantile(density[::8, ::8], 0.4, axis=(0, 1)).astype(np.float32)
        fading = _smooth_noise(int(rng.integers(3, 20)), rng) * np.float32(rng.uniform(0.4, 0.85))
        density = density - np.maximum(density - ground, 0) * fading[..., None]
    if rng.random() < 0.04:  # ink at a margin, which hides what is under it
        inked = _smooth_noise(5, rng) + _smooth_noise(24, rng) / 3 > 0.9
        density[inked] = density[inked] / 6 + _INKS[rng.integers(len(_INKS))]
        columns, rows = xy_px.clip(0, CROP_PX - 1).astype(int).T
        xy_px, classes = xy_px[~inked[rows, columns]], classes[~inked[rows, columns]]
    return _restain(density, rng), _targets(xy_px, classes)


def _crop(field: Field, rng: np.random.Generator) -> tuple[Floats, NDArray[np.float64]]:
    """A turned, mirrored, stretched and degraded square, as optical density, and its points."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else rng.integers(4) * np.pi / 2
    stretch = rng.normal(0, 0.22 if rng.random() < 0.4 else 0.04)
    zoom = np.exp(rng.normal(-0.04, 0.13) + np.array([stretch, -stretch]).clip(-0.4, 0.4))
    to_field = _turn(angle) / (zoom * [rng.choice([-1, 1]), 1])
    if abs(stretch) > 0.1:
        to_field = to_field @ _turn(rng.uniform(0, np.pi))
    centre = rng.uniform(CROP_PX / 3, np.array(field.image.size) - CROP_PX / 3)
    origin = centre - to_field @ np.full(2, CROP_PX / 2)
    image = field.image.transform(
        (CROP_PX, CROP_PX),
        Image.Transform.AFFINE,
        np.column_stack([to_field, origin]).ravel().tolist(),
        Image.Resampling.BILINEAR,
        fillcolor=(int(rng.integers(228, 256)),) * 3,
    )
    chance = rng.random()
    if chance < 0.1:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.0)))
    elif chance < 0.65:  # bilinear resampling softens; real tiles are often crisper
        image = Image.blend(image.filter(ImageFilter.BoxBlur(1)), image, rng.uniform(1.3, 2.8))
    if rng.random() < 0.5:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=int(rng.integers(50, 95)))
        image = Image.open(buffer)
    return _DENSITY.take(np.asarray(image)), (field.xy_px - origin) @ np.linalg.inv(to_field).T


def _turn(angle: float) -> NDArray[np.float64]:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _smooth_noise(cells: int, rng: np.random.Generator) -> Floats:
    noise = Image.fromarray(rng.random((cells, cells), np.float32))
    return np.asarray(noise.resize((CROP_PX, CROP_PX), Image.Resampling.BILINEAR))


def _targets(xy_px: NDArray[np.float64], classes: NDArray[np.intp]) -> Floats:
    """Each cell describes the centre that is nearest to it."""
    side = CROP_PX // STRIDE
    xy = (xy_px / STRIDE).astype(np.float32)
    near = ((xy > -2) & (xy < side + 2)).all(axis=1)
    if not near.any():
        return np.zeros((4, side, side), np.float32)
    dx, dy = (
        xy[near, axis] - (np.arange(side, dtype=np.float32) + 0.5)[:, None] for axis in (0, 1)
    )
    nearest = (dy[:, None] ** 2 + dx[None] ** 2).argmin(axis=2)
    rows, columns = np.indices((side, side))
    dx, dy = dx[columns, nearest], dy[rows, nearest]
    heat = np.exp(-np.minimum((dx**2 + dy**2) / (2 * (_SIGMA_PX / STRIDE) ** 2), 30))
    return np.array([heat, dx, dy, classes[near][nearest]], np.float32)


def _restain(density: Floats, rng: np.random.Generator) -> Floats:
    """Change the strength and hue of each stain, and the lamp."""
    strength = np.exp(rng.normal(-0.05, 0.18) + rng.normal([-0.08, 0, 0], [0.24, 0.3, 0.3]))
    stains = (_STAINS + rng.normal(0, 0.06, (3, 3))) * strength[:, None]
    mixing = (np.linalg.inv(_STAINS) @ stains).astype(np.float32)
    density = (density ** np.float32(np.exp(rng.normal(0, 0.1)))).reshape(-1, 3) @ mixing
    lamp = (256 * (1 + rng.normal(0, 0.025) + rng.normal(0, 0.012, 3))).astype(np.float32)
    restained: Floats = np.clip(lamp * np.exp(-density) - 1, 0, 255).reshape(CROP_PX, CROP_PX, 3)
    return restained
