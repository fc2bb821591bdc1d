"""What a TIFF says about itself, whichever library reads its pixels."""

import re
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries

from plugin_server.core.geometry import PixelSize
from plugin_server.slides.pictures import FileImage, names_photograph
from plugin_server.slides.source import MICRONS_IN, not_colour, stated_pixel_size

_UNITS: dict[int, str] = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm"}
_PLAIN_CODECS = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.LZMA),
    *(COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.ZSTD),
)
_NDPI_FOCAL_OFFSET = 65424


def pictures_of(tiff: TiffFile) -> list[FileImage]:
    """One picture for each of the file's series, in their order."""
    images = ome_images(tiff.ome_metadata or "") if tiff.series[0].kind == "ome" else []
    pictures = []
    for number, series in enumerate(tiff.series):
        page = series.keyframe
        # tifffile leaves out an OME image whose pixels are missing, and then only names match.
        namesakes = [size for name, size in images if name == series.name]
        stated = images[number][1] if len(images) == len(tiff.series) else [*namesakes, None][0]
        sizes = zip(series.axes, series.shape, strict=True)
        picture = FileImage(
            series.name or "",
            page.imagewidth,
            page.imagelength,
            stated or _pixel_size(tiff, page),
            stacked={axis.lower(): size for axis, size in sizes if axis not in "YXSC"},
            tiled=page.is_tiled,
            photograph=is_photograph(page)
            or (page.is_reduced and number > 0 and not page.is_tiled),
            focused_plane=_plane_in_focus(series) if tiff.is_ndpi else None,
        )
        pictures.append(picture)
    return pictures


def ome_images(xml: str) -> list[tuple[str, PixelSize | None]]:
    """The name and the pixel size of each image that OME-XML describes."""
    images = []
    for image in ElementTree.fromstring(xml).iterfind("{*}Image") if xml else ():
        pixels = next(image.iterfind("{*}Pixels"), image)
        x, y = (
            float(pixels.get(name, 0)) * MICRONS_IN.get(pixels.get(f"{name}Unit", "µm"), 0)
            for name in ("PhysicalSizeX", "PhysicalSizeY")
        )
        images.append((image.get("Name", ""), stated_pixel_size(x, y)))
    return images


def is_photograph(page: TiffPage) -> bool:
    """Whether a page's own tags call it a label, a macro photograph or a thumbnail."""
    text = page.description
    names = re.findall(r"<ImageType>(\w+)<", text)  # Akoya
    if not text.lstrip().startswith(("<", "{")):  # Aperio, Philips, Ventana, Huron
        lines = (re.split(r"[|;]| -", line)[0] for line in text.splitlines()[:2])
        names += [line for line in lines if "=" not in line]
    names.append(str(page.tags.valueof("PageName", "")))
    return page.subfiletype == 9 or any(map(names_photograph, names))


def magnification(tiff: TiffFile) -> float | None:
    """The objective's power, as Aperio or OME-XML states it."""
    pattern = r'(?:AppMag *= *|NominalMagnification=")(\d+(?:\.\d+)?)'
    found = re.search(pattern, tiff.pages.first.description)
    return float(found[1]) if found else None


def require_colour(series: TiffPageSeries, name: str) -> None:
    """OpenSlide would show single-channel data as a dim picture, without a word."""
    page = series.keyframe
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return
    is_deep_rgb = page.dtype == np.uint16 and page.photometric == PHOTOMETRIC.RGB
    if not is_deep_rgb and (page.dtype != np.uint8 or page.bitspersample != 8):
        kind = {2: "signed ", 3: "floating-point "}.get(page.sampleformat, "")
        raise not_colour(name, f"{kind}{page.bitspersample}-bit samples")
    channels = dict(zip(series.axes, series.shape, strict=True)).get("C", 1)
    if page.samplesperpixel == 1 and channels == 3:
        return
    if page.samplesperpixel < 3 or channels > 1:
        raise not_colour(name, "greyscale or separate channels")
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        raise not_colour(name, f"{PHOTOMETRIC(page.photometric).name} colours")


def decodes_to_ycbcr(page: TiffPage) -> bool:
    """Whether tifffile gives luma and chroma for this page. A JPEG decoder gives RGB itself."""
    is_raw = page.compression in _PLAIN_CODECS or page.compression == COMPRESSION.APERIO_JP2000_YCBC
    return page.photometric == PHOTOMETRIC.YCBCR and is_raw


def has_spare_samples(page: TiffPage) -> bool:
    """Whether there are samples after red, green and blue that are not one alpha channel."""
    return page.samplesperpixel > 4 or tuple(page.extrasamples) == (0,)


def _plane_in_focus(series: TiffPageSeries) -> int:
    """Hamamatsu stacks planes around the one that the scanner focused on, which OpenSlide reads."""
    offsets = [page and page.aspage().tags.valueof(_NDPI_FOCAL_OFFSET) for page in series]
    return offsets.index(0) if 0 in offsets else 0


def _pixel_size(tiff: TiffFile, page: TiffPage) -> PixelSize | None:
    """From Aperio's description, or from the resolution tags in ImageJ's unit or their own."""
    if found := re.search(r"\| *MPP *= *([\d.,]+)", page.description):
        return stated_pixel_size(found[1].replace(",", "."), None)
    unit = (tiff.imagej_metadata or {}).get("unit")
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    if not unit and page.resolution == (1, 1):  # what writers put when they know nothing
        return None
    microns = MICRONS_IN.get(unit or _UNITS.get(page.resolutionunit, ""), 0)
    return stated_pixel_size(*(microns / per_unit for per_unit in page.resolution))
