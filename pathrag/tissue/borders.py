"""Smooths and thins the rings around the parts of a label map, all rings at once.

A border between two labels is in two rings, which run in opposite directions. Every step here gives
the same bits in either direction, so the two stay one line without ever being matched up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

Points = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

_SMOOTHING_PASSES, _THINNING_PASSES = 3, 14
_LARGEST_CORRECTION = 0.4


@dataclass(frozen=True)
class Borders:
    """The vertices of all rings, in order. They are the middles of cell sides, and junctions."""

    points: Points
    ring: Indices
    keys: NDArray[np.int64]
    """Equal for the two copies of a shared vertex."""
    junction: Flags
    """Where three or four parts meet, or the edge of the map turns. These never move."""
    narrow: Flags
    """Beside a part that is one cell wide, which smoothing would close."""
    first_copy: Flags
    """True in just one of the two rings that share the side which starts here."""
    cut_area: NDArray[np.float64]
    """Twice the signed area that the step to the next vertex cuts off the corner of a cell."""

    @classmethod
    def of(
        cls, labels: NDArray[np.uint8], middles: Points, ring_sizes: Indices, own: Indices
    ) -> Self:
        """From rings around `own` labels, in a map that has a frame of two empty cells."""
        ring = np.repeat(np.arange(len(ring_sizes)), ring_sizes)
        after = _neighbours(ring)[1]
        across = (middles % 1 == 0) / 2
        near, far = (
            [labels[tuple((middles + across * s).astype(np.intp).T[::-1])] for s in (-reach, reach)]
            for reach in (1, 3)
        )
        other = np.where(near[0] == own, near[1], near[0])
        narrow = (near[0] != far[0]) | (near[1] != far[1])
        # The corner of cells that lies between each middle and the next.
        corners = np.where(across > 0, middles, 0) + np.where(across[after] > 0, middles[after], 0)
        straight = across[:, 0] == across[after, 0]
        corners[straight] = (middles[straight] + middles[after[straight]]) / 2
        x, y = corners.astype(np.intp).T
        a, b, c, d = labels[y - 1, x - 1], labels[y - 1, x], labels[y, x], labels[y, x - 1]
        sides = np.sum([a != b, b != c, c != d, d != a], axis=0)
        # A part that meets itself at a corner must not touch itself there, so that corner is cut.
        meeting = (sides > 2) & ~((sides == 4) & ((a == c) | (b == d)))
        lines = (x == 2) | (x == labels.shape[1] - 2), (y == 2) | (y == labels.shape[0] - 2)
        meeting |= (lines[0] | lines[1]) & ~straight
        pinched = (sides == 4) & ~meeting
        held = pinched | pinched[_neighbours(ring)[0]]
        cut = np.where(meeting, 0, _cross(corners - middles, middles[after] - middles))
        places = np.flatnonzero(meeting) + 1
        points = np.insert(middles, places, corners[meeting], axis=0)
        halves = (points * 2).astype(np.int64)
        first = (own > other) | (other == 0)
        return cls(
            points,
            np.insert(ring, places, ring[meeting]),
            halves[:, 0] << 32 | halves[:, 1],
            np.insert(held, places, True),
            np.insert(narrow, places, False),
            np.insert(first, places, first[after[meeting]]),
            np.insert(cut, places, 0),
        )


def rounded(borders: Borders, frozen: Flags, tolerance: float) -> tuple[Indices, Points]:
    """The vertices that remain, and their new places. `frozen` ones remain where they are."""
    fixed, points = borders.junction | frozen, borders.points
    before, after = _neighbours(borders.ring)
    stiff = (fixed | borders.narrow)[:, None]
    for _ in range(_SMOOTHING_PASSES):
        points = np.where(stiff, points, (points[before] + points[after]) / 4 + points / 2)
    lost = borders.cut_area + _cross(points[after] - borders.points, points - borders.points[after])
    kept, error = np.arange(len(points)), np.zeros(len(points))
    luck = (borders.keys * 0x2545F4914F6CDD1D >> 40) / 2.0**24 + 0.5
    limit = np.where(fixed, -1, np.where(borders.narrow, 0, tolerance))
    for _ in range(_THINNING_PASSES):
        # A vertex goes if the outline stays near without it, unless a neighbour is cheaper to lose.
        triangle = _cross(points[after] - points, points[before] - points)
        chord = np.hypot(*(points[after] - points[before]).T)
        straying = np.abs(triangle) / np.maximum(chord, 1e-9) + np.maximum(error[before], error) / 2
        cost = np.where(straying <= limit, straying + (chord + luck) / 100, np.inf)
        going = (cost < cost[before]) & (cost < cost[after]) & (after[after] != before)
        if not going.any():
            break
        lost[before[going]] = (lost[before[going]] + lost[going]) + triangle[going]
        error[before[going]] = straying[going]
        kept, points, lost, error, luck, limit = (
            values[~going] for values in (kept, points, lost, error, luck, limit)
        )
        before, after = _neighbours(borders.ring[kept])
    # Each side hands the area that it lost to its free ends, which move outwards to win it back.
    free = ~fixed[kept]
    share = lost / np.maximum(free + free[after].astype(int), 1)
    chords = points[after] - points[before]
    length = np.maximum(np.hypot(*chords.T), 1e-9)
    shift = np.clip((share[before] + share) / length, -_LARGEST_CORRECTION, _LARGEST_CORRECTION)
    return kept, points + chords[:, ::-1] * (1, -1) * (free * shift / length)[:, None]


def crossing_vertices(borders: Borders, kept: Indices, points: Points) -> Flags:
    """Marks the traced vertices along each side that crosses another after `rounded`."""
    after = _neighbours(borders.ring[kept])[1]
    sides = np.flatnonzero(borders.first_copy[kept])
    ends = np.stack([points[sides], points[after[sides]]], axis=1)
    lines = shapely.linestrings(ends)
    pairs = shapely.STRtree(lines).query(lines)
    pairs = pairs[:, pairs[0] < pairs[1]]
    (a, b), (c, d) = (ends[numbers].transpose(1, 0, 2) for numbers in pairs)
    crossing = (_cross(b - a, c - a) * _cross(b - a, d - a) < 0) & (
        _cross(d - c, a - c) * _cross(d - c, b - c) < 0
    )
    faulty = sides[pairs[:, crossing].ravel()]
    # The side that each traced vertex lies on. Before a ring's first kept vertex it is the last.
    side = np.maximum(np.searchsorted(kept, np.arange(len(borders.ring)), "right") - 1, 0)
    last = np.searchsorted(borders.ring[kept], borders.ring, "right") - 1
    wrapped = (borders.ring[kept[side]] != borders.ring) | (kept[side] > np.arange(len(side)))
    marked = np.isin(np.where(wrapped, last, side), faulty)
    marked[kept[after[faulty]]] = True
    return marked


def _neighbours(ring: Indices) -> tuple[Indices, Indices]:
    """The vertex before and the vertex after each one, in its ring."""
    firsts = np.flatnonzero(np.diff(ring, prepend=-1))
    lasts = np.append(firsts[1:], len(ring)) - 1
    before, after = np.arange(-1, len(ring) - 1), np.arange(1, len(ring) + 1)
    before[firsts], after[lasts] = lasts, firsts
    return before, after


def _cross(first: Points, second: Points) -> NDArray[np.float64]:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
