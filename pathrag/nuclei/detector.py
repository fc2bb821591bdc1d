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

    def __init__(self, weights: Path = SHIPPED_WEIGHTS, device: str = "cpu") -> None:
        network, self._threshold = load_network(weights)
        self._network = network.to(device)
        self._device = device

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
        for rgb, maps in zip(images, self._network(self._batch(images)), strict=True):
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
        features = self._network.features(self._batch(images))
        return features, self._network.head(features)

    def _batch(self, images: Sequence[Rgb]) -> Tensor:
        padding = [(0, -side % SIDE_MULTIPLE) for side in images[0].shape[:2]]
        batch = np.pad(np.stack(images), [(0, 0), *padding, (0, 0)], constant_values=_GLASS)
        return torch.from_numpy(batch).to(self._device).permute(0, 3, 1, 2).float()
