"""The files in `labels/`: model-labelled marks on views. `labels/README.md` gives their format."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from recipes.tissue.kinds import label_of

LABELS = Path(__file__).with_name("labels")
VIEW_PX = 1000
"""Marks are in the pixels of a picture whose longer side is this long."""
_LEAST_POINTS = {"all": 0, "circle": 1, "line": 2, "outline": 3}


@dataclass(frozen=True)
class Mark:
    """A shape that holds one of some kinds of tissue."""

    kinds: str
    shape: str
    points: tuple[tuple[float, float], ...]
    size: float
    """A circle's radius, or a line's width."""

    def mask(self, width: int, height: int) -> NDArray[np.bool_]:
        """Which pixels it covers, in a picture of its view of this size."""
        scale = max(width, height) / VIEW_PX
        points = [(x * scale, y * scale) for x, y in self.points]
        image = Image.new("1", (width, height), self.shape == "all")
        draw = ImageDraw.Draw(image)
        if self.shape == "circle":
            for point in points:
                draw.circle(point, self.size * scale, fill=1)
        elif self.shape == "line":
            draw.line(points, 1, max(round(self.size * scale), 1), "curve")
        elif self.shape == "outline":
            draw.polygon(points, fill=1)
        return np.asarray(image)


def read_marks(paths: Iterable[Path]) -> dict[str, list[Mark]]:
    """The marks of each view in these files, in their order."""
    views: dict[str, list[Mark]] = {}
    for path in paths:
        marks = None
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            words = line.partition("#")[0].split()
            try:
                if words[:1] == ["view"]:
                    [view] = words[1:]
                    marks = views.setdefault(view, [])
                elif words and marks is None:
                    raise ValueError('A line "view NAME" must come first.')
                elif words and marks is not None:
                    marks.append(_mark(*words))
            except ValueError as error:
                raise ValueError(f"{path.name}, line {number}: {error}") from None
    return views


def _mark(kinds: str, shape: str = "", *numbers: str) -> Mark:
    label_of(kinds)
    size = 0.0
    if shape in ("circle", "line") and numbers:
        size, numbers = float(numbers[0]), numbers[1:]
    points = tuple((float(x), float(y)) for x, y in (each.split(",") for each in numbers))
    if shape not in _LEAST_POINTS or len(points) < _LEAST_POINTS[shape]:
        raise ValueError('Write "all", "circle RADIUS X,Y", "line WIDTH X,Y X,Y" or an "outline".')
    return Mark(kinds, shape, points, size)
