"""PNG, JPEG and other plain images, through Pillow."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.slides.source import Level, Source, Window, not_colour, on_glass


class ImageSource(Source):
    """Decoded whole on the first read. Its dots per inch describe print, so they are ignored."""

    def __init__(self, path: Path) -> None:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            self._image = Image.open(path, formats=["PNG", "JPEG", "JPEG2000", "BMP", "WEBP"])
        if self._image.mode not in ("RGB", "RGBA", "P", "CMYK", "YCbCr"):
            self._image.close()
            raise not_colour(path.name, "a greyscale image")
        self.levels: tuple[Level, ...] = (Level(*self._image.size, 1.0),)
        self.pixel_size: PixelSize | None = None
        self.bounds: Window | None = None

    def read(self, level: int, window: Window) -> Rgb:
        corners = window.x, window.y, window.x + window.width, window.y + window.height
        part = self._image.crop(corners)
        return on_glass(np.asarray(part.convert("RGBA" if part.has_transparency_data else "RGB")))

    def colour_profile(self) -> bytes | None:
        return self._image.info.get("icc_profile")

    def close(self) -> None:
        self._image.close()
