"""The second stage: choose the channels that the index keeps, and write the network's files."""

import os
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor

from pathrag.tissue.constants import EIGHT_BIT_FILE, FLOAT_FILE
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import GENERAL_CHANNELS, KIND_CHANNELS
from pathrag.tissue.network import TissueFeatureNet, TissueNet, doubled, pooled
from pathrag.tissue.training.fields import Pixels

_CLEAN_GLASS = 242
_LEAST_LEVELS, _MOST_LEVELS = 1.3, 3.0
"""The deviations of the weakest and the strongest channel. They set the size of the index."""


@torch.no_grad()
def with_projection(body: TissueNet, images: list[Pixels]) -> TissueFeatureNet:
    """Adds principal components of the last layer, and of what the inner layers know besides."""
    samples = []
    for image in images:
        last, fine, coarse = body.layers(torch.from_numpy(image)[None].permute(0, 3, 1, 2).float())
        planes = torch.cat([last, pooled(fine), doubled(coarse)], dim=1)
        samples.append(planes[0, :, 2:-2:3, 2:-2:3].flatten(1).T)
    rows = torch.cat(samples).double()
    mean, covariance = rows.mean(dim=0), rows.T.cov()
    widths = [layer.shape[1] for layer in (last, fine, coarse)]
    identity = torch.eye(len(mean), dtype=torch.float64)
    kinds = _components(identity[:, : widths[0]], covariance, KIND_CHANNELS)
    inner = identity[:, widths[0] :] / (covariance.diag()[widths[0] :] + 1e-3).sqrt()
    explained = kinds @ torch.linalg.solve(
        kinds.T @ covariance @ kinds, kinds.T @ covariance @ inner
    )
    projection = torch.cat([kinds, _components(inner - explained, covariance, GENERAL_CHANNELS)], 1)
    network = TissueFeatureNet(body).eval()
    layers = network.from_hidden, network.from_fine, network.from_coarse
    for layer, part in zip(layers, projection.split(widths), strict=True):
        layer.weight.copy_(part.T[:, :, None, None])
    network.get_parameter("from_hidden.bias").copy_(-mean @ projection)
    return network


def _components(directions: Tensor, covariance: Tensor, channels: slice) -> Tensor:
    """The strongest combinations of the columns of `directions`, scaled to levels."""
    count = channels.stop - channels.start
    variances, axes = torch.linalg.eigh(directions.T @ covariance @ directions)
    deviations, axes = variances.flip(0)[:count].sqrt(), axes.flip(1)[:, :count]
    levels = (deviations / deviations[-1] * _LEAST_LEVELS).clamp(max=_MOST_LEVELS)
    return torch.as_tensor(directions @ axes * levels / deviations)


def write_network(network: TissueFeatureNet, images: list[Pixels], folder: Path) -> None:
    """Writes both forms of the network. `images` set the ranges of the 8-bit values."""
    _write_eight_bits(network, images, folder / EIGHT_BIT_FILE)
    glass = np.full((256, 256, 3), _CLEAN_GLASS, np.uint8)
    row = TissueExtractor(weights=folder).features_batch([glass])[0][16, 16]
    weights = {
        name: (value.half() if value.ndim == 4 else value).contiguous()
        for name, value in network.state_dict().items()
    }
    save_file(weights | {"glass": torch.tensor(row)}, folder / FLOAT_FILE, {"format_version": "1"})


def _write_eight_bits(network: TissueFeatureNet, images: list[Pixels], path: Path) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = ({"rgb": image[None]} for image in images)

        def get_next(self) -> dict[str, Pixels] | None:
            return next(self.feeds, None)

    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        floats = Path(scratch) / "floats.onnx"
        torch.onnx.export(
            network,
            (torch.from_numpy(images[0][None]),),
            floats,
            input_names=["rgb"],
            output_names=["levels"],
            dynamic_axes={"rgb": {1: "H", 2: "W"}, "levels": {1: "h", 2: "w"}},
            opset_version=17,
            dynamo=False,
        )
        # The decoder is a small part of the work, and stays in floats.
        trunk = "/stem/", "/stages.", "/MaxPool"
        names = [node.name for node in onnx.load(floats).graph.node]
        quantization.quantize_static(
            floats,
            path,
            Calibration(),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # CPUs without VNNI add pairs of products in 16 bits.
            nodes_to_quantize=[name for name in names if name.startswith(trunk) or name == "/Relu"],
            extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.05},
        )
