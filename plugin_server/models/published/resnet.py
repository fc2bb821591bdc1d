"""A ResNet's tensors as an ONNX graph, so that running it takes no code from its publisher.

The tensors have torchvision's and timm's names, or those of the pre-activation ResNet of
WSInfer's pancreas model.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_FIRST_BOTTLENECK_DEPTH = 50
_NAME = re.compile(r"(preact)?resnet(18|34)(?:\.\w+)?|()resnet(50|101|152)(?:\.\w+)?")
_OF_A_NORM = "weight", "bias", "running_mean", "running_var"
_EPSILON = 1e-5
_INPUT = "input"
Tensors = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class _Step:
    operator: str
    inputs: tuple[str, ...]
    output: str
    layer: str = ""
    norm: str = ""
    stride: int = 1


@dataclass
class _Steps:
    """A network's operations in order. Each method adds some, and names their result."""

    steps: list[_Step] = field(default_factory=list)

    def add(self, operator: str, *inputs: str, **options: Any) -> str:
        self.steps.append(_Step(operator, inputs, f"value{len(self.steps)}", **options))
        return self.steps[-1].output

    def conv(self, value: str, layer: str, norm: str = "", stride: int = 1) -> str:
        return self.add("Conv", value, layer=layer, norm=norm, stride=stride)

    def block(self, value: str, at: str, strides: tuple[int, ...], reshapes: bool) -> str:
        change = value
        for number, stride in enumerate(strides, 1):
            change = self.add("Relu", change) if number > 1 else change
            change = self.conv(change, f"{at}.conv{number}", f"{at}.bn{number}", stride)
        if reshapes:
            value = self.conv(value, f"{at}.downsample.0", f"{at}.downsample.1", max(strides))
        return self.add("Relu", self.add("Add", change, value))

    def preactivated_block(self, value: str, at: str, stride: int) -> str:
        active = self.add("Relu", self.add("BatchNormalization", value, norm=f"{at}.bn1"))
        change = self.add("Relu", self.conv(active, f"{at}.conv1", f"{at}.bn2", stride))
        if stride > 1:
            value = self.conv(active, f"{at}.shortcut.0", stride=stride)
        return self.add("Add", self.conv(change, f"{at}.conv2"), value)


def _steps(architecture: str) -> list[_Step]:
    if not (named := _NAME.fullmatch(architecture.lower())):
        return []
    preactivated, depth, net = bool(named[1]), int(named[2] or named[4]), _Steps()
    bottleneck = depth >= _FIRST_BOTTLENECK_DEPTH
    value = net.conv(_INPUT, "conv1", "" if preactivated else "bn1", 2)
    value = net.add("MaxPool", value if preactivated else net.add("Relu", value))
    for stage, blocks in enumerate(_BLOCKS[depth], 1):
        for number in range(blocks):
            at, stride = f"layer{stage}.{number}", 2 if stage > 1 and not number else 1
            if preactivated:
                value = net.preactivated_block(value, at, stride)
            elif bottleneck:
                value = net.block(value, at, (1, stride, 1), not number)
            else:
                value = net.block(value, at, (stride, 1), stride > 1)
    value = net.add("Flatten", net.add("GlobalAveragePool", value))
    net.add("Gemm", value, layer="linear" if preactivated else "fc")
    return net.steps


def tensor_names(architecture: str) -> set[str]:
    """The tensors that the architecture is made of. Empty if it cannot be built."""
    names = set()
    for step in _steps(architecture):
        names |= {f"{step.layer}.weight"} if step.layer else set()
        names |= {f"{step.layer}.bias"} if step.operator == "Gemm" else set()
        names |= {f"{step.norm}.{part}" for part in _OF_A_NORM if step.norm}
    return names


def onnx_graph(architecture: str, tensors: Tensors, side_px: int) -> bytes:
    """The network for float32 (N, 3, `side_px`, `side_px`), which gives (N, classes) logits."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, steps = [], _steps(architecture)
    constants: list[TensorProto] = []
    for step in steps:
        arrays, options = _parameters(step, tensors)
        names = [f"{step.output}.{number}" for number in range(len(arrays))]
        constants += map(numpy_helper.from_array, [it.astype(np.float32) for it in arrays], names)
        inputs = [*step.inputs, *names]
        nodes.append(helper.make_node(step.operator, inputs, [step.output], **options))
    given = helper.make_tensor_value_info(_INPUT, TensorProto.FLOAT, ["N", 3, side_px, side_px])
    logits = helper.make_tensor_value_info(steps[-1].output, TensorProto.FLOAT, ["N", "classes"])
    graph = helper.make_graph(nodes, architecture, [given], [logits], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def _parameters(step: _Step, tensors: Tensors) -> tuple[list[NDArray[Any]], dict[str, Any]]:
    """A step's constant inputs and its attributes. A norm is folded into its convolution."""
    norm = [tensors[f"{step.norm}.{part}"].astype(np.float32) for part in _OF_A_NORM if step.norm]
    match step.operator:
        case "Conv":
            kernels = tensors[f"{step.layer}.weight"]
            options = {"strides": [step.stride] * 2, "pads": [kernels.shape[-1] // 2] * 4}
            if not norm:
                return [kernels], options
            weight, bias, mean, variance = norm
            scale = weight / np.sqrt(variance + _EPSILON)
            return [kernels * scale[:, None, None, None], bias - mean * scale], options
        case "Gemm":
            return [tensors[f"{step.layer}.weight"].T, tensors[f"{step.layer}.bias"]], {}
        case "MaxPool":
            return [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    return norm, {}
