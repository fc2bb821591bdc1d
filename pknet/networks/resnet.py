"""ResNet-50 with frozen batch norm, and the padded canvas that it sees."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from PIL import Image

STRIDE = 32
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _FrozenNorm(nn.Module):
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, value in ("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1):
            self.register_buffer(name, torch.full((width,), float(value)))

    def forward(self, convolution: nn.Conv2d, maps: Tensor) -> Tensor:
        """Convolve and normalise in one pass over the maps."""
        scale = self.weight * (self.running_var + 1e-5).rsqrt()
        weight = convolution.weight * scale[:, None, None, None]
        bias = self.bias - self.running_mean * scale
        return functional.conv2d(maps, weight, bias, convolution.stride, convolution.padding)


def _pair(inputs: int, outputs: int, kernel: int, stride: int = 1) -> tuple[nn.Conv2d, _FrozenNorm]:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), _FrozenNorm(outputs)


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = _pair(inputs, width, 1)
        self.conv2, self.bn2 = _pair(width, width, 3, stride)
        self.conv3, self.bn3 = _pair(width, 4 * width, 1)
        reshapes = inputs != 4 * width
        self.downsample = nn.ModuleList(_pair(inputs, 4 * width, 1, stride) if reshapes else ())

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn1(self.conv1, maps).relu_()
        change = self.bn2(self.conv2, change).relu_()
        if self.downsample:
            maps = self.downsample[1](self.downsample[0], maps)
        return self.bn3.forward(self.conv3, change).add_(maps).relu_()


def _stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    rest = (_Bottleneck(4 * width, width) for _ in range(blocks - 1))
    return nn.Sequential(_Bottleneck(inputs, width, stride), *rest)


class ResNet50(nn.Module):
    """Sees each image scaled to fit a square canvas of `grid` × 32 pixels."""

    width = 2048

    def __init__(self, grid: int) -> None:
        super().__init__()
        self._side = grid * STRIDE
        self.conv1, self.bn1 = _pair(3, 64, 7, 2)
        self.layer1 = _stage(64, 64, 3, 1)
        self.layer2 = _stage(256, 128, 4, 2)
        self.layer3 = _stage(512, 256, 6, 2)
        self.layer4 = _stage(1024, 512, 3, 2)
        for early in (self.conv1, self.layer1):  # as in DETR
            early.requires_grad_(False)

    def prepare(self, images: Sequence["Image.Image"], mpp: float | None) -> Tensor:
        """Return the canvases (N, 3, side, side) of RGB images. The pixel size plays no part."""
        from PIL import Image  # the networks themselves load without Pillow

        canvases = torch.zeros(len(images), self._side, self._side, 3)
        for canvas, image in zip(canvases, images, strict=True):
            left, top, width, height = self._placement(image.size)
            pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
            values = (torch.from_numpy(pixels) / 255 - torch.tensor(_MEAN)) / torch.tensor(
                _DEVIATION
            )
            canvas[top : top + height, left : left + width] = values
        return canvases.permute(0, 3, 1, 2)

    def view(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The canvas's left, top, width and height in the pixels of an image of this size."""
        left, top, width, height = self._placement(size)
        across, down = size[0] / width, size[1] / height
        return -left * across, -top * down, self._side * across, self._side * down

    def forward(self, canvases: Tensor) -> Tensor:
        maps = self.bn1(self.conv1, canvases.contiguous(memory_format=torch.channels_last)).relu_()
        maps = functional.max_pool2d(maps, 3, 2, 1)
        features: Tensor = self.layer4(self.layer3(self.layer2(self.layer1(maps))))
        return features

    def _placement(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        ratio = self._side / max(size)
        width, height = (max(round(side * ratio), 1) for side in size)
        return (self._side - width) // 2, (self._side - height) // 2, width, height
