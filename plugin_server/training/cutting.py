"""Training samples cut from a slide around its annotations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely
from PIL import Image

from pknet.config import Config
from pknet.data.samples import Sample
from plugin_server.annotations.marks import Mark, Verdict
from plugin_server.core.geometry import BoxPx
from plugin_server.errors import RequestError
from plugin_server.slides.slide import Slide

_VIEWS = 3
_TRIES = 8
_MOST_TILES = 24
"""For one annotation that is larger than a tile."""
_SLIVER = 0.002


@dataclass(frozen=True)
class SlideTile:
    slide: Slide
    box: BoxPx
    size: tuple[int, int]
    mpp: float

    def open(self) -> Image.Image:
        return Image.fromarray(self.slide.read(self.box, *self.size))


def cut_samples(slide: Slide, marks: Sequence[Mark], config: Config, seed: int) -> list[Sample]:
    """Tiles at the network's scale: a few views of each mark, and one beside it with no match.

    A rejected hit gives a tile with no match too, or else one that shows the right answer.
    """
    rng = np.random.default_rng(seed)
    by_expression = defaultdict(list)
    for mark in marks:
        if not slide.box.intersection(BoxPx.from_corners(*mark.outline_px.bounds)):
            raise RequestError(
                f'The annotation "{mark.expression}" lies outside {slide.name}. Check that it '
                "was drawn on this slide, and add --no-crop if QuPath opened it that way."
            )
        by_expression[mark.expression.casefold()].append(mark)
    samples = []
    for alike in by_expression.values():
        cutter = _Cutter(slide, alike, config, rng)
        samples += [sample for mark in alike for sample in cutter.samples(mark)]
    return samples


class _Cutter:
    """Cuts tiles for the marks of one expression."""

    def __init__(
        self, slide: Slide, marks: Sequence[Mark], config: Config, rng: np.random.Generator
    ) -> None:
        self._slide, self._config, self._rng = slide, config, rng
        self._scale = config.mpp / np.array([slide.pixel_size.x_um, slide.pixel_size.y_um])
        self._accepted, self._unsure = (
            shapely.STRtree([mark.outline_px for mark in marks if mark.verdict is verdict])
            for verdict in (Verdict.ACCEPTED, Verdict.UNREVIEWED)
        )

    def samples(self, mark: Mark) -> Iterator[Sample]:
        if mark.verdict is Verdict.UNREVIEWED:
            return
        low, high = np.reshape(mark.outline_px.bounds, (2, 2))
        fields = self._config.fields_px
        field = next((f for f in fields if (high - low <= f * self._scale).all()), fields[-1])
        side = field * self._scale
        for corner in self._corners(mark, side):
            sample = self._sample(mark.expression, corner, field)
            if sample and (sample.box or mark.verdict is Verdict.REJECTED):
                yield sample
        for angle in self._rng.uniform(0, 2 * math.pi, _TRIES):
            away = np.array([math.cos(angle), math.sin(angle)])
            centre = (low + high) / 2 + away / abs(away).max() * (high - low + 1.2 * side) / 2
            beside = self._sample(mark.expression, centre - side / 2, field)
            if beside and not beside.box and self._slide.box.holds(centre[None])[0]:
                yield beside
                return

    def _corners(self, mark: Mark, side: np.ndarray) -> list[np.ndarray]:
        low, high = np.reshape(mark.outline_px.bounds, (2, 2))
        if (high - low <= side).all():
            views = _VIEWS if mark.verdict is Verdict.ACCEPTED else 1
            return list(high - side + self._rng.random((views, 2)) * (low - high + side))
        starts = low - self._rng.random(2) * side / 2
        grid = np.array([*product(*map(np.arange, starts, high, side * 0.75))])
        touching = shapely.intersects(mark.outline_px, shapely.box(*grid.T, *(grid + side).T))
        return list(self._rng.permutation(grid[touching])[:_MOST_TILES])

    def _sample(self, expression: str, corner: np.ndarray, field: int) -> Sample | None:
        """None if it is unclear whether the tile holds a match."""
        corner = corner.round()
        box = BoxPx.from_corners(*corner, *(corner + field * self._scale))
        square = shapely.box(*box.corners)
        touched = self._accepted.geometries[self._accepted.query(square, "intersects")]
        parts = sorted(shapely.intersection(touched, square), key=lambda part: -part.area)
        bounds = [(np.reshape(p.bounds, (2, 2)) - corner) / self._scale for p in parts if p.area]
        boxes = [tuple(each.clip(0, field).ravel().tolist()) for each in bounds]
        tile = SlideTile(self._slide, box, (field, field), self._config.mpp)
        if not boxes:
            unsure = len(self._unsure.query(square, "intersects"))
            return None if unsure else Sample(tile, expression, None)
        whole = any(map(square.covers, touched))
        if not whole and parts[0].area < _SLIVER * square.area:
            return None
        return Sample(tile, expression, boxes[0], others=tuple(boxes[1:]))
