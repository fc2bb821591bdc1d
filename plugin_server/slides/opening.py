"""From a path to a slide."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import openslide
from PIL import Image

from plugin_server.errors import NotFoundError, SlideQueryError, UnreadableSlideError
from plugin_server.slides.fingerprint import fingerprint
from plugin_server.slides.image_source import ImageSource
from plugin_server.slides.openslide_source import OpenSlideSource
from plugin_server.slides.slide import Slide
from plugin_server.slides.source import Source

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def local_path(name: str) -> Path:
    """The path that a name or a `file:` URI stands for, in any spelling that QuPath uses."""
    uri = re.fullmatch(r"file:(?://localhost(?=/))?(/+)(.*)", name, re.IGNORECASE | re.DOTALL)
    if not uri:
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    rest = unquote(uri[2])
    if re.match(r"[A-Za-z]:/", rest):
        return Path(rest)
    return Path(("/" if len(uri[1]) in (1, 3) else "//") + rest)


def open_slide(path: Path, *, mpp: float | None = None, crop: bool = True) -> Slide:
    """Open a slide file. `mpp` overrides its pixel size; `crop` keeps to its scanned bounds."""
    try:
        if not path.exists():
            raise NotFoundError(f"There is no file {path}. Check the name and the folder.")
        if not path.is_file():
            raise UnreadableSlideError(f"{path} is not a file. Give the slide's own file.")
        identity = fingerprint(path)
    except OSError as error:
        raise UnreadableSlideError(
            f"Cannot read {path}: {error.strerror}. Check its name and permissions."
        ) from error
    return Slide(_open_source(path), path.name, identity, mpp=mpp, crop=crop)


def _open_source(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_MARKS
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor and vendor != "generic-tiff":
            return OpenSlideSource(path)
        return _open_tiff(path, by_openslide=bool(vendor)) if is_tiff else ImageSource(path)
    except SlideQueryError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableSlideError(
            f"{path} is too large for a plain image. Convert it to a tiled, pyramidal TIFF."
        ) from error
    except Exception as error:  # each decoder has its own idea of what to raise
        raise UnreadableSlideError(
            f"Cannot open {path} as a slide: it is damaged, incomplete or of another format. "
            "Give a file that OpenSlide reads, a TIFF or OME-TIFF, a PNG or a JPEG."
        ) from error


def _open_tiff(path: Path, *, by_openslide: bool) -> Source:
    """OpenSlide takes a tiled OME-TIFF for a plain one, and misses its pyramid and pixel size."""
    if by_openslide:
        with openslide.OpenSlide(path) as handle:
            is_ome = "<OME" in handle.properties.get("openslide.comment", "")
        if not is_ome:
            return OpenSlideSource(path)
    from plugin_server.slides.tiff_source import TiffSource

    return TiffSource(path)
