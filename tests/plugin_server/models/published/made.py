"""Small models in the published formats, whose right answers are known."""

import json
import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import save_file
from torch import nn

PATCH_PX = 128
MEAN, STD = [0.72, 0.57, 0.68], [0.11, 0.15, 0.11]


def write_card(path, **fields):
    lines = (f"{key} = {json.dumps(it)}\n" for key, it in fields.items() if it is not None)
    path.write_text("".join(lines))


def write_onnx(path, nodes, constants, shape=("N", 3, "H", "W"), dtype=TensorProto.FLOAT, **card):
    """A graph from "x" to "y", with its card. A field of None is left out."""
    graph = helper.make_graph(
        nodes,
        "made",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(it), name) for name, it in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    usual = {"pixel_size_um": 0.5, "patch_px": PATCH_PX, "input_max": 1}
    write_card(path.with_suffix(".toml"), **usual | card)
    return path


def dot_reader(path, channels=1, **card):
    """A classifier whose probabilities are the first channels of a patch's first pixel."""
    nodes = [
        helper.make_node("Slice", ["x", "starts", "ends", "axes"], ["dot"]),
        helper.make_node("Flatten", ["dot"], ["y"]),
    ]
    constants = {"starts": [0, 0, 0], "ends": [channels, 1, 1], "axes": [1, 2, 3]}
    usual = {"kind": "classifier", "class_names": ["Tumor"], "output": "probabilities"}
    return write_onnx(path, nodes, constants, **usual | card)


def dotted(pixels, probabilities):
    """The image with a dot for `dot_reader` in each patch: (rows, columns, channels), or less."""
    marked, dots = pixels.copy(), np.atleast_3d(probabilities)
    marked[::PATCH_PX, ::PATCH_PX, : dots.shape[2]] = np.rint(dots * 255)
    return marked


class _Block(nn.Module):
    def __init__(self, given, width, stride, bottleneck):
        super().__init__()
        out = width * 4 if bottleneck else width
        layers = [(given, width, 3, stride), (width, out, 3, 1)]
        if bottleneck:
            layers = [(given, width, 1, 1), (width, width, 3, stride), (width, out, 1, 1)]
        for number, (a, b, side, step) in enumerate(layers, 1):
            self.add_module(f"conv{number}", nn.Conv2d(a, b, side, step, side // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(b))
        self.depth, reshape = len(layers), nn.Conv2d(given, out, 1, stride, bias=False)
        self.downsample = nn.Sequential(*(reshape, nn.BatchNorm2d(out)) * (given != out))

    def forward(self, maps):
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu()))
        if self.depth == 3:
            change = self.bn3(self.conv3(change.relu()))
        return (change + self.downsample(maps)).relu()


class _PreactivatedBlock(nn.Module):
    def __init__(self, given, width, stride, _):
        super().__init__()
        self.bn1, self.conv1 = (
            nn.BatchNorm2d(given),
            nn.Conv2d(given, width, 3, stride, 1, bias=False),
        )
        self.bn2, self.conv2 = nn.BatchNorm2d(width), nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.shortcut = nn.Sequential(
            *[nn.Conv2d(given, width, 1, stride, bias=False)] * (stride > 1)
        )

    def forward(self, maps):
        active = self.bn1(maps).relu()
        change = self.conv2(self.bn2(self.conv1(active)).relu())
        return change + (self.shortcut(active) if self.shortcut else maps)


def narrow_resnet(architecture, outputs, seed=0):
    """A network of that layout with few channels, random weights, and norms that matter."""
    torch.manual_seed(seed)
    preactivated, bottleneck = architecture.startswith("preact"), architecture.endswith("50")
    network, given = nn.Sequential(), 4
    network.add_module("conv1", nn.Conv2d(3, given, 7, 2, 3, bias=False))
    if not preactivated:
        network.add_module("bn1", nn.BatchNorm2d(given))
        network.add_module("relu", nn.ReLU())
    network.add_module("maxpool", nn.MaxPool2d(3, 2, 1))
    for stage, count in enumerate((3, 4, 6, 3)):
        blocks, width = [], 4 * 2**stage
        for number in range(count):
            kind = _PreactivatedBlock if preactivated else _Block
            blocks.append(kind(given, width, 2 if stage and not number else 1, bottleneck))
            given = width * 4 if bottleneck else width
        network.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
    network.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    network.add_module("linear" if preactivated else "fc", nn.Linear(given, outputs))
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.momentum = 1
        nn.init.uniform_(norm.weight, 0.5, 1)
        nn.init.uniform_(norm.bias, -0.2, 0.2)
    with torch.no_grad():
        network(torch.randn(4, 3, 64, 64) * 2)
    return network.eval()


def write_wsinfer(folder, architecture="resnet34", names=("Other", "Tumor"), seed=0, **config):
    """A folder in WSInfer's format with both kinds of weights. Returns the network."""
    folder.mkdir(parents=True, exist_ok=True)
    network = narrow_resnet(architecture, len(names), seed)
    save_file(network.state_dict(), folder / "model.safetensors")
    if config.pop("scripted", False):
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(network, torch.zeros(1, 3, 64, 64))
            traced.save(str(folder / "torchscript_model.pt"))
    usual = {
        "spec_version": "1.0",
        "architecture": architecture,
        "num_classes": len(names),
        "class_names": names,
        "patch_size_pixels": 350,
        "spacing_um_px": 0.25,
        "transform": [
            {"name": "Resize", "arguments": {"size": 64}},
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}},
        ],
    }
    (folder / "config.json").write_text(json.dumps(usual | config))
    return network
