"""The visual branch: all that depends on the image alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pknet.config import Config
from pknet.networks.layers import Encoder, sine_positions
from pknet.networks.resnet import ResNet50
from pknet.networks.small import CELLS_PER_TOKEN, SmallBackbone


class VisualBranch(nn.Module):
    """A convolutional backbone and a transformer over its grid."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.backbone: ResNet50 | SmallBackbone
        if config.small_backbone:
            self.backbone = SmallBackbone(config)
            step = CELLS_PER_TOKEN
            self.project = nn.Conv2d(self.backbone.width, config.width, step + 2, step, 1)
        else:
            self.backbone = ResNet50(config.grid)
            self.project = nn.Conv2d(self.backbone.width, config.width, 1)
        cells = CELLS_PER_TOKEN**2 * SmallBackbone.width if config.small_backbone else 0
        self.shape = config.grid**2, config.width + cells
        self.encoder = Encoder(
            config.visual_layers, config.width, config.heads, config.hidden, config.dropout
        )

    def forward(self, prepared: Tensor) -> Tensor:
        """From the result of `backbone.prepare` to tokens (N, grid², channels), row by row.

        With a small backbone, each token is followed by the features of its cells.
        """
        cells = self.backbone(prepared)
        maps = self.project(cells)
        positions = sine_positions(maps.shape[2], maps.shape[1], maps.device)
        tokens = self.encoder.forward(maps.flatten(2).transpose(1, 2), positions)
        if isinstance(self.backbone, ResNet50):
            return tokens
        cells = functional.pixel_unshuffle(cells, CELLS_PER_TOKEN)
        return torch.cat([tokens, cells.flatten(2).transpose(1, 2)], 2)
