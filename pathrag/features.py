"""A vector for each nucleus. Importing this imports torch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from pathrag.errors import PathRagError
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.model_file import STRIDE
from pathrag.scene import Rgb

__all__ = ["ResNetFeatures", "detector_features"]

RESNET_34 = "microsoft/resnet-34"
_CROP_PX = 72
_INPUT_PX = 224
_BATCH = 32
_IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class FeatureModelError(PathRagError):
    """The network for features cannot be loaded."""


def detector_features(
    detector: NucleiDetector, rgb: Rgb, xy_px: NDArray[np.floating]
) -> NDArray[np.float32]:
    """The detector's last feature map at each centre of an image at its pixel size."""
    maps, _ = detector.feature_maps([rgb])
    spread = 2 * xy_px / (STRIDE * np.array(maps.shape[:1:-1])) - 1
    grid = torch.as_tensor(spread, dtype=torch.float32, device=maps.device)[None, None]
    sampled = functional.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)
    return np.asarray(sampled[0, :, 0].T.cpu())


class ResNetFeatures:
    """As in the paper: an ImageNet ResNet's pooled output on 72 px around each centre."""

    def __init__(self, source: str = RESNET_34, device: str = "cpu") -> None:
        """`source` is a Hugging Face id or a folder."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        kind: Any = transformers.ResNetModel
        try:
            network, report = kind.from_pretrained(
                source, output_loading_info=True, use_kernels=False
            )
            if report["missing_keys"]:  # they would be left random
                raise ValueError("weights are missing")
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise FeatureModelError(
                f"Cannot load {source} as a ResNet. Check the name and the network, "
                "or give a folder that holds it."
            ) from error
        self._network = network.eval().to(device)
        self._device = device

    @torch.inference_mode()
    def __call__(self, rgb: Rgb, xy_px: NDArray[np.floating]) -> NDArray[np.float32]:
        """Every nucleus gets a crop, however small it is. Past the image's edge is white."""
        half = _CROP_PX // 2
        padded = np.pad(rgb, [(half, half), (half, half), (0, 0)], constant_values=255)
        corners = np.rint(xy_px).astype(int).clip(0, rgb.shape[1::-1])
        mean, spread = _IMAGENET.to(self._device)
        parts = [np.empty((0, self._network.config.hidden_sizes[-1]), np.float32)]
        for start in range(0, len(corners), _BATCH):
            crops = [
                padded[y : y + _CROP_PX, x : x + _CROP_PX]
                for x, y in corners[start : start + _BATCH]
            ]
            batch = torch.from_numpy(np.stack(crops)).to(self._device).permute(0, 3, 1, 2) / 255
            batch = functional.interpolate(batch, _INPUT_PX, mode="bilinear")
            output = self._network((batch - mean) / spread).pooler_output
            parts.append(output.flatten(1).cpu().numpy())
        return np.concatenate(parts)
