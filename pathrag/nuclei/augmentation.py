"""Training batches: crops that are turned, rescaled, degraded and restained."""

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
_SIGMA_PX = 3.6
_STAINS = np.array([[0.65, 0.70, 0.29], [0.22, 0.80, 0.56], [0.52, -0.57, 0.63]])


def training_batch(
    fields: list[Field], size: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return crops (N, 3, H, W) and their targets (N, 4, H/4, W/4): heat, x, y and class."""
    crops = [_crop(fields[i], rng) for i in rng.integers(len(fields), size=size)]
    images = torch.from_numpy(np.stack([_restain(image, rng) for image, _ in crops]))
    return images.permute(0, 3, 1, 2), torch.from_numpy(np.stack([target for _, target in crops]))


def _crop(field: Field, rng: np.random.Generator) -> tuple[Image.Image, Floats]:
    """Cut a turned, mirrored, rescaled and degraded square. Beyond the field is glass."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else rng.integers(4) * np.pi / 2
    zoom = np.exp(rng.normal(0.02, 0.12) + rng.normal(0, 0.05, 2)) * [rng.choice([-1, 1]), 1]
    to_field = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / zoom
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
    elif chance < 0.6:  # bilinear resampling softens; real tiles are often crisper
        image = image.filter(ImageFilter.UnsharpMask(1, int(rng.integers(30, 140)), 0))
    if rng.random() < 0.5:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=int(rng.integers(50, 95)))
        image = Image.open(buffer)
    return image, _targets((field.xy_px - origin) @ np.linalg.inv(to_field).T, field.classes)


def _targets(xy_px: NDArray[np.floating], classes: NDArray[np.intp]) -> Floats:
    side = CROP_PX // STRIDE
    targets = np.zeros((4, side, side), np.float32)
    middles = np.arange(side) + 0.5
    for (x, y), label in zip(xy_px / STRIDE, classes, strict=True):
        if not (-2 < x < side + 2 and -2 < y < side + 2):
            continue
        rows, columns = (slice(max(int(at) - 3, 0), int(at) + 4) for at in (y, x))
        dx, dy = np.meshgrid(x - middles[columns], y - middles[rows])
        heat = np.exp(-(dx**2 + dy**2) / (2 * (_SIGMA_PX / STRIDE) ** 2))
        window = targets[:, rows, columns]
        np.copyto(window, [heat, dx, dy, np.full_like(heat, label)], where=heat > window[0])
    return targets


def _restain(image: Image.Image, rng: np.random.Generator) -> Floats:
    """Change the strength and hue of each stain, and the lamp."""
    strength = np.exp(rng.normal(0, 0.17) + rng.normal(0, [0.17, 0.28, 0.3]))
    stains = (_STAINS + rng.normal(0, 0.05, (3, 3))) * strength[:, None]
    mixing = (np.linalg.inv(_STAINS) @ stains).astype(np.float32)
    density = -np.log((np.asarray(image, np.float32) + 1) / 256)
    density = density ** np.float32(np.exp(rng.normal(0, 0.1))) @ mixing
    lamp = (256 * (1 + rng.normal(0, 0.025) + rng.normal(0, 0.012, 3))).astype(np.float32)
    restained: Floats = np.clip(lamp * np.exp(-density) - 1, 0, 255)
    return restained
