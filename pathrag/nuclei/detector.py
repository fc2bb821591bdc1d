"""Find, type and measure the nuclei of an image. On a CPU, this does not import torch."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pathrag.errors import WeightsError
from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.contours import RAYS, shapes
from pathrag.nuclei.glass import padded, squeezed
from pathrag.nuclei.measure import darkness_inside, is_soot, measure
from pathrag.nuclei.model_file import read_model
from pathrag.nuclei.peaks import Peaks, find_peaks
from pathrag.nuclei.table import DETECTOR_MPP, Nuclei

if TYPE_CHECKING:
    from torch import Tensor

    from pathrag.nuclei.floats import FloatNetwork

Rgb = NDArray[np.uint8]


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
        self._settings, self._eight_bit = (weights, device, exact), None
        self._model = read_model(weights)
        if str(device).partition(":")[0] == "cpu" and not exact:
            from pathrag.nuclei.eight_bit import EightBitNetwork

            try:
                self._eight_bit = EightBitNetwork(self._model)
            except (KeyError, ValueError) as error:
                raise WeightsError(weights, f"it is not this network's ({error})") from error
        else:
            _ = self._floats  # so that a bad file or device is reported now
        self._threads = ThreadPoolExecutor(_thread_count(), "nuclei")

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
        return list(self._threads.map(_measured, images, self._floats.peaks(images, check)))

    def feature_maps(self, images: Sequence[Rgb]) -> "tuple[Tensor, Tensor]":
        """Return the last features (N, 32, H/4, W/4) and the output maps (N, 6, H/4, W/4).

        The images are of one size, at `DETECTOR_MPP`; H and W are rounded up to multiples of 16.
        """
        return self._floats.feature_maps(images)

    def _detect_in_eight_bits(self, check: Callable[[], None], rgb: Rgb) -> Nuclei:
        assert self._eight_bit
        check()
        tissue = squeezed(padded(rgb))
        if not tissue.rgb.size:
            return Nuclei.concatenate([])
        maps, features = self._eight_bit(tissue.rgb)
        peaks = find_peaks(maps, self._model.threshold)
        if self._model.has_contours:
            radii_px = self._eight_bit.radii_px(features, peaks.xy_px)
            darkness = darkness_inside(tissue.rgb, peaks.xy_px, radii_px)
            peaks = peaks._replace(measures=np.column_stack([radii_px, darkness]))
        return _measured(rgb, peaks._replace(xy_px=tissue.restored(peaks.xy_px)))

    @cached_property
    def _floats(self) -> "FloatNetwork":
        from pathrag.nuclei.floats import FloatNetwork

        return FloatNetwork(*self._settings)


def _thread_count() -> int:
    """`OMP_NUM_THREADS` limits the threads, as it does torch's."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (int(limit) if limit.isdigit() else 0) or os.cpu_count() or 1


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
