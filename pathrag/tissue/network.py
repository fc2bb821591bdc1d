"""The tissue network: three narrow residual blocks, and a decoder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from pathrag.tissue.features import GENERAL_CHANNELS
from pathrag.tissue.kinds import KINDS

MEAN, SPREAD = 160.0, 58.0
HIDDEN_WIDTH = 64
WIDTHS = (32, 32), (64, 96), (128, 192)
"""The channels inside each block and after it. The stem has as many as the first block gives."""


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def doubled(values: Tensor) -> Tensor:
    """Planes (N, C, H, W) at twice their size."""
    return functional.interpolate(values, scale_factor=2.0, mode="bilinear")


def pooled(values: Tensor) -> Tensor:
    """Planes (N, C, H, W) averaged over three cells a side."""
    return functional.avg_pool2d(values, 3, 1, 1, count_include_pad=False)


class ResidualBlock(nn.Module):
    """Two convolutions, each with its batch norm, beside a shortcut."""

    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, inner, 3, stride)
        self.second = _convolution(inner, outputs, 3)
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        return torch.relu_(self.second(torch.relu_(self.first(values))) + self.shortcut(values))


class TissueNet(nn.Module):
    """Describes each 8 px cell of an image by `HIDDEN_WIDTH` numbers. It sees about 100 px."""

    def __init__(self, widths: Sequence[tuple[int, int]] = WIDTHS) -> None:
        super().__init__()
        first, fine, coarse = (outputs for _, outputs in widths)
        self.stem = _convolution(3, first, 7, 2)
        self.stages = nn.ModuleList(
            ResidualBlock(inputs, *own, stride)
            for inputs, own, stride in zip((first, first, fine), widths, (1, 2, 2), strict=True)
        )
        self.from_fine = _convolution(fine, HIDDEN_WIDTH, 1)
        self.from_coarse = _convolution(coarse, HIDDEN_WIDTH, 1)
        self.mix = _convolution(HIDDEN_WIDTH, HIDDEN_WIDTH, 1)
        self.kinds = nn.Conv2d(HIDDEN_WIDTH, len(KINDS), 1)

    def forward(self, pixels: Tensor) -> Tensor:
        """(N, `HIDDEN_WIDTH`, H/8, W/8) for RGB (N, 3, H, W) from 0 to 255, in multiples of 16."""
        return self.layers(pixels)[0]

    def layers(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `forward` gives, and the outputs of the stages with cells of 8 and of 16 px."""
        fine = self.stages[1](self.stages[0](self.edges(pixels)))
        coarse = self.stages[2](fine)
        joined = torch.relu_(self.from_fine(fine) + doubled(self.from_coarse(coarse)))
        return torch.relu_(self.mix(joined)), fine, coarse

    def edges(self, pixels: Tensor) -> Tensor:
        """What the stem makes of the pixels, in cells of 4 px."""
        return functional.max_pool2d(torch.relu_(self.stem((pixels - MEAN) / SPREAD)), 3, 2, 1)


class TissueFeatureNet(nn.Module):
    """`TissueNet`, with its layers projected onto the channels that the index keeps."""

    def __init__(self, body: TissueNet) -> None:
        super().__init__()
        self.body = body
        self.from_hidden = nn.Conv2d(HIDDEN_WIDTH, GENERAL_CHANNELS.stop, 1)
        self.from_fine = nn.Conv2d(WIDTHS[1][1], GENERAL_CHANNELS.stop, 1, bias=False)
        self.from_coarse = nn.Conv2d(WIDTHS[2][1], GENERAL_CHANNELS.stop, 1, bias=False)

    def forward(self, rgb: Tensor) -> Tensor:
        """Levels about zero (N, H/8, W/8, channels) for bytes (N, H, W, 3)."""
        hidden, fine, coarse = self.body.layers(rgb.permute(0, 3, 1, 2).float())
        levels: Tensor = self.from_hidden(hidden) + pooled(self.from_fine(fine))
        return (levels + doubled(self.from_coarse(coarse))).permute(0, 2, 3, 1)

    @torch.inference_mode()
    def levels(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """`forward` on arrays, computed wherever the weights are."""
        pixels = torch.from_numpy(rgb).to(self.from_hidden.weight.device)
        return np.asarray(self(pixels).cpu().numpy())


def load_feature_net(path: Path, device: str) -> TissueFeatureNet:
    """The network in a `FLOAT_FILE`, ready for inference on `device`."""
    weights = load_file(path)
    del weights["glass"]
    network = TissueFeatureNet(TissueNet())
    network.load_state_dict(weights)
    return network.to(device).eval()
