"""Samples whose expression matches nothing, without which the presence head learns nothing.

Grounding data rarely has any, and another image's expression often fits this image too. So
they are made in three careful ways.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, floor

import numpy as np
from PIL import Image

from pknet.data.samples import Picture, Sample
from pknet.result import Box
from pknet.terms import classes_in

_BLANK_SHARE = 0.1
_TRIES = 20
_LABEL_USES = 3
"""An expression that recurs this often is taken for a class, annotated wherever it holds."""
_classes = lru_cache(65536)(classes_in)


@dataclass(frozen=True)
class Blank:
    size: tuple[int, int]
    mpp: float | None
    grey: int

    def open(self) -> Image.Image:
        return Image.new("RGB", self.size, (self.grey,) * 3)


@dataclass(frozen=True)
class Patched:
    """A picture with one part of it copied over another."""

    picture: Picture
    source: tuple[int, int, int, int]
    corner: tuple[int, int]

    @property
    def size(self) -> tuple[int, int]:
        return self.picture.size

    @property
    def mpp(self) -> float | None:
        return self.picture.mpp

    def open(self) -> Image.Image:
        image = self.picture.open().copy()
        image.paste(image.crop(self.source), self.corner)
        return image


def with_absent(samples: Sequence[Sample], share: float, seed: int = 0) -> list[Sample]:
    """Add absent samples until there are about `share` for each one with a box.

    Most pair an image with an expression about other cells, or cover its box with tissue from
    beside it. The rest are bare glass, which is all that a partly judged picture gives.
    """
    rng = np.random.default_rng(seed)
    present = [sample for sample in samples if sample.box]
    wanted = round(share * len(present)) - sum(not s.box and s.judged is None for s in samples)
    by_picture = defaultdict(list)
    for sample in present:
        by_picture[sample.picture].append(sample)
    uses = Counter(sample.expression for sample in present)

    def excludes(a: str, b: str) -> bool:
        typed = _classes(a) and _classes(b)
        return bool(typed or min(uses[a], uses[b]) >= _LABEL_USES) and unrelated(a, b)

    def borrowed(sample: Sample) -> list[Sample]:
        for other in (present[i] for i in rng.integers(len(present), size=_TRIES)):
            if all(excludes(other.expression, s.expression) for s in by_picture[sample.picture]):
                return [Sample(sample.picture, other.expression, None, other.knowledge)]
        return []

    def covered(sample: Sample) -> list[Sample]:
        alone = len(by_picture[sample.picture]) == 1 and not sample.others
        return _covered(sample, rng) if alone else []

    made = []
    for number in rng.integers(len(present), size=wanted) if wanted > 0 else ():
        sample = present[number]
        first, second = (borrowed, covered) if rng.random() < 0.5 else (covered, borrowed)
        blank = rng.random() < _BLANK_SHARE
        if sample.judged is not None and not blank:
            continue  # Its unmarked tissue may hold anything.
        new = [] if blank else first(sample) or second(sample)
        glass = Blank(sample.picture.size, sample.picture.mpp, int(rng.integers(228, 256)))
        made += new or [Sample(glass, sample.expression, None, sample.knowledge)]
    return [*samples, *made]


def unrelated(a: str, b: str) -> bool:
    """Whether two expressions name different things: other classes, or else no word in common."""
    if _classes(a) and _classes(b):
        return not _classes(a) & _classes(b)
    return not set(a.lower().split()) & set(b.lower().split())


def _covered(sample: Sample, rng: np.random.Generator) -> list[Sample]:
    """The sample with its box patched over, and a twin patched elsewhere: seams tell nothing."""
    assert sample.box
    left, top, right, bottom = sample.box
    corner = floor(left), floor(top)
    width, height = ceil(right) - corner[0], ceil(bottom) - corner[1]
    room = np.subtract(sample.picture.size, (width, height)) + 1
    places = [
        (x, y, x + width, y + height) for x, y in rng.integers(room, size=(_TRIES, 2)).tolist()
    ]
    free = [place for place in places if not _touch(place, sample.box)]
    if len(free) < 2:
        return []
    return [
        replace(sample, picture=Patched(sample.picture, free[0], corner), box=None),
        replace(sample, picture=Patched(sample.picture, free[0], free[1][:2])),
    ]


def _touch(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
