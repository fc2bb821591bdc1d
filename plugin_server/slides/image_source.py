"""PNG, JPEG and other plain images, through Pillow."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image

from plugin_server.geometry import PixelSize, Rgb
from plugin_server.slides.source import Level, Window, not_colour, on_glass


class ImageSource:
    """Decoded whole on the first read. Its dots per inch describe print, so they are ignored."""

    def __init__(self, path: Path) -> None:
        self._image = Image.open(path)
        if self._image.mode not in ("RGB", "RGBA", "P", "CMYK", "YCbCr"):
            self._image.close()
            raise not_colour(path.name, "a greyscale image")
        self.levels: tuple[Level, ...] = (Level(*self._image.size, 1.0),)
        self.pixel_size: PixelSize | None = None
        self.bounds: Window | None = None
        self._lock = threading.Lock()

    def read(self, level: int, window: Window) -> Rgb:
        corners = window.x, window.y, window.x + window.width, window.y + window.height
        with self._lock:
            part = self._image.crop(corners)
        return on_glass(np.asarray(part.convert("RGBA" if part.has_transparency_data else "RGB")))

    def close(self) -> None:
        self._image.close()
