"""The nuclei network quantised to int8, on ONNX Runtime: twice as fast on a CPU as in floats.

The graph is built here because torch's export with ONNX Runtime's quantiser gives one that takes
half as long again. That leaves the first convolution on a slow kernel, normalises the pixels in
floats, and either rounds the heat map to bytes or runs the head in floats.
"""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from pathrag.nuclei.contours import RAYS
from pathrag.nuclei.looks import cells_around
from pathrag.nuclei.model_file import (
    CONTOURS,
    FEATURE_WIDTH,
    LOG_LIMIT,
    MEAN,
    SPREAD,
    STRIDE,
    USUAL_RADIUS_PX,
    NucleiModelFile,
)
from pathrag.nuclei.table import Floats

# Its official builds report to their maker unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_LARGEST_WEIGHT = 63
"""Seven bits, because CPUs without VNNI add pairs of products in 16 bits, which must not clip."""
_STRIDES = {"down4.1.0": 2, "down8.0.0": 2, "down16.0.0": 2}
_DILATIONS = {"context.1.0": 2}
"""As in `NucleiNet`. The file does not hold them, and the other convolutions have 1."""


class _Value(NamedTuple):
    """Names in the graph: bytes, and the scale and zero that make numbers of them."""

    name: str
    scale: str
    zero: str


class QuantisedNetwork:
    """Each call runs on the calling thread alone, and any number of threads may call."""

    def __init__(self, model: NucleiModelFile) -> None:
        graph = _Graph(model)
        self._network = _session(graph.model())
        self._contours = _session(graph.contour_model())

    def __call__(self, rgb: NDArray[np.uint8]) -> tuple[Floats, NDArray[np.uint8]]:
        """The maps of `NucleiNet` and the coded features (H/4, W/4, 32) of an image (H, W, 3).

        Its sides are multiples of 16.
        """
        maps, features = self._network.run(None, {"rgb": rgb[None]})
        return maps[0], features[0]

    def radii_px(self, features: NDArray[np.uint8], xy_px: Floats) -> Floats:
        """What the model's `ContourHead` gives for centres (N, 2) in one image's features."""
        around = cells_around(features, xy_px).reshape(-1, 9 * FEATURE_WIDTH)
        inputs = {"around": around, "offsets": xy_px - (np.floor(xy_px / STRIDE) + 0.5) * STRIDE}
        logs = self._contours.run(None, inputs)[0]
        radii: Floats = USUAL_RADIUS_PX * np.exp(logs.clip(-LOG_LIMIT, LOG_LIMIT))
        return radii


def network_graph(model: NucleiModelFile) -> bytes:
    """The ONNX model that `QuantisedNetwork` runs. It takes a batch of any size."""
    return _Graph(model).model()


def feature_scale(model: NucleiModelFile) -> float:
    """The value of one level of the coded features, whose zero is 0 since they follow a ReLU."""
    return model.ranges["after up4.1.0"][1] / 255


