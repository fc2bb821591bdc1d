"""Plain RGB TIFFs that OpenSlide does not read, or reads only in part, through tiffslide."""

import math
from pathlib import Path

import numpy as np
from tiffslide import TiffSlide

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.slides.source import GLASS, Level, Source, Window, on_glass


class TiffSource(Source):
    def __init__(self, path: Path) -> None:
        # An open file, because tiffslide would take characters of a name for parts of a URL.
        self._file = path.open("rb")
        try:
            self._slide = TiffSlide(self._file)
            self._pages = [level.keyframe for level in self._slide.ts_tifffile.series[0].levels]
            for page in self._pages:
                page.nodata = GLASS  # for tiles that were never written
            sizes = zip(self._slide.level_dimensions, self._slide.level_downsamples, strict=True)
            self.levels = tuple(Level(*size, downsample) for size, downsample in sizes)
        except BaseException:
            self._file.close()
            raise
        self.pixel_size: PixelSize | None = None
        self.bounds: Window | None = None

    def read(self, level: int, window: Window) -> Rgb:
        scale = self.levels[level].downsample
        origin = math.ceil(window.x * scale), math.ceil(window.y * scale)
        pixels = self._slide.read_region(
            origin, level, (window.width, window.height), as_array=True
        )
        return on_glass(np.asarray(pixels, np.uint8))

    def colour_profile(self) -> bytes | None:
        return self._pages[0].iccprofile

    def close(self) -> None:
        self._slide.close()
        self._file.close()
