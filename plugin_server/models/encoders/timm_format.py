"""Loading an encoder in the format of timm. This runs in a worker, and needs the extra `timm`."""

from functools import partial
from typing import Any

import timm
import torch
from accelerate import init_empty_weights
from safetensors.torch import load_file

from plugin_server.models.encoders.checkpoint import (
    Backbone,
    check_weights,
    checkpoint_file,
    with_mean,
)
from plugin_server.models.encoders.presets import EncoderPreset, PixelScaling, TimmNetwork


def load_timm(preset: EncoderPreset, local_files_only: bool) -> Backbone:
    """The network is the preset's, or without one that of the checkpoint's `config.json`."""
    file = partial(checkpoint_file, preset.source, local_files_only=local_files_only)
    with init_empty_weights():  # drawing a billion random weights takes minutes
        if preset.timm:
            model = build(preset.timm)
        else:
            model = timm.create_model(f"local-dir:{file('config.json').parent}")
    path = file("model.safetensors", "pytorch_model.bin")
    if path.suffix == ".safetensors":
        weights = load_file(path)
    else:
        weights = torch.load(path, "cpu", weights_only=True)
    wanted = model.state_dict()
    check_weights(
        missing=wanted.keys() - weights.keys(),
        unused=weights.keys() - wanted.keys(),
        misshapen=[
            name for name in wanted.keys() & weights if wanted[name].shape != weights[name].shape
        ],
    )
    model.load_state_dict(weights, assign=True)

    def encode(pixels: torch.Tensor) -> Any:
        features = model.forward_features(pixels)
        if preset.pooling == "class token and mean":
            return with_mean(features, model.num_prefix_tokens)
        if preset.pooling == "own":
            features = model.forward_head(features, pre_logits=True)
        if features.ndim == 4:
            raise ValueError("its config.json names no global_pool")
        return features[:, 0] if features.ndim == 3 else features

    if preset.side_px and preset.normalisation:
        return Backbone(model, encode, preset.side_px, preset.normalisation, preset.resampling)
    stated = model.pretrained_cfg
    scaling = PixelScaling(stated["mean"], stated["std"])
    return Backbone(model, encode, stated["input_size"][-1], scaling, stated["interpolation"])


def build(network: TimmNetwork) -> Any:
    """The network, without its weights."""
    arguments: dict[str, Any] = dict(network.arguments)
    if network.swiglu:
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    return timm.create_model(network.architecture, num_classes=0, **arguments)
