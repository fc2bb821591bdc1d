"""Scanner formats, through OpenSlide."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide

from plugin_server.core.geometry import Rgb
from plugin_server.slides.jpeg_tiles import JpegTiles
from plugin_server.slides.source import (
    Level,
    Provenance,
    Source,
    Window,
    on_glass,
    stated_pixel_size,
)

_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")


class OpenSlideSource(Source):
    """Geometry always comes from OpenSlide, as in QuPath; plain JPEG tiles are decoded directly."""

    def __init__(
        self, path: Path, *, direct: bool = True, not_levels: Collection[tuple[int, int]] = ()
    ) -> None:
        """`not_levels` are the sizes of photographs, which OpenSlide can mistake for levels."""
        self._path = path
        self._handle = openslide.OpenSlide(path)
        properties = self._handle.properties
        sizes = zip(self._handle.level_dimensions, self._handle.level_downsamples, strict=True)
        self._stored = tuple(Level(*size, downsample) for size, downsample in sizes)
        self.pixel_size = stated_pixel_size(*(properties.get(f"openslide.mpp-{a}") for a in "xy"))
        bounds = [properties.get(f"openslide.bounds-{n}") for n in ("x", "y", "width", "height")]
        vendor = properties["openslide.vendor"]
        # QuPath 0.6 and 0.7 have OpenSlide 4.0.0, which gives no bounds to a sparse generic TIFF.
        unbounded = None in bounds or vendor == "generic-tiff"
        self.bounds = None if unbounded else Window(*(int(str(value)) for value in bounds))
        with suppress(KeyError, ValueError):
            power = float(properties["openslide.objective-power"])
            self.provenance = Provenance(magnification=power)
        self._known_damaged = False
        self._tiles: JpegTiles | None = None
        self.levels = self._stored
        if vendor in _PLAIN_TIFF_VENDORS:
            finest, *coarser = self._stored
            self.levels = (
                finest,
                *(
                    v
                    for v in coarser
                    if _reduces(finest, v) and (v.width, v.height) not in not_levels
                ),
            )
        if direct and vendor in _PLAIN_TIFF_VENDORS:
            with suppress(Exception):  # whatever tifffile dislikes, OpenSlide still reads the file
                self._tiles = JpegTiles.open(path, self.levels)
        self.levels = self._tiles.levels if self._tiles else self.levels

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


def _reduces(finest: Level, level: Level) -> bool:
    """Whether `level` has the shape of `finest`, give or take rounding."""
    skew = abs(level.width * finest.height - level.height * finest.width)
    return skew <= 2 * max(finest.width, finest.height) + 0.02 * level.width * finest.height
