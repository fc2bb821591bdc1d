"""Choosing the reader for a file. This runs native decoders, so it belongs in a reader process."""

from pathlib import Path

import openslide
from PIL import Image
from tifffile import TiffFile

from plugin_server.errors import LimitError, SlideQueryError, UnreadableSlideError
from plugin_server.slides import tiff_tags
from plugin_server.slides.fingerprint import files_of, is_zarr
from plugin_server.slides.image_source import ImageSource
from plugin_server.slides.openslide_source import OpenSlideSource
from plugin_server.slides.source import Source

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_source(path: Path, series: int | None = None) -> Source:
    try:
        return _open_folder(path) if path.is_dir() else _open_file(path)
    except SlideQueryError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(
            f"{path} is too large for a plain image. Convert it to a tiled, pyramidal TIFF."
        ) from error
    except Exception as error:  # each decoder has its own idea of what to raise
        raise UnreadableSlideError(
            f"Cannot open {path} as a slide: it is damaged, incomplete or of another format. "
            "Give a file that OpenSlide reads, a TIFF, an OME-TIFF or OME-Zarr, a PNG or a JPEG."
        ) from error


def _open_folder(path: Path) -> Source:
    if is_zarr(path):
        from plugin_server.slides.array_source import ArraySource

        return ArraySource.of_ome_zarr(path)
    series = {}
    for file in files_of(path):
        if openslide.OpenSlide.detect_format(file) == "dicom":
            with openslide.OpenSlide(file) as handle:
                series[handle.properties.get("dicom.SeriesInstanceUID")] = file
    if len(series) != 1:
        raise UnreadableSlideError(
            f"{path} is a folder, but not that of one DICOM or OME-Zarr slide. "
            "Give the slide's own file, or use `slidequery scan` for many."
        )
    return OpenSlideSource(*series.values())


def _open_file(path: Path) -> Source:
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor and vendor != "generic-tiff":
        return OpenSlideSource(path)
    with path.open("rb") as file:
        if file.read(4) not in _TIFF_MARKS:
            return ImageSource(path)
    with TiffFile(path) as tiff:
        tiff_tags.require_colour(tiff, path.name)
        size = tiff_tags.pixel_size(tiff)
        # OpenSlide takes such a file for a plain one, and misses its pyramid.
        has_own_layout = tiff.is_ome or tiff.pages.first.subifds
        is_one_picture = tiff.series[0].axes == "YXS"
    source: Source
    if not is_one_picture:
        from plugin_server.slides.array_source import ArraySource

        source = ArraySource.of_tiff(path)
    elif vendor and not has_own_layout:
        source = OpenSlideSource(path)
    else:
        from plugin_server.slides.tiff_source import TiffSource

        source = TiffSource(path)
    source.pixel_size = size
    return source
