"""Scanner formats, through OpenSlide."""

import threading
from pathlib import Path

import numpy as np
import openslide

from plugin_server.geometry import Rgb
from plugin_server.slides.source import Level, Source, Window, on_glass, stated_pixel_size

_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")


class OpenSlideSource:
    """Geometry always comes from OpenSlide, as in QuPath.

    Where the file is a plain tiled TIFF, pixels come from tiffslide, which decodes faster.
    """

    def __init__(self, path: Path, *, use_tiffslide: bool = True) -> None:
        self._path = path
        self._handle = openslide.OpenSlide(path)
        properties = self._handle.properties
        sizes = zip(self._handle.level_dimensions, self._handle.level_downsamples, strict=True)
        self.levels = tuple(Level(*size, downsample) for size, downsample in sizes)
        self.pixel_size = stated_pixel_size(*(properties.get(f"openslide.mpp-{a}") for a in "xy"))
        bounds = [properties.get(f"openslide.bounds-{n}") for n in ("x", "y", "width", "height")]
        self.bounds = None if None in bounds else Window(*(int(str(value)) for value in bounds))
        self._may_be_plain = use_tiffslide and properties["openslide.vendor"] in _PLAIN_TIFF_VENDORS
        self._plain: Source | None = None
        self._lock = threading.Lock()

    def read(self, level: int, window: Window) -> Rgb:
        if plain := self._plain_tiff():
            return plain.read(level, window)
        handle, scale = self._handle, self.levels[level].downsample
        origin = round(window.x * scale), round(window.y * scale)
        try:
            image = handle.read_region(origin, level, (window.width, window.height))
        except openslide.OpenSlideError:
            # One failed read spoils a handle for good, perhaps under another thread's feet.
            self._handle = openslide.OpenSlide(self._path)
            with openslide.OpenSlide(self._path) as own:
                image = own.read_region(origin, level, (window.width, window.height))
        return on_glass(np.asarray(image))

    def close(self) -> None:
        self._handle.close()
        if self._plain:
            self._plain.close()

    def _plain_tiff(self) -> Source | None:
        """Opened on the first read, so that a query on an indexed slide never pays for it."""
        with self._lock:
            if self._may_be_plain:
                from plugin_server.slides.tiff_source import TiffSource

                self._may_be_plain = False
                self._plain = TiffSource.if_same_as(self._path, self.levels)
            return self._plain
