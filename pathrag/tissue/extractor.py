"""Makes the features of images. On a CPU, ONNX Runtime runs the network and torch is not loaded."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.constants import CELL_PX, ONNX_FILE, STRIDE_PX
from pathrag.tissue.features import (
    CURRENT_FEATURES,
    FEATURE_ZERO,
    Features,
    FeatureSet,
    colour_levels,
)

_Network = Callable[[NDArray[np.uint8]], NDArray[np.float32]]
_IMAGES_ON_A_DEVICE = 8
"""How many of one size go through the network together."""


class TissueExtractor:
    """Each call computes on the calling thread alone, and any number of threads may call."""

    def __init__(self, device: str = "cpu", features: FeatureSet = CURRENT_FEATURES) -> None:
        """Any `device` but "cpu" emulates the network in floats; "cpu:0" does so on the CPU.

        Earlier versions of the features are always made by ONNX Runtime.
        """
        in_torch = device != "cpu" and features is CURRENT_FEATURES
        folder = features.folder
        self._network = _in_torch(folder, device) if in_torch else _in_onnx(folder)
        self._images_a_pass = _IMAGES_ON_A_DEVICE if in_torch else 1

    def features_batch(
        self, images: Sequence[NDArray[np.uint8]], check: Callable[[], None] = lambda: None
    ) -> list[Features]:
        """The features of RGB images at `TISSUE_MPP`. `check` may raise, to stop between passes.

        A cell that the right or the bottom edge cuts short still has its row. Cells within
        `HALO_UM` of an edge are described from less than the network could see.
        """
        padded, found = list(map(_padded, images)), {}
        for shape in {image.shape for image in padded}:
            alike = [number for number, image in enumerate(padded) if image.shape == shape]
            for start in range(0, len(alike), self._images_a_pass):
                check()
                numbers = alike[start : start + self._images_a_pass]
                levels = self._network(np.stack([padded[number] for number in numbers]))
                for number, own in zip(numbers, levels, strict=True):
                    found[number] = _coded(own, padded[number])
        return [
            found[number][: -(-image.shape[0] // CELL_PX), : -(-image.shape[1] // CELL_PX)]
            for number, image in enumerate(images)
        ]


def _padded(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
        raise ValueError(f"Expected RGB bytes (H, W, 3), but got {image.dtype} {image.shape}.")
    extra = [(0, -side % STRIDE_PX) for side in image.shape[:2]]
    return np.pad(image, [*extra, (0, 0)], "symmetric") if np.any(extra) else image


def _coded(levels: NDArray[np.float32], image: NDArray[np.uint8]) -> Features:
    levels = np.concatenate([levels, colour_levels(image)], axis=2)
    return np.asarray(np.clip(np.rint(levels) + FEATURE_ZERO, 0, 255), np.uint8)


def _in_onnx(weights: Path) -> _Network:
    # Its official builds report to their maker unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    from pathrag.tissue.stems import with_quick_stems

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # Sizes vary.
    model = with_quick_stems((weights / ONNX_FILE).read_bytes())
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"rgb": pixels})[0]


def _in_torch(weights: Path, device: str) -> _Network:
    import torch

    from pathrag.emulation import EmulatedGraph

    graph = EmulatedGraph((weights / ONNX_FILE).read_bytes(), device)
    return lambda pixels: graph(torch.from_numpy(pixels))[0].cpu().numpy()
