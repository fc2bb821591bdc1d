"""Training samples cut from a slide around its annotations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import shapely
from PIL import Image

from pknet.config import Config
from pknet.data.absent import unrelated
from pknet.data.samples import Sample
from pknet.result import Box
from plugin_server.annotations.marks import Mark, Verdict
from plugin_server.core.geometry import BoxPx
from plugin_server.errors import RequestError
from plugin_server.operations.find.boxes import boxes_of_outline
from plugin_server.slides.slide import Slide

_VIEWS = 3
_TRIES = 8
_MOST_TILES = 24
"""For one annotation that is larger than a tile."""
_SLIVER = 0.002
_RIM_UM = 32.0
"""Whoever draws an edge has seen that the thing does not go on just beyond it."""
_UNMARKED_TILES = 2


@dataclass(frozen=True)
class SlideTile:
    slide: Slide
    box: BoxPx
    size: tuple[int, int]
    mpp: float

    def open(self) -> Image.Image:
        return Image.fromarray(self.slide.read(self.box, *self.size))


def cut_samples(
    slide: Slide, marks: Sequence[Mark], config: Config, seed: int, complete: bool = False
) -> list[Sample]:
    """Tiles at the network's scale: a few views of each mark, and some with no mark.

    Unmarked tissue counts as holding no match only if the marks are `complete`. Otherwise only
    rejected hits, marks of other things, and the rim of a drawn outline do.
    """
    rng = np.random.default_rng(seed)
    by_expression = defaultdict(list)
    for mark in marks:
        if not slide.box.intersection(BoxPx.from_corners(*mark.outline_px.bounds)):
            raise RequestError(
                f'The annotation "{mark.expression}" lies outside {slide.name}.',
                remedy="Check that it was drawn on this slide, and give {no_crop} if QuPath "
                "opened it that way.",
            )
        by_expression[mark.expression.casefold()].append(mark)
    samples = []
    for alike in by_expression.values():
        cutter = _Cutter(
            slide, alike, config, rng, None if complete else _judged(slide, alike, marks)
        )
        samples += [sample for mark in alike for sample in cutter.samples(mark)]
    return samples


def _judged(slide: Slide, alike: Sequence[Mark], marks: Sequence[Mark]) -> shapely.STRtree:
    """The places of which it is known whether the expression of the marks `alike` holds."""
    rim_px, expression = _RIM_UM / slide.pixel_size.x_um, alike[0].expression
    others = {text for text in {mark.expression for mark in marks} if unrelated(text, expression)}
    places = [mark.outline_px for mark in alike if mark.verdict is Verdict.REJECTED]
    for mark in marks:
        if mark.verdict is Verdict.ACCEPTED and mark.expression in others:
            # The bounds of a ring or a band would take in what it surrounds.
            places += [shapely.box(*box.corners) for box in boxes_of_outline(mark.outline_px)]
    drawn = (mark for mark in alike if mark.drawn and mark.verdict is Verdict.ACCEPTED)
    return shapely.STRtree([*places, *(mark.outline_px.envelope.buffer(rim_px) for mark in drawn)])


class _Cutter:
    """Cuts tiles for the marks of one expression."""

    def __init__(
        self,
        slide: Slide,
        marks: Sequence[Mark],
        config: Config,
        rng: np.random.Generator,
        judged: shapely.STRtree | None,
    ) -> None:
        self._judged = judged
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
                # A network without a map can learn of a rejection only as a tile with no match.
                yield sample if sample.box or self._config.has_map else replace(sample, judged=None)
        if self._judged is not None:
            room = np.maximum([self._slide.box.width, self._slide.box.height] - side, 0)
            for corner in self._rng.random((_UNMARKED_TILES, 2)) * room:
                if (anywhere := self._sample(mark.expression, corner, field)) and not anywhere.box:
                    yield anywhere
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

        def in_tile(shapes: Sequence[shapely.Geometry]) -> tuple[Box, ...]:
            bounds = [
                (np.reshape(p.bounds, (2, 2)) - corner) / self._scale for p in shapes if p.area
            ]
            return tuple(tuple(each.clip(0, field).ravel().tolist()) for each in bounds)

        boxes, judged = in_tile(parts), None
        if self._judged is not None:
            judged = in_tile(
                self._judged.geometries[self._judged.query(square, "intersects")].tolist()
            )
        tile = SlideTile(self._slide, box, (field, field), self._config.mpp)
        if not boxes:
            unsure = len(self._unsure.query(square, "intersects"))
            return None if unsure else Sample(tile, expression, None, judged=judged)
        whole = any(map(square.covers, touched))
        if not whole and parts[0].area < _SLIVER * square.area:
            return None
        return Sample(tile, expression, boxes[0], others=boxes[1:], judged=judged)
