"""A small frozen backbone that sees tissue at one pixel size, whatever the size of the image."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pknet.config import Config

if TYPE_CHECKING:
    from PIL import Image

CELL_PX = 8
"""Pixels along one cell of `SmallBackbone.describe`."""
CELLS_PER_TOKEN = 3
GLASS = 243
_SIDE_MULTIPLE = 16
_BLOCK_PX, _HALO_PX = 1024, 96
_TYPICAL_SIDE_PX = 384
_LOCAL_CELLS, _WIDE_CELLS = 2.5, 7.0
"""The two Gaussian reaches over which nuclei are counted."""
_DENSITY_GAIN = 30.0
"""Brings the pooled marks of crowded nuclei to about 1."""


class SmallBackbone(nn.Module):
    """Convolutions wired as the configuration says, so a checkpoint describes its own backbone.

    The last layer gives the logit of a nuclear centre and then a logit for each cell type.
    The layer before it gives general features. `prepare` runs all that is frozen, so that
    training can cache its result; `forward` is the one layer that is trained.
    """

    width = 16

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._wiring, self._mpp = config.small_backbone, config.mpp
        self._cells = config.grid * CELLS_PER_TOKEN
        widths = [3, *(layer.width for layer in self._wiring)]
        self.frozen = nn.ModuleList(
            nn.Conv2d(
                widths[layer.sources[0]],
                layer.width,
                layer.kernel,
                layer.stride,
                layer.kernel // 2 * layer.dilation,
                layer.dilation,
            )
            for layer in self._wiring
        ).requires_grad_(False)
        self._types = widths[-1] - 1
        self.narrow = nn.Linear(widths[-2] + 2, self.width - 3 * self._types)

    def prepare(self, images: Sequence["Image.Image"], mpp: float | None) -> Tensor:
        """Return pooled features (N, channels, cells, cells) of RGB images at `mpp` µm/px."""
        from PIL import Image  # the networks themselves load without Pillow

        zoom = 1.0 if mpp is None else mpp / self._mpp
        arrays = []
        for image in images:
            width, height = (max(round(side * zoom), 1) for side in image.size)
            arrays.append(np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)))
        alike = len({array.shape for array in arrays}) == 1
        groups = [np.stack(arrays)] if alike else [array[None] for array in arrays]
        return torch.cat([self.pool(self.describe(group)) for group in groups])

    @torch.no_grad()
    def describe(self, rgb: np.ndarray) -> Tensor:
        """Return features (N, channels, H/8, W/8) of 8-bit pixels (N, H, W, 3), block by block."""
        height, width = rgb.shape[1:3]
        rows = []
        for y in range(0, height, _BLOCK_PX):
            row = []
            for x in range(0, width, _BLOCK_PX):
                top, left = max(y - _HALO_PX, 0), max(x - _HALO_PX, 0)
                reach = _BLOCK_PX + _HALO_PX
                block = self._describe_block(rgb[:, top : y + reach, left : x + reach])
                block = block[..., (y - top) // CELL_PX :, (x - left) // CELL_PX :]
                row.append(block[..., : _BLOCK_PX // CELL_PX, : _BLOCK_PX // CELL_PX])
            rows.append(torch.cat(row, 3))
        return torch.cat(rows, 2)[..., : math.ceil(height / CELL_PX), : math.ceil(width / CELL_PX)]

    def pool(self, described: Tensor) -> Tensor:
        """Bring `describe`'s features onto the network's grid.

        The channels are each type's share of the nearby nuclei, its density nearby and further
        around, the general features, and the image's height and width.
        """

        def averaged(maps: Tensor, reach: float) -> Tensor:
            down, across = (averager(n, self._cells, reach).to(maps) for n in maps.shape[2:])
            return down @ (maps @ across.T)

        marks = described[:, : self._types]
        local, wide = averaged(marks, _LOCAL_CELLS), averaged(marks, _WIDE_CELLS)
        shares = local / (local.sum(1, keepdim=True) + 0.05)
        census = torch.cat([4 * shares, 3 * local.sqrt(), 3 * wide.sqrt()], 1) - 1.3
        features = averaged(described[:, self._types :], _LOCAL_CELLS)
        sides = marks.new_tensor(described.shape[2:]) * CELL_PX / _TYPICAL_SIDE_PX
        sizes = sides.log().clamp(-1, 1)[None, :, None, None].expand_as(features[:, :2])
        return torch.cat([census, features, sizes], 1)

    def view(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The grid's left, top, width and height in the pixels of an image of this size."""
        return 0, 0, *size

    def forward(self, pooled: Tensor) -> Tensor:
        cells = pooled.permute(0, 2, 3, 1)
        census, features = cells.tensor_split([3 * self._types], -1)
        return torch.cat([census, self.narrow(features)], -1).permute(0, 3, 1, 2)

    def layers(self, rgb: Tensor) -> list[Tensor]:
        """Return the map of each frozen layer, for (N, 3, H, W) values from 0 to 255."""
        maps = [(rgb - 180.0) / 60.0]
        for layer, convolution in zip(self._wiring, self.frozen, strict=True):
            total, *others = (maps[source] for source in layer.sources)
            for other in others:
                total = total + functional.interpolate(other, total.shape[2:])
            maps.append(convolution(total).relu_() if layer.relu else convolution(total))
        return maps[1:]

    def _describe_block(self, rgb: np.ndarray) -> Tensor:
        padding = [(0, -side % _SIDE_MULTIPLE) for side in rgb.shape[1:3]]
        rgb = np.pad(rgb, [(0, 0), *padding, (0, 0)], constant_values=GLASS)
        rgb[~rgb.any(3)] = GLASS  # some scanners leave what they skipped pure black
        batch = torch.from_numpy(rgb).to(self.narrow.weight.device).permute(0, 3, 1, 2).float()
        *_, features, logits = self.layers(batch)
        marks = logits[:, :1].sigmoid().square() * logits[:, 1:].softmax(1) * _DENSITY_GAIN
        shrink = CELL_PX * features.shape[2] // rgb.shape[1]
        return torch.cat([functional.avg_pool2d(part, shrink) for part in (marks, features)], 1)


@lru_cache(512)
@torch.inference_mode(False)
def averager(inputs: int, outputs: int, reach: float) -> Tensor:
    """The matrix (outputs, inputs) that blurs a line of cells and resamples it."""
    step = inputs / outputs
    offsets = (torch.arange(outputs)[:, None] + 0.5) * step - (torch.arange(inputs) + 0.5)
    weights = (-offsets.square() / (2 * (reach**2 + step**2 / 12))).softmax(1)
    return weights * (weights > 1e-6)  # smaller ones become denormal, which is slow
