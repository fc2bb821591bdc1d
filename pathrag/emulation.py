"""Runs a quantised ONNX graph in torch's floats, since GPUs have no kernels for it.

The original weights would give other results than the quantised network does on a CPU. So the
integers are held in float32, where their products and sums are exact (also with the TF32 inputs
of recent NVIDIA cards), and each layer is rounded as ONNX Runtime rounds it.
"""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional


class EmulatedGraph:
    """Knows the operators of the nuclei and tissue networks, in uint8, and those of a ResNet."""

    def __init__(self, model: bytes, device: torch.device | str) -> None:
        graph = onnx.load_from_string(model).graph
        self._device = device
        self._input, self._outputs = graph.input[0].name, [each.name for each in graph.output]
        self._constants = {each.name: self._tensor(each) for each in graph.initializer}
        self._steps = []
        for node in graph.node:
            options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            if node.op_type == "Constant":
                self._constants[node.output[0]] = self._tensor(options["value"])
            else:
                self._steps.append((node, _OPERATORS[node.op_type], options))
        self._last_reader = {name: node for node, *_ in self._steps for name in node.input}

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """The graph's outputs as float32 on the device, for its one input."""
        values: dict[str, Any] = self._constants | {self._input: pixels.to(self._device).float()}
        for node, operator, options in self._steps:
            values[node.output[0]] = operator(*map(values.get, node.input), **options)
            for name in node.input:
                if self._last_reader[name] is node and name not in self._outputs:
                    values.pop(name, None)
        return [values[name] for name in self._outputs]

    def _tensor(self, constant: onnx.TensorProto) -> Tensor:
        tensor = torch.tensor(numpy_helper.to_array(constant))
        is_shape = tensor.dtype == torch.int64  # reading one from a GPU would stall it
        return tensor if is_shape else tensor.float().to(self._device)


def _saturated(levels: Tensor, zero: Tensor) -> Tensor:
    return levels.round_().add_(zero).clamp_(0, 255)


def _convolution(x: Tensor, weights: Tensor, bias: Tensor | None = None, **shape: Any) -> Tensor:
    top, left, bottom, right = shape["pads"]
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    dilations, groups = shape.get("dilations", 1), shape.get("group", 1)
    return functional.conv2d(x, weights, bias, shape["strides"], (top, left), dilations, groups)


def _quantised_convolution(*inputs: Tensor, **shape: Any) -> Tensor:
    x, x_scale, x_zero, weights, weight_scales, _, scale, zero, bias = inputs  # symmetric weights
    sums = _convolution(x - x_zero, weights, **shape).round_()  # Winograd's method is not exact
    factors = x_scale * weight_scales / scale
    return _saturated(sums.add_(bias[:, None, None]).mul_(factors.view(-1, 1, 1)), zero)


def _quantised_sum(*inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    return _saturated((a - a_zero) * (a_scale / scale) + (b - b_zero) * (b_scale / scale), zero)


def _reshaped(x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape([side or x.shape[axis] for axis, side in enumerate(shape.tolist())])


def _doubled(x: Tensor, *_: Tensor, **__: Any) -> Tensor:
    """The one use that the networks make of Resize."""
    return functional.interpolate(x, scale_factor=2.0, mode="bilinear")


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "BatchNormalization": lambda x, weight, bias, mean, variance: functional.batch_norm(
        x, mean, variance, weight, bias
    ),
    "Cast": lambda x, **_: x,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _convolution,
    "DequantizeLinear": lambda x, scale, zero: (x - zero).mul_(scale),
    "Div": torch.div,
    "Flatten": lambda x: x.flatten(1),
    "Gemm": lambda x, weights, bias: x @ weights + bias,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSwish": functional.hardswish,
    "MatMulInteger": lambda x, weights, zero: (x - zero) @ weights,
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Mul": torch.mul,
    "QLinearAdd": _quantised_sum,
    "QLinearConv": _quantised_convolution,
    "QuantizeLinear": lambda x, scale, zero: _saturated(x / scale, zero),
    "Relu": torch.relu,
    "Reshape": _reshaped,
    "Resize": _doubled,
    "Shape": lambda x: torch.tensor(x.shape),
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
}
