"""Choosing the patches that an answer will rest on."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathrag.method import Method, Retrieval
from pathrag.scene import Box, Scene

FEWEST_NUCLEI = 6
"""With fewer there are no patches. The paper says five; its code wants more than five."""
_STEPS = 8
"""Places tried along the side of a patch."""
_MOST_PLACES = 2000
_SMALLEST_UM = 64.0
_LEAST_OF_A_TISSUE = 0.05
"""A place shows a tissue if it has this share of what the richest place has."""


@dataclass(frozen=True)
class Focus:
    """What a question is about."""

    weights: Sequence[NDArray[np.floating]]
    """For each thing that it names, how well each nucleus of the scene fits, from 0 to 1."""
    label: str
    """A few words that complete "richest in ..."."""
    tissues_px: Sequence[NDArray[np.floating]] = ()
    """For each tissue that it names, points spread evenly over it, in the scene's pixels."""
    in_turn: bool = False
    """Give each thing a patch of its own, and not the places where they meet."""


def grid_patches(width: int, height: int) -> list[Box]:
    """The paper's nine patches, column by column."""

    def spans(length: int) -> list[tuple[int, int]]:
        starts = [0, length // 3 - length // 5, 2 * length // 3 - length // 5]
        return [(start, (k + 1) * length // 3) for k, start in enumerate(starts)]

    return [Box(x0, y0, x1, y1) for x0, x1 in spans(width) for y0, y1 in spans(height)]


def rank_grid(
    xy_px: NDArray[np.floating], width: int, height: int
) -> tuple[list[int], list[int]] | None:
    """The count in each of `grid_patches`, and their order, best first. None for too few nuclei.

    As in the authors' code, a centre on any edge counts, and of equals the later patch wins.
    """
    if len(xy_px) < FEWEST_NUCLEI:
        return None
    x, y = np.rint(xy_px).T
    counts = [
        int(((x >= left) & (x <= right) & (y >= top) & (y <= bottom)).sum())
        for left, top, right, bottom in grid_patches(width, height)
    ]
    return counts, sorted(range(9), key=lambda index: (counts[index], index), reverse=True)


def retrieve(scene: Scene, method: Method, focus: Focus | None = None) -> list[Box]:
    """The patches to look at, best first. There may be fewer than `method.patches`."""
    by_map = focus and focus.tissues_px and method.retrieval is Retrieval.QUESTION
    if method.retrieval is Retrieval.NONE or (len(scene.nuclei) < FEWEST_NUCLEI and not by_map):
        return []
    if method.uses_grid:
        return _from_grid(scene, method)
    places = _Places(scene, method)
    ones = np.ones(len(scene.nuclei))
    if method.retrieval is Retrieval.RANDOM:
        # Drawn among places with tissue: a control that lands on glass is too easy to beat.
        occupied = places.totals(ones) >= FEWEST_NUCLEI
        draws = 1 + np.random.default_rng(method.seed).random(occupied.shape)
        return places.best(draws * occupied, method.patches)
    crowd = places.centred(ones)
    wanted = [_of_nuclei(places, weights) for weights in (focus.weights if focus else [ones])]
    # Density alone would show a sparse kind of cell amid a crowd of another kind.
    by_nuclei = [amount * (amount / np.maximum(crowd, 1)) * (amount >= 1) for amount in wanted]
    by_tissue = [_of_tissue(places, xy_px) for xy_px in (focus.tissues_px if focus else ())]
    scores = np.array([score / max(score.max(), 1e-9) for score in by_nuclei + by_tissue])
    if focus and focus.in_turn:
        return places.best(scores, method.patches)
    # Places with all the things named come first, then those with any.
    together = scores.prod(axis=0) ** (1 / len(scores))
    return places.best(together + 1e-9 * scores.sum(axis=0), method.patches)


def _of_nuclei(places: "_Places", weights: NDArray[np.floating]) -> NDArray[np.float64]:
    """Stray nuclei make no place rich, unless no place has many more."""
    totals = places.totals(weights)
    return places.centred(weights) * (totals >= min(FEWEST_NUCLEI, totals.max() / 2))


def _of_tissue(places: "_Places", xy_px: NDArray[np.floating]) -> NDArray[np.float64]:
    amounts = places.centred(np.ones(len(xy_px)), xy_px)
    return np.where(amounts >= _LEAST_OF_A_TISSUE * amounts.max(), amounts, 0)


def _from_grid(scene: Scene, method: Method) -> list[Box]:
    left, top = scene.box[:2]
    ranked = rank_grid(scene.xy_px - (left, top), scene.box.width, scene.box.height)
    assert ranked
    drawn = np.random.default_rng(method.seed).permutation(9).tolist()
    order = drawn if method.retrieval is Retrieval.RANDOM else ranked[1]
    grid = grid_patches(scene.box.width, scene.box.height)
    return [
        Box(box.left + left, box.top + top, box.right + left, box.bottom + top)
        for box in (grid[index] for index in order[: method.patches])
        if box.width and box.height
    ]


class _Places:
    """Every place that a patch may take in a scene, as a lattice of rows and columns."""

    def __init__(self, scene: Scene, method: Method) -> None:
        self._xy_px = scene.xy_px
        box = scene.box
        lengths_um = np.array([box.width, box.height]) * scene.um_per_px
        # In a small region patches shrink, so that several still fit and each is a closer look.
        fitting_um = float(np.sqrt(lengths_um.prod() / (3 * max(method.patches, 3))))
        side_um = min(method.patch_um, max(fitting_um, _SMALLEST_UM))
        self._roomy = bool(lengths_um.min() >= 6 * side_um)
        self._sides, self._starts = [], []
        for start, length, scale in zip(
            box[:2], (box.width, box.height), scene.um_per_px, strict=True
        ):
            side = min(max(round(side_um / scale), 1), length)
            count = min(int(np.ceil((length - side) / side * _STEPS)) + 1, _MOST_PLACES)
            self._sides.append(side)
            self._starts.append(start + np.rint(np.linspace(0, length - side, count)).astype(int))

    def centred(
        self, weights: NDArray[np.floating], xy_px: NDArray[np.floating] | None = None
    ) -> NDArray[np.float64]:
        """As `totals`, but the middle of a place counts most, so that a cluster lands there."""
        return self.totals(weights, 0, xy_px) + 2 * self.totals(weights, 0.2, xy_px)

    def totals(
        self,
        weights: NDArray[np.floating],
        margin: float = 0,
        xy_px: NDArray[np.floating] | None = None,
    ) -> NDArray[np.float64]:
        """The sum of `weights` in each place, as (columns, rows), less a `margin` of its side.

        The weights are those of the points `xy_px`, or else of the scene's nuclei.
        """
        xy_px = self._xy_px if xy_px is None else xy_px
        # A nucleus lies in a run of places along each axis: mark the run's ends, then add up.
        (x0, x1), (y0, y1) = (
            [np.searchsorted(starts + edge * side, at, "right") for edge in (1 - margin, margin)]
            for starts, side, at in zip(self._starts, self._sides, xy_px.T, strict=True)
        )
        marks = np.zeros([len(starts) + 1 for starts in self._starts])
        for x, y, sign in ((x0, y0, 1), (x1, y0, -1), (x0, y1, -1), (x1, y1, 1)):
            np.add.at(marks, (x, y), sign * weights.astype(np.float64))
        return np.asarray(marks.cumsum(axis=0).cumsum(axis=1)[:-1, :-1].round(6))

    def best(self, scores: NDArray[np.float64], count: int) -> list[Box]:
        """The best places with a score above 0. They never overlap, and stand apart given room.

        Several lattices of scores take turns, each choosing its best place among those left.
        """
        (lefts, tops), (width, height) = self._starts, self._sides
        spacing = 1.25 if self._roomy else 1
        lattices = scores.reshape(-1, len(lefts), len(tops))
        chosen: list[Box] = []
        for lattice in itertools.cycle(lattices):
            if len(chosen) == count or lattices.max() <= 0:
                break
            column, row = np.unravel_index(lattice.argmax(), lattice.shape)
            if lattice[column, row] <= 0:
                continue
            left, top = int(lefts[column]), int(tops[row])
            chosen.append(Box(left, top, left + width, top + height))
            near = abs(lefts - left) < spacing * width, abs(tops - top) < spacing * height
            columns, rows = np.ix_(*near)
            lattices[:, columns, rows] = 0
        return chosen
