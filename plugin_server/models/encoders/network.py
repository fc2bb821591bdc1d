"""An image encoder on a device. This runs in a worker, and imports torch."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from numpy.typing import NDArray
from PIL import Image

from plugin_server.core.geometry import Rgb
from plugin_server.core.jobs import Progress
from plugin_server.errors import CancelledError, RequestError, WorkerError
from plugin_server.models.encoders.checkpoint import Backbone, MismatchError, checkpoint_file
from plugin_server.models.encoders.presets import EncoderPreset
from plugin_server.models.encoders.transformers_format import load_transformers
from plugin_server.models.language.loading import announcing_download
from plugin_server.models.language.presets import Preset

_LARGEST = float(np.finfo(np.float16).max)
"""The index keeps vectors as float16."""


class EncoderNetwork:
    """Turns patches of tissue into vectors, and text too if the model has a text tower."""

    def __init__(self, preset: EncoderPreset, device: str, local_files_only: bool) -> None:
        self._preset, self._device = preset, device
        self._backbone = _load(preset, local_files_only)
        self._model = self._backbone.model.float().to(device).eval()
        self._reads_text = hasattr(self._model, "get_text_features")
        self._texts: dict[str, NDArray[np.float32]] = {}
        self.in_half = device != "cpu"
        """Whether images are encoded in half precision. Norms and softmax stay in float32."""
        self.dimensions = len(self.encode_images([np.zeros((8, 8, 3), np.uint8)])[0])
        if preset.dimensions not in (None, self.dimensions):
            raise ValueError(f"it gives {self.dimensions} numbers, not {preset.dimensions}")

    @torch.inference_mode()
    def encode_images(self, patches: Sequence[Rgb]) -> list[NDArray[np.float32]]:
        """One vector for each square patch, in one pass of the network."""
        scaling = self._backbone.normalisation
        mean, deviation = torch.tensor([scaling.mean, scaling.deviation], device=self._device)
        images = torch.from_numpy(np.stack([self._fitted(patch) for patch in patches]))
        pixels = ((images.to(self._device) / 255 - mean) / deviation).permute(0, 3, 1, 2)
        with torch.autocast(pixels.device.type, getattr(torch, self._preset.half), self.in_half):
            vectors = self._backbone.encode(pixels).float()
        if self.in_half and not vectors.isfinite().all():  # some networks overflow float16
            self.in_half = False
            return self.encode_images(patches)
        if not (vectors.abs() <= _LARGEST).all():
            raise WorkerError(
                f"The encoder {self._preset.name} gives values that are huge or not numbers, so "
                "its weights may be damaged. Download it again, or choose another."
            )
        return list(vectors.cpu().numpy())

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

    def _fitted(self, patch: Rgb) -> Rgb:
        """At the size of the model's input."""
        side, resampling = self._backbone.side_px, self._backbone.resampling
        whole = self._preset.cropped_from_px or side
        resized = Image.fromarray(patch).resize(
            (whole, whole), Image.Resampling[resampling.upper()]
        )
        middle = slice((whole - side) // 2, (whole + side) // 2)
        return np.asarray(resized)[middle, middle]


def _load(preset: EncoderPreset, local_files_only: bool) -> Backbone:
    if not preset.timm:
        config = checkpoint_file(preset.source, "config.json", local_files_only=local_files_only)
        if "architecture" not in json.loads(config.read_bytes()):  # transformers has the plural
            return load_transformers(preset, local_files_only)
    from plugin_server.models.encoders.timm_format import load_timm

    return load_timm(preset, local_files_only)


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
    except (CancelledError, WorkerError):
        raise
    except Exception as error:
        cause = _cause(error, preset)
        raise WorkerError(f"Cannot load the encoder {preset.name}: {cause}.") from error


def _cause(error: Exception, preset: EncoderPreset) -> str:
    text = " ".join(str(error).replace(preset.source, preset.name).split())[:200].rstrip(".")
    is_folder = Path(preset.source).is_absolute()
    if isinstance(error, ModuleNotFoundError) and error.name in ("timm", "torchvision"):
        return "it is in timm's format. Run `pip install 'slidequery[timm]'`"
    if "torchvision::" in text:
        return "torchvision was built for another torch. Install the two together"
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return (
            f"it is gated. Accept its terms at huggingface.co/{preset.source}, "
            "then run `hf auth login`, or for a service set HF_TOKEN"
        )
    if isinstance(error, OSError) and not is_folder:
        return (
            "it is not on this machine and could not be downloaded. Check the name and the "
            "network, or give a folder that holds it"
        )
    if isinstance(error, torch.OutOfMemoryError):
        return "the device is out of memory. Free some, or choose a smaller encoder"
    if preset.is_copy:
        return f"{text}. Give the folder into which {preset.name} was downloaded"
    if isinstance(error, MismatchError):
        text += ". It may need code of its own, which is never run"
    return (
        f"{text}. Choose an image encoder in the format of transformers or timm, or if a folder "
        "holds the weights of a preset, give PRESET=FOLDER"
    )
