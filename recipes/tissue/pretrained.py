"""Where training starts: the ImageNet weights of each trunk, which are downloaded if need be."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from scipy import linalg
from torch import Tensor, nn

from recipes.tissue.network import TRUNKS
from recipes.tissue.trunks import Blocks, Trunk

STARTS = {"wide": "microsoft/resnet-18", "deep": "timm/resnet18.a1_in1k"}
"""Two ResNet-18s that were trained apart, so that the members err in different places."""


class _Choice(NamedTuple):
    kept: Tensor
    standing_in: Tensor
    """(kept, all): the mixture of kept channels that comes closest to each channel."""


def pretrained_trunk(member: str, pixels: Tensor) -> Trunk:
    """Narrowed to the channels that the normalised `pixels` (N, 3, H, W) need."""
    repository, blocks = STARTS[member], TRUNKS[member]
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    strides = [stride for *_, stride in blocks]
    stages = list(accumulate(stride - 1 for stride in strides))
    full = Trunk([(64 << n, 64 << n, stride) for n, stride in zip(stages, strides, strict=True)])
    layers = _in_timm if repository.startswith("timm/") else _in_transformers
    _load(full.stem, weights, *layers(None, 0, "first"))
    for number, stage in enumerate(stages):
        for part in ("first", "second", "shortcut")[: 1 + strides[number]]:
            theirs = layers(stage, number - stages.index(stage), part)
            _load(full.get_submodule(f"blocks.{number}.{part}"), weights, *theirs)
    return narrowed(full.eval(), blocks, pixels)


def _in_timm(stage: int | None, block: int, part: str) -> list[str]:
    """The names of a convolution and its batch norm. The stem has no stage."""
    prefix = "" if stage is None else f"layer{stage + 1}.{block}."
    names = {"first": "conv1 bn1", "second": "conv2 bn2", "shortcut": "downsample.0 downsample.1"}
    return [prefix + name for name in names[part].split()]


def _in_transformers(stage: int | None, block: int, part: str) -> list[str]:
    own = {"first": "layer.0", "second": "layer.1", "shortcut": "shortcut"}[part]
    path = "embedder.embedder" if stage is None else f"encoder.stages.{stage}.layers.{block}.{own}"
    return [f"resnet.{path}.{layer}" for layer in ("convolution", "normalization")]


@torch.no_grad()
def narrowed(wide: Trunk, blocks: Blocks, pixels: Tensor) -> Trunk:
    """A trunk of these `blocks`, which give on `pixels` much what those of `wide` do."""
    trunk, values = Trunk(blocks), wide.stem(pixels)
    before = _choose(values, blocks[0][1])

    def copy(name: str, inputs: _Choice, outputs: _Choice) -> None:
        _copy(wide.get_submodule(name), trunk.get_submodule(name), inputs, outputs)

    copy("stem", _Choice(torch.arange(3), torch.eye(3)), before)
    for number, (inner_width, width, stride) in enumerate(blocks):
        name = f"blocks.{number}"
        inner = _choose(wide.get_submodule(f"{name}.first")(values).relu(), inner_width)
        values = wide.blocks[number](values)
        # A shortcut without a stride has no weights, so its block must keep the same channels.
        after = _choose(values, width) if stride > 1 else _standing_in(values, before.kept)
        copy(f"{name}.first", before, inner)
        copy(f"{name}.second", inner, after)
        if stride > 1:
            copy(f"{name}.shortcut", before, after)
        before = after
    return trunk


def _load(module: nn.Module, weights: Mapping[str, Tensor], *layers: str) -> None:
    """Fills a convolution and its batch norm from the layers of these names."""
    for own, theirs in zip(module.children(), layers, strict=False):
        own.load_state_dict({name: weights[f"{theirs}.{name}"] for name in own.state_dict()})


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
