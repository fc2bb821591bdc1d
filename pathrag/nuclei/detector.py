"""Find, type and measure the nuclei of an image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pathrag.nuclei import SHIPPED_WEIGHTS
from pathrag.nuclei.measure import measure
from pathrag.nuclei.network import SIDE_MULTIPLE, load_network
from pathrag.nuclei.peaks import find_peaks
from pathrag.nuclei.table import DETECTOR_MPP, Nuclei

Rgb = NDArray[np.uint8]
_GLASS = 243


class NucleiDetector:
    """The nuclei network on one device. Images are (H, W, 3) arrays of 8-bit RGB."""

    def __init__(
        self, weights: Path = SHIPPED_WEIGHTS, device: str = "cpu", *, exact: bool = False
    ) -> None:
        """Unless `exact`, all but the last layer run in 16 bits where the device is faster so."""
        network, self._threshold = load_network(weights)
        self._device = torch.device(device)
        self._dtype = torch.float32 if exact else _fast_dtype(self._device)
        self._network = network.to(self._device)
        for part in self._network.children():
            part.to(torch.float32 if part is network.head else self._dtype)

    def detect(self, rgb: Rgb, mpp: float = DETECTOR_MPP) -> Nuclei:
        """Return the nuclei of one image whose pixels are `mpp` µm wide."""
        height, width = (max(round(side * mpp / DETECTOR_MPP), 1) for side in rgb.shape[:2])
        if (height, width) != rgb.shape[:2]:
            rgb = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC))
        return self.detect_batch([rgb])[0]

    @torch.inference_mode()
    def detect_batch(self, images: Sequence[Rgb]) -> list[Nuclei]:
        """Return the nuclei of each image. All are of one size, at `DETECTOR_MPP`."""
        found = []
        for rgb, maps in zip(images, self.feature_maps(images)[1], strict=True):
            peaks = find_peaks(maps, self._threshold)
            inside = ((peaks.xy_px >= 0) & (peaks.xy_px < rgb.shape[1::-1])).all(axis=1)
            xy_px, confidence, probabilities = (column[inside] for column in peaks)
            shapes = measure(rgb, xy_px)
            found.append(Nuclei(xy_px * DETECTOR_MPP, probabilities, confidence, *shapes))
        return found

    @torch.no_grad()
    def feature_maps(self, images: Sequence[Rgb]) -> tuple[Tensor, Tensor]:
        """Return the last features (N, 32, H/4, W/4) and the output maps (N, 6, H/4, W/4).

        The images are of one size, at `DETECTOR_MPP`; H and W are rounded up to multiples of 16.
        """
        features = self._network.features(self._batch(images)).float()
        return features, self._network.head(features)

    def _batch(self, images: Sequence[Rgb]) -> Tensor:
        height, width, _ = images[0].shape
        shape = len(images), height + -height % SIDE_MULTIPLE, width + -width % SIDE_MULTIPLE, 3
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        if shape[1:3] != (height, width):
            batch.fill_(_GLASS)
        for place, image in zip(batch.numpy(), images, strict=True):
            place[:height, :width] = image
        return batch.to(self._device, non_blocking=True).to(self._dtype).permute(0, 3, 1, 2)


def _fast_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if device.type == "cpu" and native else torch.float32
