"""Decoding the JPEG tiles of a TIFF directly: several times as fast as through OpenSlide."""

import threading
from collections import OrderedDict
from pathlib import Path

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from plugin_server.core.geometry import Rgb
from plugin_server.slides.source import GLASS, Level, Window

_KEPT_BYTES = 8 << 20
_SHRINKS = (2, 4, 8)
# An Adobe segment that says "these are R, G and B already", which Aperio leaves unsaid.
_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class JpegTiles:
    """The levels of a file, and between them those that JPEG can decode at a smaller size."""

    def __init__(self, tiff: TiffFile, pages: list[TiffPage], levels: tuple[Level, ...]) -> None:
        self._tiff = tiff
        self._lock = threading.Lock()
        self._cut: OrderedDict[tuple[int, int], Rgb] = OrderedDict()
        """Recent tiles that a window cut through, which the next window will want again."""
        self._pages: list[tuple[TiffPage, int]] = []
        found = []
        coarser = [level.downsample for level in levels[1:]] + [float("inf")]
        for page, level, limit in zip(pages, levels, coarser, strict=True):
            self._pages.append((page, 1))
            found.append(level)
            for shrink in _SHRINKS:
                even = page.tilewidth % shrink == page.tilelength % shrink == 0
                if even and 1.5 * shrink * level.downsample < limit:
                    self._pages.append((page, shrink))
                    sides = -(-level.width // shrink), -(-level.height // shrink)
                    found.append(Level(*sides, level.downsample * shrink, stored=False))
        self.levels = tuple(found)

    @classmethod
    def open(cls, path: Path, levels: tuple[Level, ...]) -> "JpegTiles | None":
        """None unless each of `levels` is exactly one page of ordinary JPEG tiles."""
        tiff = TiffFile(path)
        tiled = [page for page in tiff.pages if isinstance(page, TiffPage) and page.is_tiled]
        pages = [page for level in levels for page in tiled if _holds(page, level)]
        if len(pages) == len(levels) == len(tiled):
            return cls(tiff, pages, levels)
        tiff.close()
        return None

    def read(self, level: int, window: Window) -> Rgb:
        page, shrink = self._pages[level]
        width, height = page.tilewidth // shrink, page.tilelength // shrink
        across = -(-page.imagewidth // page.tilewidth)
        pixels = np.empty((window.height, window.width, 3), np.uint8)
        for row in range(window.y // height, (window.y + window.height - 1) // height + 1):
            for column in range(window.x // width, (window.x + window.width - 1) // width + 1):
                y, x = row * height - window.y, column * width - window.x
                place = pixels[max(y, 0) : y + height, max(x, 0) : x + width]
                tile = self._tile(level, row * across + column, place.shape[:2] != (height, width))
                place[:] = tile[max(-y, 0) :, max(-x, 0) :][: place.shape[0], : place.shape[1]]
        return pixels

    def close(self) -> None:
        self._tiff.close()

    def _tile(self, level: int, number: int, keep: bool) -> Rgb:
        page, shrink = self._pages[level]
        height, width = page.tilelength // shrink, page.tilewidth // shrink
        with self._lock:
            if (kept := self._cut.get((level, number))) is not None:
                return kept
            self._tiff.filehandle.seek(page.dataoffsets[number])
            data = self._tiff.filehandle.read(page.databytecounts[number])
        if not page.databytecounts[number]:
            return np.full((height, width, 3), GLASS, np.uint8)
        colours = _AS_RGB if page.photometric == PHOTOMETRIC.RGB else b""
        stream = b"".join([data[:2], colours, (page.jpegtables or b"")[2:-2], data[2:]])
        tile: Rgb = simplejpeg.decode_jpeg(stream, min_height=height, min_width=width, strict=True)
        if tile.shape[:2] != (height, width):
            raise ValueError("a JPEG tile is not of the size that its page states")
        if keep:
            with self._lock:
                self._cut[level, number] = tile
                while len(self._cut) * tile.nbytes > _KEPT_BYTES or len(self._cut) > 64:
                    self._cut.popitem(last=False)
        return tile


def _holds(page: TiffPage, level: Level) -> bool:
    return (
        page.shape == (level.height, level.width, 3)
        and page.dtype == np.uint8
        and page.compression == COMPRESSION.JPEG
        and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    )
