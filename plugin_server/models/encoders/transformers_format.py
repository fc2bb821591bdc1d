"""Loading an encoder in the format of transformers. This runs in a worker."""

from typing import Any

import torch
import transformers
from transformers.image_processing_base import ImageProcessingMixin

from plugin_server.models.encoders.checkpoint import Backbone, check_weights, with_mean
from plugin_server.models.encoders.presets import IMAGENET, EncoderPreset, PixelScaling


def load_transformers(preset: EncoderPreset, local_files_only: bool) -> Backbone:
    model, report = transformers.AutoModel.from_pretrained(
        preset.source,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are reported by name
        trust_remote_code=False,
        local_files_only=local_files_only,
    )
    # transformers gives random values to whatever the checkpoint lacks, and drops what is spare.
    heads = _heads(model) if report["unexpected_keys"] else set()
    check_weights(
        missing=[name for name in report["missing_keys"] if not name.startswith("pooler.")],
        unused=[name for name in report["unexpected_keys"] if name.split(".")[0] not in heads],
        misshapen=[name for name, *_ in report["mismatched_keys"]],
    )
    has_pooler = not report["missing_keys"]

    def encode(pixels: torch.Tensor) -> Any:
        if hasattr(model, "get_text_features"):
            output = model.get_image_features(pixel_values=pixels)
            return getattr(output, "pooler_output", output)
        output = model(pixel_values=pixels)
        tokens, pooled = output.last_hidden_state, output.get("pooler_output")
        if preset.pooling == "class token and mean":
            return with_mean(tokens, 1)
        if preset.pooling == "own" and has_pooler and pooled is not None:
            return pooled.flatten(1)
        return tokens[:, 0] if tokens.ndim == 3 else tokens.mean(dim=(2, 3))

    return Backbone(model, encode, *_inputs(preset, local_files_only), preset.resampling)


def _heads(model: Any) -> set[str]:
    """The parts, such as a classifier, that the checkpoint's own class puts after the encoder."""
    stated = next(iter(model.config.architectures or ()), "")
    if not hasattr(transformers, stated):
        return set()
    with torch.device("meta"):
        whole = getattr(transformers, stated)(model.config)
    parts = {name for name, _ in whole.named_children()} - {whole.base_model_prefix}
    return parts - {name for name, _ in model.named_children()}


def _inputs(preset: EncoderPreset, local_files_only: bool) -> tuple[int, PixelScaling]:
    """The side and the normalisation of the model's images."""
    if preset.side_px and preset.normalisation:
        return preset.side_px, preset.normalisation
    stated, _ = ImageProcessingMixin.get_image_processor_dict(
        preset.source, local_files_only=local_files_only
    )
    size = (stated.get("do_center_crop") and stated.get("crop_size")) or stated["size"]
    side_px = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    mean = stated.get("image_mean", IMAGENET.mean)
    return side_px, PixelScaling(mean, stated.get("image_std", IMAGENET.deviation))
