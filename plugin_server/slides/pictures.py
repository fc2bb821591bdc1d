"""Which of a file's pictures is the slide.

A label can carry a patient's name, and the macro photograph shows the label. Neither they nor a
thumbnail is ever read as the slide, even when the user names its number.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from plugin_server.core.geometry import PixelSize
from plugin_server.errors import RequestError, UnreadableSlideError
from plugin_server.slides.source import Provenance

_WORDS = r"(?<![a-z])(?:slide)?(?:label|macro|thumb(?:nail)?|overview|preview|barcode)"
_MENTIONS_PHOTOGRAPH = re.compile(rf"{_WORDS}(?:image|(?![a-z]))", re.IGNORECASE)
_NAMES_PHOTOGRAPH = re.compile(
    rf"(?:{_WORDS}|^map)[ _-]?(?:image|img|photo(?:graph)?|picture)?[\W\dx_]*$", re.IGNORECASE
)
_MICROSCOPE_MPP = (0.05, 2.5)


@dataclass(frozen=True)
class FileImage:
    """One image of a file, with all its zoom levels and planes."""

    name: str
    width: int
    height: int
    pixel_size: PixelSize | None
    planes: int = 1
    tiled: bool = True
    photograph: bool = False
    """Whether the file marks it as a label, a macro photograph or a thumbnail."""
    usual_plane: int = 0

    @property
    def microscopic(self) -> bool:
        """Whether its stated pixel size is that of a scan through an objective."""
        low, high = _MICROSCOPE_MPP
        return self.pixel_size is not None and low <= self.pixel_size.x_um <= high


def names_photograph(name: str) -> bool:
    """Whether a name is one like "macro image", "case 7.vsi - label" or "Thumbnail"."""
    return bool(_NAMES_PHOTOGRAPH.search(name[-200:]))


def choose(
    file: str, pictures: Sequence[FileImage], series: int | None
) -> tuple[int, int, Provenance]:
    """The picture and the plane that `series` names, or else the first scene, and what to say.

    As in QuPath, pictures are numbered from 0 in the file's order. Their further planes take the
    numbers after the last picture's.
    """
    scenes = _scenes(pictures)
    if not scenes:
        raise UnreadableSlideError(
            f"{file} holds only a label, a macro photograph or a thumbnail, and these are never "
            "read. Give the file with the scanned tissue."
        )
    offered = {number: (number, pictures[number].usual_plane) for number in scenes}
    others = [(n, plane) for n in scenes for plane in range(pictures[n].planes)]
    others = [other for other in others if other != offered[other[0]]]
    offered |= dict(enumerate(others, len(pictures)))
    default = scenes[0]
    if not any(pictures[number].pixel_size for number in scenes):
        default = max(scenes, key=lambda n: pictures[n].width * pictures[n].height)
    chosen = default if series is None else series
    if chosen not in offered:
        cause = (
            f"Series {chosen} of {file} is taken for a label, a macro photograph or a thumbnail, "
            "and these are never read."
            if 0 <= chosen < len(pictures)
            else f"{file} has no series {chosen}."
        )
        raise RequestError(f"{cause} Its tissue is in series {_listed(list(offered))}.")
    number, plane = offered[chosen]
    parts = [f"image {scenes.index(number) + 1} of {len(scenes)}"] * (len(scenes) > 1)
    if pictures[number].planes > 1:
        parts.append(f"plane {plane + 1} of {pictures[number].planes}")
    notes = []
    if parts:
        rest = _listed([other for other in offered if other != chosen])
        notes.append(
            f"Only {', '.join(parts)} in the file was read (series {chosen}). "
            f"For the rest, choose series {rest}."
        )
    return number, plane, Provenance(tuple(notes), f"series {chosen}" if chosen else "")


def _scenes(pictures: Sequence[FileImage]) -> list[int]:
    """The numbers of the pictures that show tissue.

    Converters drop names, so a picture is also left out when it looks less like a scan than
    another one of the file does.
    """
    kept = {n: p for n, p in enumerate(pictures) if not (p.photograph or names_photograph(p.name))}
    scanned_sizes = {(p.width, p.height) for p in kept.values() if p.microscopic}
    kept = {n: p for n, p in kept.items() if (p.width, p.height) in scanned_sizes} or kept
    largest_tiled = max((p.width * p.height for p in kept.values() if p.tiled), default=0)
    kept = {n: p for n, p in kept.items() if p.tiled or p.width * p.height >= largest_tiled}
    kept = {n: p for n, p in kept.items() if not _MENTIONS_PHOTOGRAPH.search(p.name)} or kept
    return list(kept)


def _listed(numbers: list[int]) -> str:
    if len(numbers) > 3 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{numbers[0]} to {numbers[-1]}"
    return ", ".join(map(str, numbers[:12])) + (" and others" if len(numbers) > 12 else "")
