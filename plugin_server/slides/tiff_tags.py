"""What a TIFF says about itself, whichever library reads its pixels."""

from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile

from plugin_server.core.geometry import PixelSize
from plugin_server.slides.source import MICRONS_IN, not_colour, stated_pixel_size

_UNITS: dict[int, str] = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm"}


def require_colour(tiff: TiffFile, name: str) -> None:
    """OpenSlide would show 16-bit or single-channel data as a dim picture, without a word."""
    page = tiff.pages.first
    if page.dtype != np.uint8:
        raise not_colour(name, f"{page.bitspersample}-bit samples")
    if page.samplesperpixel == 1 and tiff.series[0].sizes.get("channel") == 3:
        return
    if page.samplesperpixel not in (3, 4):
        raise not_colour(name, "greyscale or separate channels")
    converted = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.NONE
    if page.photometric != PHOTOMETRIC.RGB and not converted:
        raise not_colour(name, f"{PHOTOMETRIC(page.photometric).name} colours")


def pixel_size(tiff: TiffFile) -> PixelSize | None:
    """From OME-XML if it is there, else from the resolution tags, in ImageJ's unit or their own."""
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        if pixels is not None and pixels.get("PhysicalSizeX"):
            x, y = (
                float(pixels.get(name, 0)) * MICRONS_IN.get(pixels.get(f"{name}Unit", "µm"), 0)
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
            return stated_pixel_size(x, y)
    page = tiff.pages.first
    unit = (tiff.imagej_metadata or {}).get("unit") or _UNITS.get(page.resolutionunit, "")
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    x, y = (MICRONS_IN.get(unit, 0) / per_unit for per_unit in page.resolution)
    return stated_pixel_size(x, y)
