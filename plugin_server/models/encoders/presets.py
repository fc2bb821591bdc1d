"""The image encoders that are known by a short name, with their terms and their inputs.

The presets in timm's format follow TRIDENT's loaders (commit a91fa84), with the licences that
LazySlide lists. The others follow the repositories of Midnight and PLIP and the same two tools.
MedSigLIP's normalisation is taken from SigLIP. Patches step by 256 px where TRIDENT steps by 224.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Channels = tuple[float, float, float]
Pooling = Literal["class token", "class token and mean", "own"]
"""How a patch becomes one vector. "own" is the model's pooled or projected output."""
Resampling = Literal["bicubic", "bilinear", "nearest", "lanczos"]


@dataclass(frozen=True)
class PixelScaling:
    """The mean and standard deviation of red, green and blue, on a scale from 0 to 1."""

    mean: Channels
    deviation: Channels


IMAGENET = PixelScaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = PixelScaling((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
CLIP = PixelScaling((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
H_OPTIMUS = PixelScaling((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))


@dataclass(frozen=True)
class TimmNetwork:
    """How timm builds a network whose own `config.json` does not say all of it."""

    architecture: str
    arguments: Mapping[str, float | str] = field(hash=False)
    swiglu: bool = False
    """Whether SwiGLU takes the place of the architecture's own MLP."""


@dataclass(frozen=True, kw_only=True)
class EncoderPreset:
    """An encoder, and how to show it tissue. What is None is read from the checkpoint."""

    name: str
    source: str
    """A Hugging Face id, or a folder."""
    is_copy: bool = False
    """Whether `source` is a folder that the user gave for the weights of one of `PRESETS`."""
    timm: TimmNetwork | None = None
    licence: str = "unknown"
    download_gb: float = 0
    side_px: int | None = None
    mpp: float = 0.5
    """The pixel size, in µm, at which it is meant to see tissue."""
    cropped_from_px: int | None = None
    """The side to which a patch is resized, if the model sees only the middle of that."""
    resampling: Resampling = "bicubic"
    normalisation: PixelScaling | None = None
    half: Literal["float16", "bfloat16"] = "float16"
    """Its arithmetic on a GPU."""
    pooling: Pooling = "own"
    dimensions: int | None = None
    reads_text: bool | None = None
    knows_pathology: bool | None = None
    """Whether its training images included histology."""


_VIT = {"img_size": 224, "init_values": 1e-5}
_UNI2 = {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334, "reg_tokens": 8}
_VIRCHOW2 = {"mlp_ratio": 5.3375, "reg_tokens": 4}
_GIGAPATH = {"patch_size": 16, "embed_dim": 1536, "depth": 40, "num_heads": 24}
_GATED_NON_COMMERCIAL = "CC BY-NC-ND 4.0; gated"
_H_OPTIMUS_0 = EncoderPreset(
    name="h-optimus-0",
    source="bioptimus/H-optimus-0",
    timm=TimmNetwork("vit_giant_patch14_reg4_dinov2", _VIT),
    licence="Apache-2.0",
    download_gb=4.5,
    side_px=224,
    cropped_from_px=256,
    normalisation=H_OPTIMUS,
    pooling="class token",
    dimensions=1536,
    reads_text=False,
    knows_pathology=True,
)
PRESETS = (
    EncoderPreset(
        name="uni2",
        source="MahmoodLab/UNI2-h",
        timm=TimmNetwork(
            "vit_giant_patch14_224", {**_VIT, **_UNI2, "no_embed_class": True}, swiglu=True
        ),
        licence=_GATED_NON_COMMERCIAL,
        download_gb=2.7,
        side_px=224,
        resampling="bilinear",
        normalisation=IMAGENET,
        half="bfloat16",
        pooling="class token",
        dimensions=1536,
        reads_text=False,
        knows_pathology=True,
    ),
    EncoderPreset(
        name="virchow2",
        source="paige-ai/Virchow2",
        timm=TimmNetwork("vit_huge_patch14_224", {**_VIT, **_VIRCHOW2}, swiglu=True),
        licence=_GATED_NON_COMMERCIAL,
        download_gb=2.5,
        side_px=224,
        cropped_from_px=256,
        normalisation=IMAGENET,
        pooling="class token and mean",
        dimensions=2560,
        reads_text=False,
        knows_pathology=True,
    ),
    _H_OPTIMUS_0,
    replace(
        _H_OPTIMUS_0,
        name="h-optimus-1",
        source="bioptimus/H-optimus-1",
        licence=_GATED_NON_COMMERCIAL,
    ),
    EncoderPreset(
        name="prov-gigapath",
        source="prov-gigapath/prov-gigapath",
        timm=TimmNetwork("vit_giant_patch14_dinov2", {**_VIT, **_GIGAPATH, "mlp_ratio": 5.33334}),
        licence="Apache-2.0 with conditions; gated",
        download_gb=4.5,
        side_px=224,
        cropped_from_px=256,
        normalisation=IMAGENET,
        pooling="class token",
        dimensions=1536,
        reads_text=False,
        knows_pathology=True,
    ),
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
