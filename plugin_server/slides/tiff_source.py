"""TIFF and OME-TIFF, through tiffslide."""

import math
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage
from tiffslide import TiffSlide

from plugin_server.geometry import PixelSize, Rgb
from plugin_server.slides.source import Level, Window, not_colour, on_glass, stated_pixel_size

_MICRONS_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}


class TiffSource:
    def __init__(self, path: Path) -> None:
        # An open file, because tiffslide would take characters of a name for parts of a URL.
        self._file = path.open("rb")
        try:
            self._slide = TiffSlide(self._file)
            page = self._first_page()
            if page.dtype != np.uint8 or page.samplesperpixel not in (3, 4):
                raise not_colour(path.name, f"{page.bitspersample}-bit or single-channel images")
            as_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.NONE
            if page.photometric != PHOTOMETRIC.RGB and not as_rgb:
                raise not_colour(path.name, f"{PHOTOMETRIC(page.photometric).name} colours")
            sizes = zip(self._slide.level_dimensions, self._slide.level_downsamples, strict=True)
            self.levels = tuple(Level(*size, downsample) for size, downsample in sizes)
            self.pixel_size = self._ome_pixel_size() or stated_pixel_size(
                *(self._slide.properties.get(f"tiffslide.mpp-{axis}") for axis in "xy")
            )
        except BaseException:
            self._file.close()
            raise
        self.bounds: Window | None = None

    @classmethod
    def if_same_as(cls, path: Path, levels: tuple[Level, ...]) -> Self | None:
        """Open `path` only if that gives the pixels of OpenSlide, which found `levels`."""
        try:
            source = cls(path)
        except Exception:  # whatever the cause, OpenSlide still reads the file
            return None
        page = source._first_page()
        same_sizes = [(a.width, a.height) for a in source.levels] == [
            (b.width, b.height) for b in levels
        ]
        # tiffslide shows a tile that was never written as black; OpenSlide as transparent.
        if same_sizes and page.compression == COMPRESSION.JPEG and all(page.databytecounts):
            return source
        source.close()
        return None

    def read(self, level: int, window: Window) -> Rgb:
        scale = self.levels[level].downsample
        origin = math.ceil(window.x * scale), math.ceil(window.y * scale)
        size = window.width, window.height
        pixels = self._slide.read_region(origin, level, size, as_array=True)
        return on_glass(np.asarray(pixels, np.uint8))

    def close(self) -> None:
        self._slide.close()
        self._file.close()

    def _first_page(self) -> TiffPage:
        return self._slide.ts_tifffile.series[0].keyframe

    def _ome_pixel_size(self) -> PixelSize | None:
        text = self._slide.ts_tifffile.ome_metadata
        pixels = ElementTree.fromstring(text).find(".//{*}Pixels") if text else None
        if pixels is None:
            return None
        return stated_pixel_size(
            *(
                float(pixels.get(name, 0)) * _MICRONS_IN.get(pixels.get(f"{name}Unit", "µm"), 0)
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
        )
