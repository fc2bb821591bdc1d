"""The one seam for file formats."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from plugin_server.core.geometry import PixelSize, Rgb
from plugin_server.core.notes import Note
from plugin_server.errors import UnsuitableSlideError

GLASS = 255
"""The value, in each channel, of whatever is transparent, unscanned or off the slide."""
MAX_DECODED_PIXELS = 178_000_000
"""Of an image that can only be decoded whole. This is also Pillow's limit."""
CONVERT = (
    "If it opens in QuPath or the scanner's viewer, export it from there as an 8-bit RGB OME-TIFF "
    "(or convert it with Bio-Formats' bfconvert). If it does not, copy or scan it again."
)
MICRONS_IN = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("µm", "μm", "um", "\\u00B5m", "micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("in", "inch"), 25400.0),
    **dict.fromkeys(("m", "meter"), 1e6),
}


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float
    stored: bool = True
    """False for a level that the decoder makes from a finer one."""


@dataclass(frozen=True)
class Window:
    """A rectangle in whole pixels of one level, from the file's own origin."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Provenance:
    """What a reader has to say about the picture that it took from a file."""

    notes: tuple[Note, ...] = ()
    """Sentences for the user, such as which of several scenes was read."""
    variant: str = ""
    """Empty for the file's first picture as it is stored. Any other gets an index of its own."""
    magnification: float | None = None
    """Of the objective, where the file states it."""
    z: int = 0
    depth: int = 1
    """Which focal plane it is, from 0, and how many there are."""


class Source(Protocol):
    """A pyramid of RGB pixels in the file's own frame."""

    levels: tuple[Level, ...]
    """Finest first."""
    pixel_size: PixelSize | None
    """As the file states it, believable or not."""
    bounds: Window | None
    """The scanned part of level 0, where the file states one."""
    provenance: Provenance = Provenance()

    def read(self, level: int, window: Window) -> Rgb:
        """Decode a window that lies wholly inside the level. An `OSError` with an `errno` is the
        storage's fault, and any other error is the data's.
        """

    def colour_profile(self) -> bytes | None:
        """The scanner's ICC profile."""

    def close(self) -> None: ...


def stated_pixel_size(x_um: str | float | None, y_um: str | float | None) -> PixelSize | None:
    """Make a pixel size of a file's properties. One axis alone stands for both."""
    try:
        return PixelSize(float(x_um or y_um or ""), float(y_um or x_um or ""))
    except ValueError:
        return None


def on_glass(pixels: Rgb) -> Rgb:
    """Drop the alpha channel, if there is one, showing glass through what is transparent."""
    if pixels.shape[2] == 3:
        return pixels
    if pixels[..., 3].min() == 255:
        return pixels[..., :3]
    alpha = pixels[..., 3:] / np.float32(255)
    return np.asarray(np.rint(pixels[..., :3] * alpha + GLASS * (1 - alpha)), np.uint8)


def reason_of(error: BaseException) -> str:
    """A decoder's own words, as one short line without a full stop."""
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__


def not_colour(name: str, content: str) -> UnsuitableSlideError:
    return UnsuitableSlideError(
        f"{name} holds {content}, not 8-bit RGB, so it cannot be read as H&E. "
        "If it is a brightfield H&E scan, export it as 8-bit RGB."
    )