def _session(model: bytes) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False  # sizes vary
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class _Graph:
    def __init__(self, model: NucleiModelFile) -> None:
        self._arrays, self._ranges = model.arrays, model.ranges
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._scales: dict[str, np.float32] = {}

    def model(self) -> bytes:
        """The steps of `NucleiNet.forward`."""
        fine = self._part("down4.2", self._part("down4.1", self._first("down4.0.0", "rgb")))
        middle = self._part("down8", fine)
        coarse = self._part("down16", middle)
        coarse = self._sum("narrow16", coarse, self._part("context", coarse))
        middle = self._sum("up8.0", middle, self._doubled(self._part("narrow16", coarse)))
        narrowed = self._part("narrow8", self._part("up8", middle))
        features = self._part("up4", self._sum("up4.0.0", fine, self._doubled(narrowed)))
        pixels = features._replace(name=self._node("Transpose", features.name, perm=[0, 2, 3, 1]))
        outputs = [
            (self._head(pixels), TensorProto.FLOAT, [1, "c", "h", "w"]),
            (pixels.name, TensorProto.UINT8, [1, "h", "w", FEATURE_WIDTH]),
        ]
        return self._finished([("rgb", TensorProto.UINT8, [1, "H", "W", 3])], outputs)

    def contour_model(self) -> bytes:
        """The layers of `ContourHead`, in floats, on the coded features that `model` gives."""
        around = self._node("DequantizeLinear", "around", *self._coding_for("after up4.1.0"))
        value = self._node("Concat", around, "offsets", axis=1)
        for number in (0, 2, 4):
            layer = map(self._constant, self._parameters(f"{CONTOURS}layers.{number}"))
            value = self._node(
                "Gemm", self._node("Relu", value) if number else value, *layer, transB=1
            )
        inputs = [
            ("around", TensorProto.UINT8, ["N", 9 * FEATURE_WIDTH]),
            ("offsets", TensorProto.FLOAT, ["N", 2]),
        ]
        return self._finished(inputs, [(value, TensorProto.FLOAT, ["N", RAYS])])

    def _finished(self, *ends: list[Any]) -> bytes:
        """The nodes so far as a model with these inputs and outputs. The next starts empty."""
        inputs, outputs = ([helper.make_tensor_value_info(*end) for end in side] for side in ends)
        graph = helper.make_graph(self._nodes, "nuclei", inputs, outputs, self._constants)
        self._nodes, self._constants = [], []
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())

    def _first(self, name: str, rgb: str) -> _Value:
        """Three channels take a slow kernel, so four pixels go in as twelve, and two come out."""
        weights, bias = self._parameters(name)
        wide = np.zeros((2, *weights.shape[:3], 8), np.float32)
        wide[0, ..., 3:6] = wide[1, ..., 5:8] = weights
        wide = wide.reshape(-1, 3, 3, 2, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 3, 2)
        value = _Value(self._planes(rgb, 12), *self._coding(1 / SPREAD, MEAN))
        shape = {"strides": [2, 1], "pads": [1, 1, 1, 0]}
        value = self._convolution(name, value, wide, np.tile(bias, 2), **shape)
        pairs = self._node("Transpose", value.name, perm=[0, 2, 3, 1])
        return value._replace(name=self._planes(pairs, len(bias)))

    def _planes(self, pixels: str, channels: int) -> str:
        regrouped = self._node("Reshape", pixels, self._constant(np.array([0, 0, -1, channels])))
        return self._node("Transpose", regrouped, perm=[0, 3, 1, 2])

    def _part(self, part: str, value: _Value) -> _Value:
        """The convolutions whose names begin with `part`, in order."""
        for key in sorted(self._arrays):
            if key.startswith(f"{part}.") and self._arrays[key].ndim == 4:
                name = key.removesuffix(".weight")
                weights, bias = self._parameters(name)
                stride, dilation = _STRIDES.get(name, 1), _DILATIONS.get(name, 1)
                shape = {"strides": [stride] * 2, "dilations": [dilation] * 2}
                pads = [dilation * (weights.shape[-1] // 2)] * 4
                value = self._convolution(name, value, weights, bias, pads=pads, **shape)
        return value

    def _convolution(
        self, name: str, value: _Value, weights: Floats, bias: Floats, **shape: Any
    ) -> _Value:
        """A ReLU needs no step of its own: the range after it starts at zero, and bytes clip."""
        whole, scales = _rounded(weights)
        zeros = np.zeros(len(scales), np.int8)
        kernel = self._constant(whole), self._constant(scales), self._constant(zeros)
        offsets = np.rint(bias / (scales * self._scales[value.scale])).astype(np.int32)
        coding = self._coding_for(f"after {name}")
        inputs = *value, *kernel, *coding, self._constant(offsets)
        return _Value(self._node("QLinearConv", *inputs, **shape), *coding)

    def _sum(self, reader: str, *values: _Value) -> _Value:
        coding = self._coding_for(f"before {reader}")
        total = self._node("Add", *(self._node("DequantizeLinear", *value) for value in values))
        return _Value(self._node("QuantizeLinear", total, *coding), *coding)

    def _doubled(self, value: _Value) -> _Value:
        """Each pixel and then each row is written twice, which is far quicker than `Resize`."""
        pixels = self._node("Transpose", value.name, perm=[0, 2, 3, 1])
        size = self._node("Shape", pixels)
        wide = self._node("Concat", pixels, pixels, axis=3)
        size = self._node("Mul", size, self._constant(np.array([1, 2, 2, 1])))
        doubled = self._node("Reshape", self._node("Concat", wide, wide, axis=2), size)
        return value._replace(name=self._node("Transpose", doubled, perm=[0, 3, 1, 2]))

    def _head(self, features: _Value) -> str:
        """Its sums are not rounded to bytes, which would make neighbours equal on a peak."""
        weights, bias = self._parameters("head")
        whole, scales = _rounded(weights)
        matrix = self._constant(whole[:, :, 0, 0].T)
        sums = self._node("MatMulInteger", features.name, matrix, features.zero)
        maps = self._node(
            "Cast", self._node("Transpose", sums, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT
        )
        factors = self._constant(scales[:, None, None] * self._scales[features.scale])
        return self._node(
            "Add", self._node("Mul", maps, factors), self._constant(bias[:, None, None])
        )

    def _coding_for(self, place: str) -> tuple[str, str]:
        low, high = self._ranges[place]
        scale = max(high - low, 1e-6) / 255
        return self._coding(scale, round(-low / scale))

    def _coding(self, scale: float, zero: int) -> tuple[str, str]:
        name = self._constant(np.array(scale, np.float32))
        self._scales[name] = np.float32(scale)
        return name, self._constant(np.array(zero, np.uint8))

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant {len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value {len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _parameters(self, name: str) -> tuple[Floats, Floats]:
        """A layer's weights and bias. A layer without a bias has its batch norm folded in."""
        weights = self._arrays[f"{name}.weight"]
        if f"{name}.bias" in self._arrays:
            return weights, self._arrays[f"{name}.bias"]
        gain, shift, mean, variance = (
            self._arrays[f"{name.removesuffix('0')}1.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        factor = 1 / np.sqrt(variance + np.float32(1e-5))
        return weights * (gain * factor)[:, None, None, None], -mean * factor * gain + shift


def _rounded(weights: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Whole-number weights, and the scale of each output channel."""
    scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3)), 1e-5) / _LARGEST_WEIGHT
    return np.rint(weights / scales[:, None, None, None]).astype(np.int8), scales
