"""Where training starts: ResNet-18's first blocks, narrowed to the channels that tissue needs."""

from typing import NamedTuple

import torch
from safetensors.torch import load_file
from scipy import linalg
from torch import Tensor, nn

from pathrag.tissue.network import WIDTHS, TissueNet

PRETRAINED = "microsoft/resnet-18"
_FULL_WIDTHS = (64, 64), (128, 128), (256, 256)


class _Choice(NamedTuple):
    kept: Tensor
    standing_in: Tensor
    """(kept, all): the mixture of kept channels that comes closest to each channel."""


def from_imagenet() -> TissueNet:
    """A network as wide as `PRETRAINED`, with its weights, which are downloaded if need be."""
    from huggingface_hub import hf_hub_download

    weights = load_file(hf_hub_download(PRETRAINED, "model.safetensors"))
    network, parts = TissueNet(_FULL_WIDTHS), {"stem": "resnet.embedder.embedder"}
    for stage in range(3):
        block = f"resnet.encoder.stages.{stage}.layers.0"
        parts[f"stages.{stage}.first"] = f"{block}.layer.0"
        parts[f"stages.{stage}.second"] = f"{block}.layer.1"
        if stage:
            parts[f"stages.{stage}.shortcut"] = f"{block}.shortcut"
    for own, theirs in parts.items():
        for number, layer in enumerate(("convolution", "normalization")):
            module = network.get_submodule(f"{own}.{number}")
            names = module.state_dict()
            module.load_state_dict({n: weights[f"{theirs}.{layer}.{n}"] for n in names})
    return network.eval()


@torch.no_grad()
def narrowed(wide: TissueNet, pixels: Tensor) -> TissueNet:
    """A network of `WIDTHS` whose blocks give, on `pixels` (N, 3, H, W), much what `wide`'s do."""
    network, values = TissueNet(WIDTHS), wide.edges(pixels)
    before = _choose(values, WIDTHS[0][1])

    def copy(name: str, inputs: _Choice, outputs: _Choice) -> None:
        _copy(wide.get_submodule(name), network.get_submodule(name), inputs, outputs)

    copy("stem", _Choice(torch.arange(3), torch.eye(3)), before)
    for stage, (inner_width, width) in enumerate(WIDTHS):
        name = f"stages.{stage}"
        inner = _choose(wide.get_submodule(f"{name}.first")(values).relu(), inner_width)
        values = wide.stages[stage](values)
        # The first block's shortcut has no weights, so the block must keep the stem's channels.
        after = _choose(values, width) if stage else _standing_in(values, before.kept)
        copy(f"{name}.first", before, inner)
        copy(f"{name}.second", inner, after)
        if stage:
            copy(f"{name}.shortcut", before, after)
        before = after
    return network


def _choose(planes: Tensor, count: int) -> _Choice:
    """One channel after another, each time the one that those before it explain least."""
    rows = _rows(planes)
    _, order = linalg.qr((rows - rows.mean(dim=0)).numpy(), mode="r", pivoting=True)
    return _standing_in(planes, torch.from_numpy(order[:count]).long())


def _standing_in(planes: Tensor, kept: Tensor) -> _Choice:
    rows = _rows(planes)
    return _Choice(kept, torch.linalg.lstsq(rows[:, kept], rows).solution.float())


def _rows(planes: Tensor) -> Tensor:
    rows = planes.movedim(1, -1).flatten(0, 2)
    return rows[:: len(rows) // 20_000 + 1].double()


def _copy(wide: nn.Module, narrow: nn.Module, inputs: _Choice, outputs: _Choice) -> None:
    """Copies a convolution and its batch norm."""
    state = {n: v[outputs.kept] if v.ndim else v for n, v in wide.state_dict().items()}
    state["0.weight"] = torch.einsum("oiyx,ki->okyx", state["0.weight"], inputs.standing_in)
    narrow.load_state_dict(state)
