"""Choosing the reader for a file. This runs native decoders, so it belongs in a reader process.

OpenSlide reads the scanners' formats, tiffslide or tifffile any other TIFF, zarr reads OME-Zarr 0.4
and 0.5, and Pillow plain images. Colours have 8 bits, or in an RGB TIFF 16. Olympus VSI, DICOM with
JPEG-LS and some CZI and BIF files cannot be read. Only TIFF, SVS, NDPI and OME-Zarr have a choice
of `series`. A TIFF's orientation tag is not applied.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import openslide
from PIL import Image, UnidentifiedImageError
from tifffile import PHOTOMETRIC, TiffFile

from plugin_server.core.notes import Code, Note
from plugin_server.errors import LimitError, RequestError, SlideQueryError, UnreadableSlideError
from plugin_server.slides import tiff_tags
from plugin_server.slides.fingerprint import files_of, is_zarr
from plugin_server.slides.image_source import ImageSource
from plugin_server.slides.openslide_source import OpenSlideSource
from plugin_server.slides.pictures import choose
from plugin_server.slides.source import CONVERT, MAX_DECODED_PIXELS, Source, reason_of

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_VSI_MARK = b"\x18\0IS"
_AS_STORED = (
    "The file's orientation tag was not applied: coordinates are those of the pixels as stored. "
    "Check that your viewer shows the image the same way up."
)
_TO_PYRAMID = "Convert it to a tiled, pyramidal TIFF."


def open_source(path: Path, series: int | None = None) -> Source:
    """The pixels of the scene or plane that `series` names, or else of the first scene."""
    try:
        return _open_folder(path, series) if path.is_dir() else _open_file(path, series)
    except SlideQueryError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{path} is too large for a plain image. {_TO_PYRAMID}") from error
    except UnidentifiedImageError as error:
        raise UnreadableSlideError(
            f"Cannot open {path} as a slide: it is not in a format that OpenSlide reads, nor a "
            f"TIFF, an OME-Zarr, a PNG or a JPEG. {CONVERT}"
        ) from error
    except Exception as error:  # each decoder has its own idea of what to raise
        raise UnreadableSlideError(
            f"Cannot open {path} as a slide. The reader says: {reason_of(error)}. {CONVERT}"
        ) from error


def _open_folder(path: Path, series: int | None) -> Source:
    if is_zarr(path):
        from plugin_server.slides.array_source import ArraySource

        return ArraySource.of_ome_zarr(path, series)
    slides = {}
    for file in files_of(path):
        if openslide.OpenSlide.detect_format(file) == "dicom":
            with openslide.OpenSlide(file) as handle:
                slides[handle.properties.get("dicom.SeriesInstanceUID")] = file
    if len(slides) != 1:
        raise UnreadableSlideError(
            f"{path} is a folder, but not that of one DICOM or OME-Zarr slide. "
            "Give the slide's own file, or use `slidequery scan` for many."
        )
    _require_first(path, series)
    return OpenSlideSource(*slides.values())


def _open_file(path: Path, series: int | None) -> Source:
    vendor = openslide.OpenSlide.detect_format(path)
    with path.open("rb") as file:
        head = file.read(12)
    is_tiff, suffix = head[:4] in _TIFF_MARKS, path.suffix.lower()
    # These two are ordinary images to any reader, and what they show is the label.
    if suffix == ".vsi" or (is_tiff and head[8:] == _VSI_MARK):
        raise UnreadableSlideError(
            f"{path} is an Olympus VSI, a format that slidequery does not read. {CONVERT}"
        )
    if suffix == ".mrxs" and vendor != "mirax":
        raise UnreadableSlideError(
            f"{path} is only the thumbnail of a MIRAX slide. "
            f"Put its folder {path.stem}, with Slidedat.ini in it, beside it."
        )
    if is_tiff and vendor in (None, "generic-tiff", "aperio", "hamamatsu"):
        return _open_tiff(path, vendor, series)
    _require_first(path, series)
    if vendor:
        return OpenSlideSource(path)
    if re.search(r"(?i)(?<![a-z])(label|macro)$", path.stem):
        raise UnreadableSlideError(
            f"{path} is named as a label or a macro photograph, and these are never read. "
            "If it shows tissue, rename it."
        )
    return ImageSource(path)


def _require_first(path: Path, series: int | None) -> None:
    if series:
        raise RequestError(
            f"{path.name} is read as one image, so it has no series {series}. Leave the series "
            "out, or export that one from QuPath as OME-TIFF."
        )


def _planes(tiff: TiffFile, number: int, planes: list[int]) -> Sequence[Source]:
    from plugin_server.slides.array_source import ArraySource

    tiff_tags.require_colour(tiff.series[number], tiff.filename)
    return [ArraySource.of_series(tiff.series[number], plane) for plane in planes]


def _open_tiff(path: Path, vendor: str | None, series: int | None) -> Source:
    """OpenSlide reads the first picture where it can, as in QuPath, and tifffile the rest."""
    with TiffFile(path) as tiff:
        if tiff.is_scn or (tiff.is_ndpi and not vendor):  # only OpenSlide knows their layout
            _require_first(path, series)
            return OpenSlideSource(path)
        pictures = tiff_tags.pictures_of(tiff)
        number, plane, provenance = choose(path.name, pictures, series, partial(_planes, tiff))
        picture, stack = pictures[number], tiff.series[number]
        page = stack.keyframe
        if vendor != "hamamatsu":
            tiff_tags.require_colour(stack, path.name)
        if math.prod(page.chunks) > 3 * MAX_DECODED_PIXELS and vendor != "hamamatsu":
            raise LimitError(
                f"{path.name} is stored in one piece, too large to decode. {_TO_PYRAMID}"
            )
        turned = page.tags.valueof("Orientation", 1) in range(2, 9) and vendor != "hamamatsu"
        converted = tiff_tags.has_spare_samples(page) or tiff_tags.decodes_to_ycbcr(page)
        is_first = (number, plane) == (0, picture.focused_plane or 0) and page.dtype != "uint16"
        is_plain = is_first and stack.axes == "YXS" and page.photometric != PHOTOMETRIC.PALETTE
        # OpenSlide would miss the pyramid of such a file, or take a spare sample for alpha.
        has_own_layout = tiff.is_ome or page.subifds or tiff_tags.has_spare_samples(page)
        scanner = vendor in ("aperio", "hamamatsu")
        suits_openslide = is_first if scanner else vendor and is_plain and not has_own_layout
        pages = [level.keyframe for each in tiff.series for level in each.levels]
        photographs = {(p.imagewidth, p.imagelength) for p in pages if tiff_tags.is_photograph(p)}
        provenance = replace(provenance, magnification=tiff_tags.magnification(tiff))
    source: Source | None = None
    if turned:  # OpenSlide would turn each tile by itself
        provenance = replace(
            provenance,
            notes=(*provenance.notes, Note(_AS_STORED, Code.ORIENTATION)),
            variant=f"{provenance.variant} as stored",
        )
    elif suits_openslide:
        # It knows fewer codecs than tifffile. Its word on an NDPI, however, is final.
        with suppress(*([] if vendor == "hamamatsu" else [openslide.OpenSlideError])):
            source = OpenSlideSource(path, not_levels=photographs)
    if source is None and is_plain and not converted and len(pictures) == 1 and not photographs:
        from plugin_server.slides.tiff_source import TiffSource

        source = TiffSource(path)
    elif source is None:
        from plugin_server.slides.array_source import ArraySource

        source = ArraySource.of_tiff(path, number, plane)
        if converted:
            provenance = replace(provenance, variant=f"{provenance.variant} converted")
    source.pixel_size = (source.pixel_size if scanner else None) or picture.pixel_size
    power = source.provenance.magnification or provenance.magnification
    source.provenance = replace(provenance, magnification=power)
    return source
