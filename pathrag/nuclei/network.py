"""The nuclei network: a small U-Net that marks centres and types them."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pathrag.errors import WeightsError
from pathrag.nuclei.contours import RAYS
from pathrag.nuclei.model_file import (
    CONTOURS,
    FEATURE_WIDTH,
    FORMAT,
    LOG_LIMIT,
    MEAN,
    SPREAD,
    STRIDE,
    USUAL_RADIUS_PX,
    Range,
    read_model,
)


def _block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class NucleiNet(nn.Module):
    """Maps RGB at 0.5 µm/px to maps at a quarter of the size.

    Channel 0 is the logit of a centre, 1 and 2 its x and y offset from the middle of the
    cell (in cells), and the rest the logits of the classes. A fourth class is any other cell.
    """

    def __init__(self, classes: int = 4) -> None:
        super().__init__()
        self.down4 = nn.Sequential(_block(3, 16, 2), _block(16, 32, 2), _block(32, 32))
        self.down8 = nn.Sequential(_block(32, 64, 2), _block(64, 64))
        self.down16 = nn.Sequential(_block(64, 96, 2), _block(96, 96))
        self.context = nn.Sequential(_block(96, 96), _block(96, 96, dilation=2))
        self.narrow16 = nn.Conv2d(96, 64, 1)
        self.up8 = _block(64, 64)
        self.narrow8 = nn.Conv2d(64, 32, 1)
        self.up4 = nn.Sequential(_block(32, 32), _block(32, FEATURE_WIDTH))
        self.head = nn.Conv2d(FEATURE_WIDTH, 3 + classes, 1)

    def features(self, rgb: Tensor) -> Tensor:
        """The last feature map, for a batch (N, 3, H, W) with values from 0 to 255."""
        fine = self.down4((rgb - MEAN).div_(SPREAD))
        middle = self.down8(fine)
        coarse = self.down16(middle)
        coarse = coarse + self.context(coarse)
        middle = self.up8(middle + functional.interpolate(self.narrow16(coarse), scale_factor=2))
        merged = fine + functional.interpolate(self.narrow8(middle), scale_factor=2)
        features: Tensor = self.up4(merged)
        return features

    def forward(self, rgb: Tensor) -> Tensor:
        maps: Tensor = self.head(self.features(rgb))
        return maps


class ContourHead(nn.Module):
    """Gives a nucleus's rays from the features of the nine cells around its centre.

    It runs at centres only, so it costs little beside the network.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(9 * FEATURE_WIDTH + 2, 128),
            nn.ReLU(inplace=True),
            nn.Linear(128, 96),
            nn.ReLU(inplace=True),
            nn.Linear(96, RAYS),
        )

    def forward(self, features: Tensor, images: Tensor, xy_px: Tensor) -> Tensor:
        """Return the rays (N, `RAYS`), in pixels, of the centres `xy_px` (N, 2).

        `features` (images, H/4, W/4, 32) are the network's last features, and
        `images` (N,) says which image each centre is in.
        """
        _, height, width, _ = features.shape
        cells = (xy_px / STRIDE).floor()
        steps = torch.arange(-1, 2, device=xy_px.device)
        columns = (cells[:, 0, None, None].long() + steps).clamp(0, width - 1)
        rows = (cells[:, 1, None, None].long() + steps[:, None]).clamp(0, height - 1)
        places = ((images[:, None, None] * height + rows) * width + columns).flatten()
        around = features.reshape(-1, FEATURE_WIDTH).index_select(0, places)
        offsets = xy_px - (cells + 0.5) * STRIDE
        logs: Tensor = self.layers(torch.cat([around.view(-1, 9 * FEATURE_WIDTH), offsets], dim=1))
        return USUAL_RADIUS_PX * logs.clamp(-LOG_LIMIT, LOG_LIMIT).exp()


class Trained(NamedTuple):
    """A `NucleiModelFile`, with torch's networks in place of its arrays."""

    network: NucleiNet
    threshold: float
    ranges: dict[str, Range]
    contours: ContourHead


def save_network(trained: Trained, path: Path) -> None:
    """Write a weights file."""
    state = trained.network.state_dict() | trained.contours.state_dict(prefix=CONTOURS)
    tensors = {name: value.contiguous() for name, value in state.items()}
    settings = {"threshold": f"{trained.threshold:.3f}", "ranges": json.dumps(trained.ranges)}
    save_file(tensors, path, {"format": FORMAT, **settings})


def load_network(path: Path, *, frozen: bool = True) -> Trained:
    """A `frozen` network is ready for inference; any other can be trained further."""
    arrays, threshold, ranges = read_model(path)
    state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    contours = ContourHead()
    try:
        network = NucleiNet(len(state["head.bias"]) - 3)
        own = {name: state.pop(CONTOURS + name, None) for name in contours.state_dict()}
        contours.requires_grad_(not frozen).load_state_dict(own)
        network.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise WeightsError(path, str(error).splitlines()[0]) from error
    return Trained(for_inference(network) if frozen else network, threshold, ranges, contours)


def for_inference(network: NucleiNet) -> NucleiNet:
    """Freeze `network` in place, folding each batch norm into its convolution."""
    network.eval().requires_grad_(False)
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and isinstance(block[0], nn.Conv2d):
            convolution, norm = block[0], block[1]
            if isinstance(norm, nn.BatchNorm2d):
                block[0], block[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
