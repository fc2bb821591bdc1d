"""OME-Zarr (NGFF 0.4 and 0.5), through zarr."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

from plugin_server.errors import UnsuitableSlideError
from plugin_server.geometry import Rgb
from plugin_server.slides.source import (
    GLASS,
    MICRONS_IN,
    Level,
    Window,
    not_colour,
    on_glass,
    stated_pixel_size,
)


class ZarrSource:
    """The first image of the folder. It must be one plane of three 8-bit channels."""

    def __init__(self, path: Path) -> None:
        group = zarr.open_group(path, mode="r")
        if "multiscales" not in _metadata(group):
            group = zarr.open_group(path / "0", mode="r")  # as bioformats2raw lays it out
        image = _metadata(group)["multiscales"][0]
        self._axes = [axis["name"].lower() for axis in image["axes"]]
        arrays: list[Any] = [group[dataset["path"]] for dataset in image["datasets"]]
        sizes = dict(zip(self._axes, arrays[0].shape, strict=True))
        if arrays[0].dtype != np.uint8 or sizes.get("c") != 3:
            raise not_colour(path.name, f"{sizes.get('c', 1)} channels of {arrays[0].dtype}")
        if sizes.get("z", 1) * sizes.get("t", 1) > 1:
            raise UnsuitableSlideError(f"{path.name} has several planes. Export the one to search.")
        self._arrays = arrays
        x, y = self._axes.index("x"), self._axes.index("y")
        scales = np.array([_scale(dataset) for dataset in image["datasets"]])
        self.levels = tuple(
            Level(array.shape[x], array.shape[y], float(scale[x] / scales[0, x]))
            for array, scale in zip(arrays, scales, strict=True)
        )
        finest = scales[0] * _scale(image)
        units = [MICRONS_IN.get(axis.get("unit"), 0) for axis in image["axes"]]
        self.pixel_size = stated_pixel_size(finest[x] * units[x], finest[y] * units[y])
        self.bounds: Window | None = None

    def read(self, level: int, window: Window) -> Rgb:
        spans = {
            "x": slice(window.x, window.x + window.width),
            "y": slice(window.y, window.y + window.height),
            "c": slice(None),
        }
        block = self._arrays[level][tuple(spans.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in spans]
        pixels = np.ascontiguousarray(block.transpose([kept.index(axis) for axis in "yxc"]))
        pixels[~pixels.any(axis=2)] = GLASS  # chunks that were never written read as 0
        return on_glass(pixels)

    def colour_profile(self) -> bytes | None:
        return None

    def close(self) -> None:
        """Nothing is held open."""


def _metadata(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)


def _scale(node: Any) -> Any:
    steps = node.get("coordinateTransformations", [])
    return next((step["scale"] for step in steps if step["type"] == "scale"), 1)
