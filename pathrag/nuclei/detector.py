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

from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.contours import RAYS, directions, shapes
from pathrag.nuclei.glass import padded, squeezed
from pathrag.nuclei.measure import DEPTHS, UNMIX, darkness_inside, is_soot, measure
from pathrag.nuclei.network import load_network
from pathrag.nuclei.peaks import Peaks, find_peaks, find_peaks_on_device
from pathrag.nuclei.table import DETECTOR_MPP, Nuclei

Rgb = NDArray[np.uint8]
_PIECE = 4
"""Images that go to a GPU together."""


class NucleiDetector:
    """The nuclei network on one device. Images are (H, W, 3) arrays of 8-bit RGB."""

    def __init__(
        self,
        weights: Path = SHIPPED_MODELS[DEFAULT_MODEL],
        device: str = "cpu",
        *,
        exact: bool = False,
    ) -> None:
        """Unless `exact`, a CPU works in 8 bits and skips glass, and CUDA works in 16 bits."""
        trained = load_network(weights)
        network, self._threshold = trained.network, trained.threshold
        self._device = torch.device(device)
        self._eight_bit = None
        if self._device.type == "cpu" and not exact:
            from pathrag.nuclei.eight_bit import EightBitNetwork

            self._eight_bit = EightBitNetwork(trained)
        cuda = self._device.type == "cuda"
        self._copies = torch.cuda.Stream(self._device) if cuda else None
        self._dtype = torch.float16 if cuda and not exact else torch.float32
        self._network = network.to(self._device)
        for part in self._network.children():
            part.to(torch.float32 if part is network.head else self._dtype)
        self._contours = trained.contours.to(self._device) if trained.contours else None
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
        maps, features = self._eight_bit(tissue.rgb)
        peaks = find_peaks(maps, self._threshold)
        if self._contours:
            radii_px = self._eight_bit.radii_px(features, peaks.xy_px)
            darkness = darkness_inside(tissue.rgb, peaks.xy_px, radii_px)
            peaks = peaks._replace(measures=np.column_stack([radii_px, darkness]))
        return _measured(rgb, peaks._replace(xy_px=tissue.restored(peaks.xy_px)))

    def _peaks(self, images: Sequence[Rgb], check: Callable[[], None]) -> Iterator[Peaks]:
        """While the device works on one piece, the next is copied and the last is measured."""
        runs = [list(run) for _, run in groupby(images, np.shape)]
        pieces = (run[at : at + _PIECE] for run in runs for at in range(0, len(run), _PIECE))
        copied = map(self._on_device, pieces)
        pixels = next(copied, None)
        while pixels is not None:
            check()
            features, maps = self._maps(pixels)
            measures = partial(self._measures, pixels, features) if self._contours else None
            pixels = next(copied, None)
            yield from find_peaks_on_device(maps, self._threshold, measures)

    def _measures(self, pixels: Tensor, features: Tensor, images: Tensor, xy_px: Tensor) -> Tensor:
        """Each centre's rays and then its `darkness_inside`, worked out on the device."""
        assert self._contours
        radii_px = self._contours(features.permute(0, 2, 3, 1), images, xy_px)
        steps = xy_px.new_tensor(DEPTHS[:, None, None] * directions())
        x, y = (xy_px[:, None, None] + radii_px[:, None, :, None] * steps).long().unbind(dim=3)
        _, height, width, _ = pixels.shape
        rgb = pixels[images[:, None, None], y.clamp(0, height - 1), x.clamp(0, width - 1)]
        density = -((rgb.float() + 1) / 256).log10() @ xy_px.new_tensor(UNMIX)
        weights = radii_px.square()
        darkness = (density.mean(dim=1) * weights).sum(dim=1) / weights.sum(dim=1)
        return torch.column_stack([radii_px, darkness])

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
    has_contours = peaks.measures.shape[1] > 0
    keep = ((peaks.xy_px >= 0) & (peaks.xy_px < rgb.shape[1::-1])).all(axis=1)
    if has_contours:  # a model of the first format goes on giving exactly what it gave
        keep &= ~is_soot(rgb, peaks.xy_px)
    xy_px, confidence, probabilities, measures = (column[keep] for column in peaks)
    found = xy_px * DETECTOR_MPP, probabilities, confidence
    if not has_contours:
        return Nuclei(*found, *measure(rgb, xy_px))
    radii_um = measures[:, :RAYS] * DETECTOR_MPP
    return Nuclei(*found, *shapes(radii_um), measures[:, RAYS], radii_um)
