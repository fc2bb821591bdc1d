"""One image, one expression and its box."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from PIL import Image

from pknet.errors import DataError
from pknet.pictures import as_rgb
from pknet.result import Box


class Picture(Hashable, Protocol):
    """An image that is read only when needed. Equal pictures have equal pixels."""

    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def mpp(self) -> float | None: ...

    def open(self) -> Image.Image:
        """Return the pixels as RGB."""


@dataclass(frozen=True)
class ImageFile:
    path: Path
    size: tuple[int, int]
    mpp: float | None = None

    def open(self) -> Image.Image:
        try:
            with Image.open(self.path) as image:
                return as_rgb(image.copy())
        except (OSError, ValueError, SyntaxError) as error:
            raise DataError(f"Cannot read {self.path}: {error}. Replace the image.") from error


@dataclass(frozen=True)
class Sample:
    picture: Picture
    expression: str
    box: Box | None
    """In the picture's pixels. None says that the expression matches nothing in it."""
    knowledge: tuple[str, ...] | None = None
    """None leaves it to the glossary."""
    magnification: int | None = None
    """40 or 20, which sets the IoU that counts as a hit."""
    others: tuple[Box, ...] = ()
    """Lesser matches in the same picture."""
    judged: tuple[Box, ...] | None = None
    """If only parts of the picture were looked at: those parts. Beyond them and the boxes, it is
    not known whether the expression holds, even if `box` is None."""
    group: str = ""
    """The patient or slide. Samples of one group are all trained on, or all kept aside."""


def usual_sides(samples: Sequence[Sample], mpp: float) -> tuple[int, ...]:
    """The one or two image sides, in pixels of `mpp` µm, at which to tile slides after training."""
    sides = (max(s.picture.size) * (s.picture.mpp or mpp) / mpp for s in samples)
    (first, _), *rest = Counter(max(round(side / 64), 2) * 64 for side in sides).most_common()
    common = [side for side, count in rest if count >= len(samples) / 5]
    return tuple(sorted([first, *[s for s in common if not 0.7 < s / first < 1.4][:1]]))
