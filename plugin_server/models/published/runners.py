"""A published network in a worker: from patches to what the network makes of them."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plugin_server.core.geometry import Rgb
from plugin_server.models.published import resnet
from plugin_server.models.published.model import Network
from plugin_server.workers.task import Worker

Output = NDArray[np.float32]
Finish = Callable[[Output], Output]
"""Reduces the network's output for one patch to what is kept of it."""
_PIXELS_AT_ONCE = 1 << 21
"""Of the patches that are in a network together, which bounds its memory."""
_GPU_PROVIDERS = "CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider"
_CPU_PROVIDER = "CPUExecutionProvider"
_INPUT_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}


class Runner(Protocol):
    def run(self, patches: Sequence[Rgb], finish: Finish, worker: Worker) -> list[Output]:
        """The finished output for each patch."""


def load_runner(network: Network, device: str) -> Runner:
    """Raises a `ValueError`, or a library's own error, if the file does not fit its card."""
    content, weights = network.weights.read(), network.weights
    if weights.format == "torchscript":
        return _InTorch(network, device, _scripted(content, device))
    if weights.format == "onnx":
        _check_whole(content)
        return _InOnnxRuntime(network, device, content)
    from safetensors.numpy import load

    graph = resnet.onnx_graph(weights.architecture, load(content), network.input_px)
    if device == "cpu":
        return _InOnnxRuntime(network, device, graph)
    from pathrag.emulation import EmulatedGraph  # ONNX Runtime's usual build has no GPU provider

    emulated = EmulatedGraph(graph, device)
    return _InTorch(network, device, lambda batch: emulated(batch)[0])


def providers_for(device: str, available: Sequence[str]) -> list[Any]:
    """ONNX Runtime's providers for a worker's device, the preferred one first."""
    kind, _, number = device.partition(":")
    gpus = [name for name in _GPU_PROVIDERS if kind == "cuda" and name in available]
    return [*((name, {"device_id": int(number or 0)}) for name in gpus[:1]), _CPU_PROVIDER]


class _InOnnxRuntime:
    """On a CPU each core takes a patch of its own, unless the patches are large."""

    def __init__(self, network: Network, device: str, graph: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It must be set before the import.
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        providers = providers_for(device, onnxruntime.get_available_providers())
        cores, at_once = os.cpu_count() or 1, _at_once(network)
        self._threads = min(cores, at_once) if providers == [_CPU_PROVIDER] else 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cores // self._threads, 3
        self._network = network
        self._session = onnxruntime.InferenceSession(graph, options, providers)
        self._input, *others = self._session.get_inputs()
        shape, side = self._input.shape, network.input_px
        self._channels_last = shape[1:2] != [3] and shape[3:] == [3]
        wanted = [side, side, 3] if self._channels_last else [3, side, side]
        fits = len(shape) == 4 and all(
            given == size or not isinstance(given, int)
            for given, size in zip(shape[1:], wanted, strict=True)
        )
        if others or not fits or self._input.type not in _INPUT_TYPES:
            raise ValueError(
                f"it takes {self._input.type} {shape}{' and more' * bool(others)}, and not just a "
                f"batch of RGB images of {side} px"
            )
        if self._input.type == "tensor(uint8)" and (any(network.mean) or {*network.std} != {1}):
            raise ValueError("it takes bytes, so it needs input_max = 255, and no mean or std")
        self._fixed_batch = shape[0] if isinstance(shape[0], int) else 0
        self._batch = self._fixed_batch or (1 if providers == [_CPU_PROVIDER] else at_once)

    def run(self, patches: Sequence[Rgb], finish: Finish, worker: Worker) -> list[Output]:
        output = self._session.get_outputs()[0].name

        def of_batch(start: int) -> list[Output]:
            worker.check()
            own = list(patches[start : start + self._batch])
            images = _normalised(own + own[:1] * (self._fixed_batch - len(own)), self._network)
            images = images.transpose(0, 2, 3, 1) if self._channels_last else images
            given = np.ascontiguousarray(images, _INPUT_TYPES[self._input.type])
            [found] = self._session.run([output], {self._input.name: given})
            return _finished(found, len(given), finish)[: len(own)]

        with ThreadPoolExecutor(self._threads, "patches") as threads:
            batches = threads.map(of_batch, range(0, len(patches), self._batch))
            return [each for batch in batches for each in batch]


class _InTorch:
    def __init__(self, network: Network, device: str, forward: Callable[[Any], Any]) -> None:
        self._network, self._device, self._forward = network, device, forward
        self._batch = min(_at_once(network), 8 if device == "cpu" else 64)

    def run(self, patches: Sequence[Rgb], finish: Finish, worker: Worker) -> list[Output]:
        import torch

        def of_batch(own: Sequence[Rgb]) -> list[Output]:
            worker.check()
            images = torch.from_numpy(_normalised(own, self._network)).to(self._device)
            with torch.no_grad():
                return _finished(self._forward(images).cpu().numpy(), len(own), finish)

        batches = (patches[at : at + self._batch] for at in range(0, len(patches), self._batch))
        return [each for own in batches for each in worker.in_batches("patches", of_batch, own)]


def _scripted(content: bytes, device: str) -> Callable[[Any], Any]:
    import torch

    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        module: torch.nn.Module = torch.jit.load(io.BytesIO(content), map_location=device)
    return module.eval()


def _check_whole(content: bytes) -> None:
    """Weights in a second file would escape the digest."""
    import onnx

    tensors = onnx.load_from_string(content).graph.initializer
    if any(each.data_location == onnx.TensorProto.EXTERNAL for each in tensors):
        raise ValueError(
            "its weights are in a second file, which onnx.save(onnx.load(path), path) joins to it"
        )


def _at_once(network: Network) -> int:
    return max(_PIXELS_AT_ONCE // network.input_px**2, 1)


def _normalised(patches: Sequence[Rgb], network: Network) -> NDArray[np.float32]:
    """As (N, 3, side, side)."""
    images = np.stack(patches).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    images -= np.array(network.mean, np.float32)[:, None, None]
    images /= np.array(network.std, np.float32)[:, None, None]
    return images


def _finished(found: Any, count: int, finish: Finish) -> list[Output]:
    outputs = np.asarray(found)
    if outputs.dtype.kind != "f" or outputs.shape[:1] != (count,):
        raise ValueError(
            f"it gives {outputs.dtype} {outputs.shape} for {count} patches, and not scores for each"
        )
    return [finish(each) for each in outputs.astype(np.float32, copy=False)]
