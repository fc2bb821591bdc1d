"""Listing a file's scenes from its metadata, without decoding a pixel."""

from pathlib import Path

from tifffile import TiffFile

from plugin_server.slides.fingerprint import is_zarr
from plugin_server.slides.pictures import scenes_of
from plugin_server.slides.tiff_tags import pictures_of

_TIFF_ENDINGS = ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff"


def scenes_in(path: Path) -> list[int]:
    """The series of each scene. Empty for a format of one image, and for a file that is damaged."""
    try:
        if is_zarr(path):
            from plugin_server.slides.array_source import ome_zarr_images

            return scenes_of([picture for *_, picture in ome_zarr_images(path)])
        if path.suffix.lower() in _TIFF_ENDINGS and path.is_file():
            with TiffFile(path) as tiff:
                is_scanners = tiff.is_svs or tiff.is_philips or tiff.is_bif or tiff.is_ndpi
                return [] if is_scanners or tiff.is_scn else scenes_of(pictures_of(tiff))
    except Exception:  # opening it as a slide says what is wrong
        pass
    return []
