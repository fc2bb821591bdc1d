"""An image encoder on a device. This runs in a worker, and imports torch."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from transformers.image_processing_base import ImageProcessingMixin

from plugin_server.core.geometry import Rgb
from plugin_server.core.jobs import Progress
from plugin_server.errors import CancelledError, RequestError, WorkerError
from plugin_server.models.encoders.presets import IMAGENET, EncoderPreset, PixelScaling
from plugin_server.models.language.loading import announcing_download
from plugin_server.models.language.presets import Preset


class EncoderNetwork:
    """Turns patches of tissue into vectors, and text too if the model has a text tower."""

    def __init__(self, preset: EncoderPreset, device: str, local_files_only: bool) -> None:
        self._preset, self._device = preset, device
        options: dict[str, Any] = {"local_files_only": local_files_only}
        model, report = transformers.AutoModel.from_pretrained(
            preset.source, output_loading_info=True, trust_remote_code=False, **options
        )
        # transformers gives random values to whatever the checkpoint lacks.
        missing = sorted(report["missing_keys"])
        if lacking := [name for name in missing if not name.startswith("pooler.")]:
            raise ValueError(f"its checkpoint lacks {lacking[0]}")
        self._has_pooler = not missing
        self._model = model.float().to(device).eval()
        self._reads_text = hasattr(model, "get_text_features")
        self._side_px, self._normalisation = self._inputs(options)
        self._texts: dict[str, NDArray[np.float32]] = {}
        self.dimensions = len(self.encode_images([np.zeros((8, 8, 3), np.uint8)])[0])

    @torch.inference_mode()
    def encode_images(self, patches: Sequence[Rgb]) -> list[NDArray[np.float32]]:
        """One vector for each square patch, which is first resized to the model's input."""
        size = self._side_px, self._side_px
        resized = [Image.fromarray(p).resize(size, Image.Resampling.BICUBIC) for p in patches]
        values = (
            np.array(resized) / 255 - self._normalisation.mean
        ) / self._normalisation.deviation
        pixels = torch.from_numpy(values.astype(np.float32)).permute(0, 3, 1, 2).to(self._device)
        return list(self._pooled(pixels).cpu().numpy())

    @torch.inference_mode()
    def encode_texts(self, texts: Sequence[str]) -> tuple[NDArray[np.float32], float]:
        """One vector for each text, and the factor that turns cosines into logits."""
        if not self._reads_text:
            raise RequestError(
                f"{self._preset.name} encodes images but not text. "
                "Set text_encoder to an image-text encoder, such as plip."
            )
        known = {text: self._texts[text] for text in texts if text in self._texts}
        if new := [text for text in texts if text not in known]:
            longest = self._model.config.text_config.max_position_embeddings
            tokens = self._tokenizer(
                new, padding="max_length", max_length=longest, truncation=True, return_tensors="pt"
            )
            output = self._model.get_text_features(**tokens.to(self._device))
            known |= zip(new, getattr(output, "pooler_output", output).cpu().numpy(), strict=True)
        self._texts = known  # the contrasting prompts are the same in the next query
        return np.stack([known[text] for text in texts]), float(self._model.logit_scale.exp())

    @cached_property
    def _tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self._preset.source)

    def _inputs(self, options: dict[str, Any]) -> tuple[int, PixelScaling]:
        """The side and the normalisation of the model's images."""
        preset = self._preset
        if preset.side_px and preset.normalisation:
            return preset.side_px, preset.normalisation
        stated, _ = ImageProcessingMixin.get_image_processor_dict(preset.source, **options)
        size = (stated.get("do_center_crop") and stated.get("crop_size")) or stated["size"]
        side_px = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
        mean = stated.get("image_mean", IMAGENET.mean)
        return side_px, PixelScaling(mean, stated.get("image_std", IMAGENET.deviation))

    def _pooled(self, pixels: torch.Tensor) -> Any:
        if self._reads_text:
            output = self._model.get_image_features(pixel_values=pixels)
            return getattr(output, "pooler_output", output)
        output = self._model(pixel_values=pixels)
        tokens, pooled = output.last_hidden_state, output.get("pooler_output")
        if self._preset.pooling == "class token and mean":
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
        if self._preset.pooling == "own" and self._has_pooler and pooled is not None:
            return pooled.flatten(1)
        return tokens[:, 0] if tokens.ndim == 3 else tokens.mean(dim=(2, 3))


def load_encoder(
    preset: EncoderPreset, device: str, emit: Callable[[Progress], None]
) -> EncoderNetwork:
    """Load from the disk if the encoder is there, and otherwise announce its download."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    emit(Progress(f"Loading {preset.name}"))
    is_folder = Path(preset.source).is_absolute()
    download = Preset(
        name=preset.name,
        source=preset.source,
        licence=preset.licence,
        download_gb=preset.download_gb,
    )
    try:
        try:
            return EncoderNetwork(preset, device, local_files_only=True)
        except OSError:
            if is_folder:
                raise
        with announcing_download(download, emit):
            return EncoderNetwork(preset, device, local_files_only=False)
    except CancelledError:
        raise
    except Exception as error:
        text = " ".join(str(error).replace(preset.source, preset.name).split())
        if "gated" in text.lower():
            cause = (
                f"it is gated. Accept its terms at huggingface.co/{preset.source}, "
                "then run `hf auth login`, or for a service set HF_TOKEN"
            )
        elif isinstance(error, OSError) and not is_folder:
            cause = (
                "it is not on this machine and could not be downloaded. Check the name and the "
                "network, or give a folder that holds it"
            )
        else:
            cause = f"{text[:200].rstrip('.')}. Choose an image encoder in the transformers format"
        raise WorkerError(f"Cannot load the encoder {preset.name}: {cause}.") from error
