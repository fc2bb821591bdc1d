"""The image networks. Each gives planes with cells of 8 px, and planes with cells of 16.

Each is the first three stages of ResNet-18, narrowed. One is wider and the other deeper, and they
start from different ImageNet weights, so that they disagree where the tissue is unfamiliar.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

Blocks = Sequence[tuple[int, int, int]]
"""The channels inside each block and after it, and its stride."""

WIDE_BLOCKS = (32, 32, 1), (96, 128, 2), (96, 128, 1), (192, 256, 2), (192, 256, 1)
DEEP_BLOCKS = (32, 32, 1), (32, 32, 1), (64, 96, 2), (96, 96, 1), (160, 192, 2), (192, 192, 1)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    """A convolution and its batch norm."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    """Two convolutions beside a shortcut."""

    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = convolution(inputs, inner, 3, stride)
        self.second = convolution(inner, outputs, 3)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        return torch.relu_(self.second(torch.relu_(self.first(values))) + self.shortcut(values))


class Trunk(nn.Module):
    """The stem of ResNet-18, and blocks of its first three stages."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        inputs = [blocks[0][1], *(outputs for _, outputs, _ in blocks)]
        first = convolution(3, inputs[0], 7, 2)
        self.stem = nn.Sequential(*first, nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(*(ResidualBlock(inputs[n], *it) for n, it in enumerate(blocks)))
        self._fine_count = max(n for n, (*_, stride) in enumerate(blocks) if stride > 1)
        self.widths = inputs[self._fine_count], inputs[-1]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.blocks[: self._fine_count](self.stem(pixels))
        return fine, self.blocks[self._fine_count :](fine)
