"""Scanner formats, through OpenSlide."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide

from plugin_server.core.geometry import Rgb
from plugin_server.slides.jpeg_tiles import JpegTiles
from plugin_server.slides.source import Level, Source, Window, on_glass, stated_pixel_size

_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")


class OpenSlideSource(Source):
    """Geometry always comes from OpenSlide, as in QuPath; plain JPEG tiles are decoded directly."""

    def __init__(self, path: Path, *, direct: bool = True) -> None:
        self._path = path
        self._handle = openslide.OpenSlide(path)
        properties = self._handle.properties
        sizes = zip(self._handle.level_dimensions, self._handle.level_downsamples, strict=True)
        self._stored = tuple(Level(*size, downsample) for size, downsample in sizes)
        self.pixel_size = stated_pixel_size(*(properties.get(f"openslide.mpp-{a}") for a in "xy"))
        bounds = [properties.get(f"openslide.bounds-{n}") for n in ("x", "y", "width", "height")]
        self.bounds = None if None in bounds else Window(*(int(str(value)) for value in bounds))
        self._known_damaged = False
        self._tiles: JpegTiles | None = None
        if direct and properties["openslide.vendor"] in _PLAIN_TIFF_VENDORS:
            with suppress(Exception):  # whatever tifffile dislikes, OpenSlide still reads the file
                self._tiles = JpegTiles.open(path, self._stored)
        self.levels = self._tiles.levels if self._tiles else self._stored

    def read(self, level: int, window: Window) -> Rgb:
        wanted = self.levels[level]
        if self._tiles:
            try:
                return self._tiles.read(level, window)
            except ValueError:  # until it has agreed once, OpenSlide has the last word on damage
                if self._known_damaged or not wanted.stored:
                    raise
        origin = round(window.x * wanted.downsample), round(window.y * wanted.downsample)
        where = origin, self._stored.index(wanted), (window.width, window.height)
        try:
            return on_glass(np.asarray(self._handle.read_region(*where)))
        except openslide.OpenSlideError:
            self._known_damaged = True
            self._handle = openslide.OpenSlide(self._path)  # one failed read spoils it for good
            raise

    def colour_profile(self) -> bytes | None:
        profile = self._handle.color_profile
        return profile.tobytes() if profile else None

    def close(self) -> None:
        self._handle.close()
        if self._tiles:
            self._tiles.close()
