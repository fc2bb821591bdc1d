"""The tissue network: two members side by side, whose layers are projected to features."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from pathrag.tissue.features import CURRENT_FEATURES
from recipes.tissue.trunks import DEEP_BLOCKS, WIDE_BLOCKS, Trunk, convolution

MEAN, SPREAD = 160.0, 58.0
HIDDEN_WIDTH = 96
FLOAT_FILE = "network.safetensors"
"""In a folder of weights: the network before it is quantised."""
SHIPPED_FLOATS = Path(__file__).with_name(FLOAT_FILE)
TRUNKS = {"wide": WIDE_BLOCKS, "deep": DEEP_BLOCKS}
"""The blocks of each member's trunk, in the order of their channels."""


def normalised(rgb: Tensor) -> Tensor:
    """What a trunk reads, (N, 3, H, W), for bytes (N, H, W, 3)."""
    return (rgb.permute(0, 3, 1, 2).float() - MEAN) / SPREAD


def doubled(values: Tensor) -> Tensor:
    """Planes (N, C, H, W) at twice their size."""
    return functional.interpolate(values, scale_factor=2.0, mode="bilinear")


class Member(nn.Module):
    """A trunk, and a decoder that describes each 8 px cell by `HIDDEN_WIDTH` numbers."""

    def __init__(self, trunk: Trunk) -> None:
        super().__init__()
        self.trunk = trunk
        self.from_fine = convolution(trunk.widths[0], HIDDEN_WIDTH, 1)
        self.from_coarse = convolution(trunk.widths[1], HIDDEN_WIDTH, 1)
        self.mix = convolution(HIDDEN_WIDTH, HIDDEN_WIDTH, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The decoder's planes, and the trunk's two, for `normalised` pixels in multiples of 16."""
        fine, coarse = self.trunk(pixels)
        joined = torch.relu_(self.from_fine(fine) + doubled(self.from_coarse(coarse)))
        return torch.relu_(self.mix(joined)), fine, coarse


class FeatureNet(nn.Module):
    """The members, with their layers projected onto the channels that the index keeps."""

    def __init__(self, members: dict[str, Member]) -> None:
        super().__init__()
        self.members, width = nn.ModuleDict(members), CURRENT_FEATURES.colour.start
        fine, coarse = map(sum, zip(*(each.trunk.widths for each in members.values()), strict=True))
        self.from_hidden = nn.Conv2d(HIDDEN_WIDTH * len(members), width, 1)
        self.from_fine = nn.Conv2d(fine, width, 1, bias=False)
        self.from_coarse = nn.Conv2d(coarse, width, 1, bias=False)

    def forward(self, rgb: Tensor) -> Tensor:
        """Levels about zero (N, H/8, W/8, channels) for bytes (N, H, W, 3)."""
        hidden, fine, coarse = self.layers(rgb)
        levels: Tensor = self.from_hidden(hidden) + self.from_fine(fine)
        return (levels + doubled(self.from_coarse(coarse))).permute(0, 2, 3, 1)

    def layers(self, rgb: Tensor) -> list[Tensor]:
        """The three outputs of a `Member`, each with the channels of all the members."""
        pixels = normalised(rgb)
        outputs = [member(pixels) for member in self.members.values()]
        return [torch.cat(planes, dim=1) for planes in zip(*outputs, strict=True)]


def load_feature_net(path: Path, device: str) -> FeatureNet:
    """The network in a `FLOAT_FILE`, ready for inference on `device`."""
    network = FeatureNet({name: Member(Trunk(blocks)) for name, blocks in TRUNKS.items()})
    network.load_state_dict(load_file(path))
    return network.to(device).eval()
