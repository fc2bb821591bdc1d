"""The nuclei network in float32 on torch: emulated for a GPU, or unquantised as a reference."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor
from torch.nn import functional

from pathrag.emulation import EmulatedGraph
from pathrag.nuclei.contours import directions
from pathrag.nuclei.glass import padded
from pathrag.nuclei.measure import DEPTHS, UNMIX
from pathrag.nuclei.model_file import STRIDE, read_model
from pathrag.nuclei.network import load_network
from pathrag.nuclei.peaks import Peaks, peaks_at
from pathrag.nuclei.quantised import feature_scale, network_graph

Rgb = NDArray[np.uint8]
_PIECE = 4
"""Images that go to a GPU together."""


class FloatNetwork:
    """Unless `exact`, it finds peaks as the quantised network does on a CPU."""

    def __init__(self, weights: Path, device: str, exact: bool) -> None:
        network, self._threshold, _, contours = load_network(weights)
        self._device = torch.device(device)
        cuda = self._device.type == "cuda"
        self._copies = torch.cuda.Stream(self._device) if cuda else None
        self._network = network.to(self._device)
        model = read_model(weights)
        self._emulated = None if exact else EmulatedGraph(network_graph(model), self._device)
        self._feature_scale = feature_scale(model)
        self._contours = contours.to(self._device)

    def feature_maps(self, images: Sequence[Rgb]) -> tuple[Tensor, Tensor]:
        """See `NucleiDetector.feature_maps`."""
        return self._unquantised_maps(self._on_device(images))

    def __call__(self, rgb: Rgb) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """The maps and coded features of one image, as `QuantisedNetwork` gives them."""
        features, maps = self._maps(self._on_device([rgb]))
        coded = (features[0].permute(1, 2, 0) / self._feature_scale).round().clamp(0, 255)
        return maps[0].cpu().numpy(), coded.byte().cpu().numpy()

    def peaks(self, images: Sequence[Rgb], check: Callable[[], None]) -> Iterator[Peaks]:
        """While the device works on one piece, the next is copied and the last is measured."""
        runs = [list(run) for _, run in groupby(images, np.shape)]
        pieces = (run[at : at + _PIECE] for run in runs for at in range(0, len(run), _PIECE))
        copied = map(self._on_device, pieces)
        pixels = next(copied, None)
        while pixels is not None:
            check()
            features, maps = self._maps(pixels)
            measures = partial(self._measures, pixels, features)
            pixels = next(copied, None)
            yield from find_peaks_on_device(maps, self._threshold, measures)

    def _measures(self, pixels: Tensor, features: Tensor, images: Tensor, xy_px: Tensor) -> Tensor:
        """Each centre's rays, `darkness_inside` and mean coded features, from the device."""
        radii_px = self._contours(features.permute(0, 2, 3, 1), images, xy_px)
        steps = xy_px.new_tensor(DEPTHS[:, None, None] * directions())
        x, y = (xy_px[:, None, None] + radii_px[:, None, :, None] * steps).long().unbind(dim=3)
        _, height, width, _ = pixels.shape
        rgb = pixels[images[:, None, None], y.clamp(0, height - 1), x.clamp(0, width - 1)]
        density = -((rgb.float() + 1) / 256).log10() @ xy_px.new_tensor(UNMIX)
        weights = radii_px.square()
        darkness = (density.mean(dim=1) * weights).sum(dim=1) / weights.sum(dim=1)
        near = (xy_px / STRIDE).floor().long()[..., None] + torch.arange(-1, 2, device=x.device)
        columns = near[:, 0, None, :].clamp(0, features.shape[3] - 1)
        rows = near[:, 1, :, None].clamp(0, features.shape[2] - 1)
        around = features[images[:, None, None], :, rows, columns] / self._feature_scale
        return torch.column_stack([radii_px, darkness, around.mean(dim=(1, 2))])

    def _maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        if not self._emulated:
            return self._unquantised_maps(pixels)
        maps, features = self._emulated(pixels)
        return features.mul_(self._feature_scale).permute(0, 3, 1, 2), maps

    @torch.no_grad()
    def _unquantised_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self._network.features(pixels.float().permute(0, 3, 1, 2))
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


def find_peaks_on_device(
    maps: Tensor, threshold: float, measure: Callable[[Tensor, Tensor], Tensor] | None = None
) -> list[Peaks]:
    """The same for a batch (N, channels, H, W). Only the peaks leave the device.

    `measure` takes each peak's image number and position (px), and returns a row of numbers.
    """
    heat = maps[:, 0]
    is_peak = (heat == functional.max_pool2d(heat, 3, 1, 1)) & (heat > logit(threshold))
    places = is_peak.nonzero()
    found = maps[places[:, 0], :, places[:, 1], places[:, 2]]
    if measure:
        xy_px = (places[:, 1:].flip(1) + 0.5 + found[:, 1:3].clamp(-1, 1)) * STRIDE
        found = torch.cat([found, measure(places[:, 0], xy_px)], dim=1)
    values, (images, rows, columns) = found.cpu().numpy(), places.cpu().numpy().T
    cells = np.column_stack([columns, rows])
    parts = cells, values[:, : maps.shape[1]], values[:, maps.shape[1] :]
    return [peaks_at(*(part[images == n] for part in parts)) for n in range(len(maps))]
