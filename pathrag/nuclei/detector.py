"""Find, type and measure the nuclei of an image."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pathrag.nuclei import SHIPPED_WEIGHTS
from pathrag.nuclei.glass import padded, squeezed
from pathrag.nuclei.measure import measure
from pathrag.nuclei.network import load_network
from pathrag.nuclei.peaks import Peaks, find_peaks, find_peaks_on_device
from pathrag.nuclei.table import DETECTOR_MPP, Nuclei

Rgb = NDArray[np.uint8]
_PIECE = 4
"""Images that go to a GPU together."""


class NucleiDetector:
    """The nuclei network on one device. Images are (H, W, 3) arrays of 8-bit RGB."""

    def __init__(
        self, weights: Path = SHIPPED_WEIGHTS, device: str = "cpu", *, exact: bool = False
    ) -> None:
        """Unless `exact`, a CPU works in 8 bits and skips glass, and CUDA works in 16 bits."""
        network, self._threshold, ranges = load_network(weights)
        self._device = torch.device(device)
        self._eight_bit = None
        if self._device.type == "cpu" and not exact:
            from pathrag.nuclei.eight_bit import EightBitNetwork

            self._eight_bit = EightBitNetwork(network, ranges)
        cuda = self._device.type == "cuda"
        self._copies = torch.cuda.Stream(self._device) if cuda else None
        self._dtype = torch.float16 if cuda and not exact else torch.float32
        self._network = network.to(self._device)
        for part in self._network.children():
            part.to(torch.float32 if part is network.head else self._dtype)
        self._threads = ThreadPoolExecutor(torch.get_num_threads(), "nuclei")

    def detect(self, rgb: Rgb, mpp: float = DETECTOR_MPP) -> Nuclei:
        """Return the nuclei of one image whose pixels are `mpp` µm wide."""
        height, width = (max(round(side * mpp / DETECTOR_MPP), 1) for side in rgb.shape[:2])
        if (height, width) != rgb.shape[:2]:
            from PIL import Image

            rgb = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC))
        return self.detect_batch([rgb])[0]

    def detect_batch(
        self, images: Sequence[Rgb], check: Callable[[], None] = lambda: None
    ) -> list[Nuclei]:
        """Return the nuclei of each image, at `DETECTOR_MPP`. `check` may raise to stop."""
        if self._eight_bit:
            return list(self._threads.map(partial(self._detect_in_eight_bits, check), images))
        return list(self._threads.map(_measured, images, self._peaks(images, check)))

    def feature_maps(self, images: Sequence[Rgb]) -> tuple[Tensor, Tensor]:
        """Return the last features (N, 32, H/4, W/4) and the output maps (N, 6, H/4, W/4).

        The images are of one size, at `DETECTOR_MPP`; H and W are rounded up to multiples of 16.
        """
        return self._maps(self._on_device(images))

    def _detect_in_eight_bits(self, check: Callable[[], None], rgb: Rgb) -> Nuclei:
        assert self._eight_bit
        check()
        tissue = squeezed(padded(rgb))
        if not tissue.rgb.size:
            return Nuclei.concatenate([])
        peaks = find_peaks(self._eight_bit(tissue.rgb), self._threshold)
        return _measured(rgb, peaks._replace(xy_px=tissue.restored(peaks.xy_px)))

    def _peaks(self, images: Sequence[Rgb], check: Callable[[], None]) -> Iterator[Peaks]:
        """While the device works on one piece, the next is copied and the last is measured."""
        runs = [list(run) for _, run in groupby(images, np.shape)]
        pieces = (run[at : at + _PIECE] for run in runs for at in range(0, len(run), _PIECE))
        copied = map(self._on_device, pieces)
        pixels = next(copied, None)
        while pixels is not None:
            check()
            _, maps = self._maps(pixels)
            pixels = next(copied, None)
            yield from find_peaks_on_device(maps, self._threshold)

    @torch.no_grad()
    def _maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self._network.features(pixels.to(self._dtype).permute(0, 3, 1, 2)).float()
        return features, self._network.head(features)

    def _on_device(self, images: Sequence[Rgb]) -> Tensor:
        images = [padded(image) for image in images]
        shape = len(images), *images[0].shape
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self._copies is not None)
        np.stack(images, out=batch.numpy())
        if self._copies is None:
            return batch.to(self._device)
        with torch.cuda.stream(self._copies):
            batch = batch.to(self._device, non_blocking=True)
        work = torch.cuda.current_stream(self._device)
        work.wait_stream(self._copies)
        batch.record_stream(work)
        return batch


def _measured(rgb: Rgb, peaks: Peaks) -> Nuclei:
    inside = ((peaks.xy_px >= 0) & (peaks.xy_px < rgb.shape[1::-1])).all(axis=1)
    xy_px, confidence, probabilities = (column[inside] for column in peaks)
    return Nuclei(xy_px * DETECTOR_MPP, probabilities, confidence, *measure(rgb, xy_px))
