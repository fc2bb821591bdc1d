"""The image encoders that are known by a short name, with their terms and their inputs."""

from dataclasses import dataclass
from typing import Literal

Channels = tuple[float, float, float]
Pooling = Literal["class token", "class token and mean", "own"]
"""How a patch becomes one vector. "own" is the model's pooled or projected output."""


@dataclass(frozen=True)
class PixelScaling:
    """The mean and standard deviation of red, green and blue, on a scale from 0 to 1."""

    mean: Channels
    deviation: Channels


IMAGENET = PixelScaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = PixelScaling((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
CLIP = PixelScaling((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


@dataclass(frozen=True, kw_only=True)
class EncoderPreset:
    """An encoder, and how to show it tissue. What is None is read from the checkpoint."""

    name: str
    source: str
    """A Hugging Face id, or a folder."""
    licence: str = "unknown"
    download_gb: float = 0
    side_px: int | None = None
    mpp: float = 0.5
    """The pixel size, in µm, at which it is meant to see tissue."""
    normalisation: PixelScaling | None = None
    pooling: Pooling = "own"
    dimensions: int | None = None
    reads_text: bool | None = None
    knows_pathology: bool | None = None
    """Whether its training images included histology."""


PRESETS = (
    EncoderPreset(
        name="midnight",
        source="kaiko-ai/midnight",
        licence="MIT",
        download_gb=4.6,
        side_px=224,
        normalisation=HALVES,
        pooling="class token and mean",
        dimensions=3072,
        reads_text=False,
        knows_pathology=True,
    ),
    EncoderPreset(
        name="phikon-v2",
        source="owkin/phikon-v2",
        licence="Owkin's non-commercial licence",
        download_gb=1.2,
        side_px=224,
        normalisation=IMAGENET,
        pooling="class token",
        dimensions=1024,
        reads_text=False,
        knows_pathology=True,
    ),
    EncoderPreset(
        name="medsiglip",
        source="google/medsiglip-448",
        licence="Health AI Developer Foundations terms; gated",
        download_gb=3.5,
        side_px=448,
        normalisation=HALVES,
        dimensions=1152,
        reads_text=True,
        knows_pathology=True,
    ),
    EncoderPreset(
        name="plip",
        source="vinid/plip",
        licence="no licence in its repository; treat it as non-commercial",
        download_gb=0.6,
        side_px=224,
        normalisation=CLIP,
        dimensions=512,
        reads_text=True,
        knows_pathology=True,
    ),
    EncoderPreset(
        name="dinov2-small",
        source="facebook/dinov2-small",
        licence="Apache-2.0",
        download_gb=0.1,
        side_px=224,
        normalisation=IMAGENET,
        pooling="class token",
        dimensions=384,
        reads_text=False,
        knows_pathology=False,
    ),
    EncoderPreset(
        name="siglip-base",
        source="google/siglip-base-patch16-224",
        licence="Apache-2.0",
        download_gb=0.8,
        side_px=224,
        normalisation=HALVES,
        dimensions=768,
        reads_text=True,
        knows_pathology=False,
    ),
)
