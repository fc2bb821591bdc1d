"""Pyramids that are arrays with named axes: OME-Zarr, and TIFFs with a plane for each colour."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import ndimage
from tifffile import TiffFile

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.errors import UnsuitableSlideError
from plugin_server.slides.source import (
    GLASS,
    MICRONS_IN,
    Level,
    Source,
    Window,
    not_colour,
    on_glass,
    stated_pixel_size,
)


class ArraySource(Source):
    """One focal plane of three 8-bit channels. `axes` names x, y, c and any others."""

    def __init__(self, name: str, axes: Sequence[str], arrays: Sequence[Any]) -> None:
        sizes = dict(zip(axes, arrays[0].shape, strict=True))
        if arrays[0].dtype != np.uint8 or sizes.get("c") != 3:
            raise not_colour(name, f"{sizes.get('c', 1)} channels of {arrays[0].dtype}")
        if any(size > 1 for axis, size in sizes.items() if axis not in ("x", "y", "c")):
            raise UnsuitableSlideError(f"{name} has several planes. Export the one to search.")
        self._axes, self._arrays = axes, arrays
        sides = [(array.shape[axes.index("x")], array.shape[axes.index("y")]) for array in arrays]
        # As OpenSlide reckons a downsample: the mean of its two axes.
        self.levels = tuple(Level(w, h, (sizes["x"] / w + sizes["y"] / h) / 2) for w, h in sides)
        self.pixel_size: PixelSize | None = None
        self.bounds: Window | None = None
        self._profile: bytes | None = None
        self._close: Callable[[], None] = lambda: None

    @classmethod
    def of_tiff(cls, path: Path) -> "ArraySource":
        tiff = TiffFile(path)
        try:
            series = tiff.series[0]
            numbers = range(len(series.levels))
            arrays = [zarr.open_array(series.aszarr(level=n), mode="r") for n in numbers]
            source = cls(path.name, series.axes.lower().replace("s", "c"), arrays)
        except BaseException:
            tiff.close()
            raise
        source._profile, source._close = series.keyframe.iccprofile, tiff.close
        return source

    @classmethod
    def of_ome_zarr(cls, path: Path) -> "ArraySource":
        """The first image of an NGFF 0.4 or 0.5 folder."""
        group = zarr.open_group(path, mode="r")
        if "multiscales" not in _metadata(group):
            group = zarr.open_group(path / "0", mode="r")  # as bioformats2raw lays it out
        image = _metadata(group)["multiscales"][0]
        axes = [axis["name"].lower() for axis in image["axes"]]
        source = cls(path.name, axes, [group[dataset["path"]] for dataset in image["datasets"]])
        units = [MICRONS_IN.get(axis.get("unit"), 0) for axis in image["axes"]]
        microns = np.multiply(_scale(image["datasets"][0]), _scale(image)) * units
        source.pixel_size = stated_pixel_size(microns[axes.index("x")], microns[axes.index("y")])
        return source

    def read(self, level: int, window: Window) -> Rgb:
        spans = {
            "x": slice(window.x, window.x + window.width),
            "y": slice(window.y, window.y + window.height),
            "c": slice(None),
        }
        block = self._arrays[level][tuple(spans.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in spans]
        pixels = np.ascontiguousarray(block.transpose([kept.index(axis) for axis in "yxc"]))
        if (black := ~pixels.any(axis=2)).any():  # chunks that were never written read as 0
            pixels[ndimage.binary_opening(black, np.ones((5, 5)))] = GLASS
        return on_glass(pixels)

    def colour_profile(self) -> bytes | None:
        return self._profile

    def close(self) -> None:
        self._close()


def _metadata(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)


def _scale(node: Any) -> Any:
    steps = node.get("coordinateTransformations", [])
    return next((step["scale"] for step in steps if step["type"] == "scale"), 1)
