"""The second stage: choose the channels that the index keeps, and write the network's files."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from scipy import linalg
from torch import Tensor

from pathrag.tissue.constants import GLASS_FILE, ONNX_FILE
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import CURRENT_FEATURES, FeatureSet
from recipes.tissue.fields import Pixels
from recipes.tissue.fitting import KindNet
from recipes.tissue.network import FLOAT_FILE, HIDDEN_WIDTH, FeatureNet, doubled
from recipes.tissue.patches import PatchMaker
from recipes.tissue.sources import GLASS_RGB

_LEAST_LEVELS, _MOST_LEVELS = 1.5, 3.5
"""The deviations of the weakest and the strongest channel. They set the size of the index."""
_TWIN_PX, _RIM_CELLS = 128, 3
_SHRINKAGE = 0.1


@torch.no_grad()
def with_projection(trained: Mapping[str, KindNet], patches: PatchMaker, places: int) -> FeatureNet:
    """Each member's logits, and what else tells one place from another whatever its stain."""
    network = FeatureNet({name: each.member for name, each in trained.items()}).eval()
    middle, means, cells = slice(_RIM_CELLS, -_RIM_CELLS), [], []
    for _ in range(places):
        hidden, fine, coarse = network.layers(torch.from_numpy(np.stack(patches.twins(_TWIN_PX))))
        planes = torch.cat([hidden, fine, doubled(coarse)], dim=1)[..., middle, middle]
        means.append(planes.mean(dim=(0, 2, 3)))
        cells.append(planes[..., ::3, ::3].movedim(1, -1).flatten(0, 2))
    centres, rows = torch.stack(means).double(), torch.stack(cells).double()
    covariance, within = rows.flatten(0, 1).T.cov(), (rows - centres[:, None]).flatten(0, 1).T.cov()
    parts = []
    for number, each in enumerate(trained.values()):
        weights = each.kinds.weight[:, :, 0, 0].double()
        logits = torch.zeros(len(covariance), len(weights), dtype=torch.float64)
        logits[number * HIDDEN_WIDTH :][:HIDDEN_WIDTH] = (weights - weights.mean(dim=0)).T
        parts.append(_components(logits, covariance, CURRENT_FEATURES.kind_width // len(trained)))
    kinds = torch.cat(parts, dim=1)
    projection = torch.cat([kinds, _telling(kinds, centres.T.cov(), within)], dim=1)
    layers = network.from_hidden, network.from_fine, network.from_coarse
    for layer, part in zip(
        layers, projection.split([it.in_channels for it in layers]), strict=True
    ):
        layer.weight.copy_(part.T[:, :, None, None])
    network.get_parameter("from_hidden.bias").copy_(-centres.mean(dim=0) @ projection)
    return network


def _components(directions: Tensor, covariance: Tensor, count: int) -> Tensor:
    """The strongest combinations of the columns of `directions`, scaled to levels."""
    variances, axes = torch.linalg.eigh(directions.T @ covariance @ directions)
    deviations, axes = variances.flip(0)[:count].sqrt(), axes.flip(1)[:, :count]
    levels = (deviations / deviations[-1] * _LEAST_LEVELS).clamp(max=_MOST_LEVELS)
    return torch.as_tensor(directions @ axes * levels / deviations)


def _telling(kinds: Tensor, between: Tensor, within: Tensor) -> Tensor:
    """The directions that vary most between places for how they vary within one, beyond `kinds`."""
    told = between @ kinds
    untold = between - told @ torch.linalg.solve(kinds.T @ told, told.T)
    noise = within + torch.diag(within.diag() * _SHRINKAGE + 1e-6)
    axes = torch.from_numpy(linalg.eigh(untold.numpy(), noise.numpy())[1])
    axes = axes.flip(1)[:, : CURRENT_FEATURES.general_width]
    return _components(axes, between + within, CURRENT_FEATURES.general_width)


def write_network(network: FeatureNet, images: list[Pixels], folder: Path) -> FeatureSet:
    """Writes both forms of the network. `images` set the ranges of the 8-bit values."""
    _write_onnx(network, images, folder / ONNX_FILE)
    weights = {
        name: (value.half() if value.ndim == 4 else value).contiguous()
        for name, value in network.state_dict().items()
    }
    save_file(weights, folder / FLOAT_FILE, {"format_version": "2"})
    features = replace(CURRENT_FEATURES, folder=folder)
    glass = np.full((512, 512, 3), GLASS_RGB, np.uint8)
    row = TissueExtractor(features=features).features_batch([glass])[0][32, 32]
    (folder / GLASS_FILE).write_text(json.dumps(row.tolist()) + "\n", "utf-8")
    return features


def _write_onnx(network: FeatureNet, images: list[Pixels], path: Path) -> None:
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
        # The decoders are little work, and stay in floats.
        names = [node.name for node in onnx.load(floats).graph.node]
        quantization.quantize_static(
            floats,
            path,
            Calibration(),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # CPUs without VNNI add pairs of products in 16 bits.
            nodes_to_quantize=[name for name in names if "/trunk/" in name],
            extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.05},
        )
