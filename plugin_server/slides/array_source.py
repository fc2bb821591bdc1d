"""Pyramids that are arrays with named axes: OME-Zarr, and TIFFs that are not plain RGB."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import zarr
from PIL import Image
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.slides import tiff_tags
from plugin_server.slides.pictures import FileImage, choose
from plugin_server.slides.sampling import spread_windows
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
    """One plane of a pyramid. `axes` names x, y, c and any others, which count planes."""

    def __init__(self, axes: Sequence[str], arrays: Sequence[Any], plane: int) -> None:
        sizes, stacked = dict(zip(axes, arrays[0].shape, strict=True)), _stacked(axes, arrays[0])
        self._plane = dict(
            zip(stacked, np.unravel_index(plane, [*stacked.values(), 1]), strict=False)
        )
        self._axes = axes
        # A level with fewer planes has blended them, and so shows another picture.
        self._arrays = [a for a in arrays if _stacked(axes, a) == stacked]
        sides = [(a.shape[axes.index("x")], a.shape[axes.index("y")]) for a in self._arrays]
        # As OpenSlide reckons a downsample: the mean of its two axes.
        self.levels = tuple(Level(w, h, (sizes["x"] / w + sizes["y"] / h) / 2) for w, h in sides)
        self.pixel_size: PixelSize | None = None
        self.bounds: Window | None = None
        self._page: TiffPage | None = None
        self._close: Callable[[], None] = lambda: None

    @classmethod
    def of_tiff(cls, path: Path, number: int, plane: int) -> "ArraySource":
        """A plane of the series of that number, both counted from 0 as tifffile lists them."""
        tiff = TiffFile(path)
        try:
            source = cls.of_series(tiff.series[number], plane)
        except BaseException:
            tiff.close()
            raise
        source._close = tiff.close
        return source

    @classmethod
    def of_series(cls, series: TiffPageSeries, plane: int) -> "ArraySource":
        """The caller keeps the file open."""
        arrays = [
            _finest(zarr.open(series.aszarr(level=n), mode="r"))
            for n, level in enumerate(series.levels)
            if not tiff_tags.is_photograph(level.keyframe)
        ]
        source = cls(series.axes.lower().replace("s", "c"), arrays, plane)
        source._page = series.keyframe
        return source

    @classmethod
    def of_ome_zarr(cls, path: Path, series: int | None) -> "ArraySource":
        """An image of an NGFF 0.4 or 0.5 folder, or of the numbered ones of bioformats2raw."""
        images = ome_zarr_images(path)
        pictures = [picture for *_, picture in images]

        def planes_of(number: int, planes: list[int]) -> list[ArraySource]:
            group, image, _ = images[number]
            axes = _axes(image)
            arrays: list[Any] = [group[dataset["path"]] for dataset in image["datasets"]]
            channels = arrays[0].shape[axes.index("c")] if "c" in axes else 1
            if arrays[0].dtype != np.uint8 or channels != 3:
                raise not_colour(path.name, f"{channels} channels of {arrays[0].dtype}")
            return [cls(axes, arrays, plane) for plane in planes]

        number, plane, provenance = choose(path.name, pictures, series, planes_of)
        (source,) = planes_of(number, [plane])
        source.pixel_size, source.provenance = pictures[number].pixel_size, provenance
        return source

    @cached_property
    def _white(self) -> int:
        """Of 16-bit samples. Cameras fill only 10, 12 or 14 bits, and files seldom say so."""
        windows = spread_windows(self.levels[-1])
        brightest = max(int(self._block(-1, window)[..., :3].max()) for window in windows)
        return next((top for top in (255, 1023, 4095, 16383) if 0 < brightest <= top), 65535)

    def _block(self, level: int, window: Window) -> Any:
        spans = {
            "y": slice(window.y, window.y + window.height),
            "x": slice(window.x, window.x + window.width),
            "c": slice(None),
        }
        place = tuple(spans.get(axis) or int(self._plane[axis]) for axis in self._axes)
        kept = [axis for axis in self._axes if axis in spans]
        return self._arrays[level][place].transpose([kept.index(a) for a in spans if a in kept])

    def read(self, level: int, window: Window) -> Rgb:
        block = self._block(level, window)
        if block.ndim == 2:
            return _from_palette(block, self._page)
        unwritten = ~block.any(axis=2)  # chunks that were never written read as 0
        if block.dtype.itemsize > 1:
            block = np.rint(np.minimum(block * np.float32(255 / self._white), 255)).astype(np.uint8)
        if self._page and tiff_tags.has_spare_samples(self._page):
            block = block[..., :3]
        pixels = np.ascontiguousarray(block)
        if self._page and tiff_tags.decodes_to_ycbcr(self._page):
            colours = Image.frombytes("YCbCr", pixels.shape[1::-1], pixels[..., :3].tobytes())
            pixels = np.array(colours.convert("RGB"))
        if unwritten.any():
            pixels[scipy.ndimage.binary_opening(unwritten, np.ones((5, 5)))] = GLASS
        return on_glass(pixels)

    def colour_profile(self) -> bytes | None:
        return self._page.iccprofile if self._page else None

    def close(self) -> None:
        self._close()


def ome_zarr_images(path: Path) -> list[tuple[zarr.Group, Any, FileImage]]:
    """Each image's group, its metadata, and what it shows."""
    groups = [zarr.open_group(path, mode="r")]
    if "multiscales" not in _metadata(groups[0]):
        numbered = sorted(int(part.name) for part in path.iterdir() if part.name.isdecimal())
        groups = [zarr.open_group(path / str(number), mode="r") for number in numbered or [0]]
    images = [(group, image) for group in groups for image in _metadata(group)["multiscales"]]
    xml = path / "OME" / "METADATA.ome.xml"
    listed = tiff_tags.ome_images(xml.read_text("utf-8")) if xml.is_file() else []
    names = [name for name, _ in listed] + [""] * len(images)
    return [(*pair, _picture(*pair, name)) for pair, name in zip(images, names, strict=False)]


def _from_palette(indices: Any, page: TiffPage | None) -> Rgb:
    assert page and page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None
    # The standard has 16 bits for each colour, but some writers use only the lower 8.
    colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    return np.asarray(colours.astype(np.uint8)[indices.astype(np.intp)])


def _finest(opened: Any) -> Any:
    """For a level that has coarser ones, some versions of tifffile give a group of them all."""
    return opened["0"] if isinstance(opened, zarr.Group) else opened


def _stacked(axes: Sequence[str], array: Any) -> dict[str, int]:
    sizes = zip(axes, array.shape, strict=True)
    return {axis: size for axis, size in sizes if axis not in ("x", "y", "c")}


def _picture(group: zarr.Group, image: Any, name: str) -> FileImage:
    axes, finest = _axes(image), image["datasets"][0]
    array: Any = group[finest["path"]]
    units = [MICRONS_IN.get(axis.get("unit"), 0) for axis in image["axes"]]
    microns = np.multiply(_scale(finest), _scale(image)) * units
    x, y = axes.index("x"), axes.index("y")
    size = stated_pixel_size(microns[x], microns[y])
    name = name or str(image.get("name") or "")
    return FileImage(name, array.shape[x], array.shape[y], size, _stacked(axes, array))


def _axes(image: Any) -> list[str]:
    return [axis["name"].lower() for axis in image["axes"]]


def _metadata(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)


def _scale(node: Any) -> Any:
    steps = node.get("coordinateTransformations", [])
    return next((step["scale"] for step in steps if step["type"] == "scale"), 1)
