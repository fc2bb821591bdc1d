"""Which of a file's pictures is the slide.

A label can carry a patient's name, and the macro photograph shows the label. Neither they nor a
thumbnail is ever read as the slide, even when the user names its number.

A photograph that the file does not name as one is not recognised if it is the only picture, or if
it is tiled and states the scan's pixel size or none.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from plugin_server.core.geometry import PixelSize
from plugin_server.core.notes import Code, Note
from plugin_server.errors import RequestError, UnreadableSlideError
from plugin_server.slides.sampling import sharpest
from plugin_server.slides.source import Provenance, Source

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
    stacked: Mapping[str, int] = field(default_factory=dict)
    """The length of each axis besides x, y and colour, outermost first. "t" is time."""
    tiled: bool = True
    photograph: bool = False
    """Whether the file marks it as a label, a macro photograph or a thumbnail."""
    focused_plane: int | None = None
    """The plane that the scanner focused on, if the file says."""

    @property
    def planes(self) -> int:
        return math.prod(self.stacked.values())

    @property
    def focal_planes(self) -> list[int]:
        """The numbers of the planes of the first time point."""
        numbers = np.arange(self.planes).reshape(list(self.stacked.values()))
        first = tuple(0 if axis == "t" else slice(None) for axis in self.stacked)
        return [int(number) for number in numbers[first].ravel()]

    @property
    def microscopic(self) -> bool:
        """Whether its stated pixel size is that of a scan through an objective."""
        low, high = _MICROSCOPE_MPP
        return self.pixel_size is not None and low <= self.pixel_size.x_um <= high


def names_photograph(name: str) -> bool:
    """Whether a name is one like "macro image", "case 7.vsi - label" or "Thumbnail"."""
    return bool(_NAMES_PHOTOGRAPH.search(name[-200:]))


def choose(
    file: str,
    pictures: Sequence[FileImage],
    series: int | None,
    planes_of: Callable[[int, list[int]], Sequence[Source]],
) -> tuple[int, int, Provenance]:
    """The picture and the plane that `series` names, or else the first scene, and what to say.

    As in QuPath, pictures are numbered from 0 in the file's order. Their further planes take the
    numbers after the last picture's. Unless `series` names a plane, the sharpest is read, for
    which `planes_of` opens a picture's planes.
    """
    scenes = scenes_of(pictures)
    if not scenes:
        raise UnreadableSlideError(
            f"{file} holds only a label, a macro photograph or a thumbnail, and these are never "
            "read. Give the file with the scanned tissue."
        )
    offered = {number: (number, pictures[number].focused_plane or 0) for number in scenes}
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
    picture = pictures[number]
    focal, how = picture.focal_planes, ""
    names_scene = series is None or (series in scenes and len(scenes) > 1)
    if names_scene and len(focal) > 1 and picture.focused_plane is None:
        plane, how = focal[sharpest(planes_of(number, focal))], ", the sharpest,"
    # One plane has one index, by whichever number it was reached.
    same = next(n for n, place in offered.items() if place == (number, plane))
    parts = [f"image {scenes.index(number) + 1} of {len(scenes)}"] * (len(scenes) > 1)
    if picture.planes > 1:
        parts.append(f"plane {plane + 1} of {picture.planes}{how}")
    notes = []
    if parts:
        chosen = chosen if len(scenes) > 1 else same
        rest = _listed([other for other in offered if other != chosen])
        text = (
            f"Only {', '.join(parts)} in the file was read (series {chosen}). "
            f"For the rest, choose series {rest}."
        )
        notes.append(Note(text, Code.SERIES, {"series": chosen}))
    provenance = Provenance(
        tuple(notes),
        f"series {same}" if same else "",
        z=focal.index(plane) if plane in focal else 0,
        depth=len(focal),
    )
    return number, plane, provenance


def scenes_of(pictures: Sequence[FileImage]) -> list[int]:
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
