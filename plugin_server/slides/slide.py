"""A slide in QuPath's frame. This is the one place that converts to the file's own."""

import errno
import hashlib
import io
import math
from itertools import pairwise
from typing import Self

import numpy as np
import shapely
from PIL import Image, ImageCms

from plugin_server.core.geometry import BoxPx, PixelSize, Plane, Rgb
from plugin_server.errors import (
    SlideQueryError,
    UnknownPixelSizeError,
    UnreadableSlideError,
)
from plugin_server.slides.fingerprint import FileWatch, SlideAccessError
from plugin_server.slides.source import CONVERT, GLASS, Source, Window, reason_of

BELIEVABLE_MPP = (0.05, 20.0)
"""Outside this range a stated pixel size is a default for print, such as 72 dots an inch."""
_BLOCK_PX = 2560
_SALVAGE_PX = 128
_LEVEL_SLACK = 1.02


class Slide:
    """Pixels at any place and scale. Several threads may read at once."""

    def __init__(
        self,
        source: Source,
        name: str,
        fingerprint: str,
        *,
        mpp: float | None,
        crop: bool,
        watch: FileWatch | None = None,
    ) -> None:
        self.name = name
        self.fingerprint = fingerprint
        """Names the pixels, whatever the file is called. Indexes and ids are keyed by it."""
        if variant := source.provenance.variant:
            self._become(variant)
        self.notes = list(source.provenance.notes)
        """Sentences about how the file was read, which every result should carry."""
        self._source, self._watch = source, watch
        whole = Window(0, 0, source.levels[0].width, source.levels[0].height)
        bounds = source.bounds if crop else None
        self.frame = bounds if bounds and bounds.width > 0 and bounds.height > 0 else whole
        """Where QuPath's image lies in level 0 of the file."""
        self.box = BoxPx(0, 0, self.frame.width, self.frame.height)
        self.plane = Plane(self.frame.x, self.frame.y, source.provenance.z, source.provenance.depth)
        self.downsamples = tuple(level.downsample for level in source.levels if level.stored)
        self.held_px: shapely.Geometry | None = None
        """Of an upload, the part that was sent. The rest reads as glass, whatever is there."""
        self.damaged: set[BoxPx] = set()
        """Places that reads could not decode, and showed as glass. A decoder may miss damage."""
        self._to_srgb: ImageCms.ImageCmsTransform | None = None
        size = source.pixel_size
        low, high = BELIEVABLE_MPP
        believable = size and low <= size.x_um <= high and low <= size.y_um <= high
        self.stated_pixel_size = size if believable else None
        self.known_pixel_size = PixelSize(mpp, mpp) if mpp else self.stated_pixel_size

    @property
    def pixel_size(self) -> PixelSize:
        """The size of a full-resolution pixel. Raises if it is unknown: it is never guessed."""
        if self.known_pixel_size:
            return self.known_pixel_size
        stated = self._source.pixel_size
        cause = (
            f"states a pixel size of {stated.x_um:.4g} µm, which is not a microscope's"
            if stated
            else "does not state its pixel size"
        )
        if power := self._source.provenance.magnification:
            cause += f". It names a {power:g}× objective, which is about {10 / power:.2g} µm/px"
            cause += " but differs between scanners"
        raise UnknownPixelSizeError(
            f"{self.name} {cause}.",
            remedy="Give it with {mpp} (about 0.25 for 40× and 0.5 for 20×).",
        )

    def use_colour_profile(self) -> None:
        """Convert to sRGB from now on, if the file has a profile. That makes it another slide."""
        if profile := self._source.colour_profile():
            try:
                scanner, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
                self._to_srgb = ImageCms.ImageCmsTransform(
                    ImageCms.ImageCmsProfile(scanner), ImageCms.ImageCmsProfile(srgb), "RGB", "RGB"
                )
            except (OSError, ValueError) as error:
                raise UnreadableSlideError(
                    f"The colour profile of {self.name} is damaged. Turn the setting icc off."
                ) from error
            self._become("icc")

    def _become(self, variant: str) -> None:
        self.fingerprint = hashlib.sha256(f"{self.fingerprint} {variant}".encode()).hexdigest()[:32]

    def check_unchanged(self) -> None:
        """Raise if the files are no longer those that were fingerprinted. It costs a `stat` each.

        Call it after reading pixels, and before storing or returning what was made of them.
        """
        if self._watch:
            self._watch.check()

    def read_within(self, box: BoxPx, side: int) -> Rgb:
        """Read `box`, reduced if need be so that neither side exceeds `side` pixels."""
        scale = min(side / max(box.width, box.height), 1)
        return self.read(box, max(round(box.width * scale), 1), max(round(box.height * scale), 1))

    def read(self, box: BoxPx, width: int, height: int) -> Rgb:
        """Read `box` as an image of the given size. What lies off the slide is glass.

        A large box is read in blocks, so memory follows the size of the result.
        """
        coarsest = max(min(box.width / width, box.height / height) * _LEVEL_SLACK, 1)
        level = max(sum(level.downsample <= coarsest for level in self._source.levels) - 1, 0)
        pixels = self._read_level(level, box, width, height)
        return np.asarray(self._to_srgb.apply(Image.fromarray(pixels))) if self._to_srgb else pixels

    def _read_level(self, level: int, box: BoxPx, width: int, height: int) -> Rgb:
        step_x, step_y = box.width / width, box.height / height
        scale = self._source.levels[level].downsample
        block = max(int(_BLOCK_PX * scale / max(step_x, step_y)), 1)
        if width <= block and height <= block:
            return self._resample(level, box, width, height)
        image = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, block):
            for left in range(0, width, block):
                part = image[top : top + block, left : left + block]
                rows, columns = part.shape[:2]
                origin = box.x + left * step_x, box.y + top * step_y
                place = BoxPx(*origin, columns * step_x, rows * step_y)
                part[:] = self._resample(level, place, columns, rows)
        return image

    def _resample(self, level: int, box: BoxPx, width: int, height: int) -> Rgb:
        scale = self._source.levels[level].downsample
        origin = (self.frame.x, self.frame.y) * 2
        left, top, right, bottom = (
            round((at + offset) / scale, 6) for at, offset in zip(box.corners, origin, strict=True)
        )
        x, y = math.floor(left), math.floor(top)
        window = Window(x, y, max(math.ceil(right) - x, 1), max(math.ceil(bottom) - y, 1))
        try:
            pixels = self._window(level, window)
        except UnreadableSlideError as error:
            if level == 0 or isinstance(error, SlideAccessError):
                raise
            return self._read_level(level - 1, box, width, height)
        if (left, top, right, bottom) == (x, y, x + width, y + height):
            return pixels
        # Averaging is sharp enough from twice the size up, and several times as fast.
        method = Image.Resampling.BOX if right - left >= 2 * width else Image.Resampling.BICUBIC
        inner = left - x, top - y, right - x, bottom - y
        return np.asarray(Image.fromarray(pixels).resize((width, height), method, inner))

    def _window(self, level: int, window: Window) -> Rgb:
        """Decode the part of `window` that is in both the level and the frame; pad the rest."""
        size, frame = self._source.levels[level], self.frame
        scale = size.downsample
        left = max(window.x, 0, math.floor(frame.x / scale))
        top = max(window.y, 0, math.floor(frame.y / scale))
        right = min(window.x + window.width, size.width, math.ceil((frame.x + frame.width) / scale))
        bottom = min(
            window.y + window.height, size.height, math.ceil((frame.y + frame.height) / scale)
        )
        inside = Window(left, top, right - left, bottom - top)
        if inside == window:
            return self._decode(level, window)
        padded = np.full((window.height, window.width, 3), GLASS, np.uint8)
        if right > left and bottom > top:
            rows = slice(top - window.y, bottom - window.y)
            padded[rows, left - window.x : right - window.x] = self._decode(level, inside)
        return padded

    def _decode(self, level: int, window: Window) -> Rgb:
        """Damage at the finest level costs only the blocks that it is in."""
        pixels = self._attempt(level, window)
        if not isinstance(pixels, str):
            return pixels
        reason, decoded = pixels, False
        pixels = np.full((window.height, window.width, 3), GLASS, np.uint8)
        for block in _blocks(window) if level == 0 else ():
            place = BoxPx(block.x - self.frame.x, block.y - self.frame.y, block.width, block.height)
            part = reason if place in self.damaged else self._attempt(level, block)
            if isinstance(part, str):
                self.damaged.add(place)
            else:
                y, x, decoded = block.y - window.y, block.x - window.x, True
                pixels[y : y + block.height, x : x + block.width] = part
        if not decoded:
            raise UnreadableSlideError(
                f"Cannot decode the pixels of {self.name}. The reader says: {reason}. {CONVERT}"
            )
        return pixels

    def _attempt(self, level: int, window: Window) -> Rgb | str:
        """The pixels, or the decoder's reason if the data is at fault. Other trouble is raised."""
        try:
            return self._source.read(level, window)
        except (SlideQueryError, MemoryError):
            self.check_unchanged()
            raise
        except Exception as error:  # each decoder has its own idea of what to raise
            self.check_unchanged()
            # A wild offset in the file gives EINVAL.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise SlideAccessError(
                    f"Cannot read {self.name}: {error.strerror}. Check its drive, and ask again."
                ) from error
            return reason_of(error)

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _blocks(window: Window) -> list[Window]:
    """`window`, cut along the lines of a fixed grid, on which most files' tiles end too."""

    def spans(start: int, length: int) -> list[tuple[int, int]]:
        lines = range(start - start % _SALVAGE_PX + _SALVAGE_PX, start + length, _SALVAGE_PX)
        return [(a, b - a) for a, b in pairwise([start, *lines, start + length])]

    rows, columns = spans(window.y, window.height), spans(window.x, window.width)
    return [Window(x, y, width, height) for y, height in rows for x, width in columns]
