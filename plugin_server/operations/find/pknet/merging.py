"""One box for each thing, from the boxes of overlapping windows at several magnifications."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely

from plugin_server.core.geometry import BoxPx

_SAME = 0.5
"""The IoU, within what both windows show, from which two boxes are of one thing."""
_LEAST_SEEN = 0.25
_WITNESSES = 2
_AT_BORDER = 0.02
_LEAST_FILL = 0.75
_COVERED = 0.8


@dataclass(frozen=True)
class Sighting:
    box: BoxPx
    window: BoxPx
    score: float = 0.0
    measurements: dict[str, float] = field(default_factory=dict)
    outline_px: shapely.Geometry | None = None
    """The region inside the box, if outlines were asked for."""

    @property
    def is_cut(self) -> bool:
        """Whether the box reaches its window's border, so that the thing may go on beyond."""
        gaps = np.abs(np.subtract(self.box.corners, self.window.corners))
        return bool(gaps.min() <= _AT_BORDER * self.window.width)

    def agreement(self, other: "Sighting") -> float:
        """The IoU of the two boxes within the part of the slide that both windows show."""
        mine, theirs = self.box.intersection(other.window), other.box.intersection(self.window)
        return _iou(mine, theirs) if mine and theirs else 0.0


def agreements(sightings: Sequence[Sighting]) -> list[float]:
    """For each box, its mean agreement with the two shifted windows that bear it out best."""
    scores = []
    for one, near in zip(sightings, _neighbours(sightings), strict=True):
        others = (sightings[i] for i in near)
        seen = [
            o
            for o in others
            if _area(one.box.intersection(o.window)) >= _LEAST_SEEN * _area(one.box)
        ]
        scores.append(sum(sorted(map(one.agreement, seen))[-_WITNESSES:]) / _WITNESSES)
    return scores


def merge(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Average whole views of a thing, join the pieces of one that no window holds whole, and
    drop what lies within a better box. Each result keeps the score of its best view."""
    neighbours = _neighbours(sightings)
    free = set(range(len(sightings)))
    merged = []
    for first in sorted(free, key=lambda i: (sightings[i].is_cut, -sightings[i].score, i)):
        if first not in free:
            continue
        free.remove(first)
        group, pieces = [first], sightings[first].is_cut
        for member in group:  # it grows as pieces are joined
            for i in neighbours[member] if pieces or member == first else ():
                same = i in free and sightings[member].agreement(sightings[i]) >= _SAME
                if same and (
                    not pieces or _fill([sightings[j].box for j in (*group, i)]) >= _LEAST_FILL
                ):
                    free.remove(i)
                    group.append(i)
        merged.append(_fused([sightings[i] for i in group]))
    return without_covered(merged)


def without_covered(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Best first, leaving out each box that lies mostly within a better one."""
    ranked = sorted(sightings, key=lambda sighting: -sighting.score)
    kept: dict[int, Sighting] = {}
    for (number, one), near in zip(enumerate(ranked), _neighbours(ranked), strict=True):
        shared = (_area(one.box.intersection(kept[i].box)) for i in near if i in kept)
        if max(shared, default=0) < _COVERED * _area(one.box):
            kept[number] = one
    return list(kept.values())


def _fused(group: Sequence[Sighting]) -> Sighting:
    best = max(group, key=lambda sighting: sighting.score)
    if whole := [sighting for sighting in group if not sighting.is_cut]:
        corners = np.average([s.box.corners for s in whole], 0, [s.score + 1e-6 for s in whole])
    else:
        corners = shapely.total_bounds([shapely.box(*s.box.corners) for s in group])
    return replace(best, box=BoxPx.from_corners(*corners))


def _neighbours(sightings: Sequence[Sighting]) -> list[list[int]]:
    shapes = [shapely.box(*sighting.box.corners) for sighting in sightings]
    tree = shapely.STRtree(shapes)
    return [sorted(set(tree.query(shape).tolist()) - {i}) for i, shape in enumerate(shapes)]


def _fill(boxes: Sequence[BoxPx]) -> float:
    union = shapely.union_all([shapely.box(*box.corners) for box in boxes])
    return float(union.area / union.envelope.area)


def _area(box: BoxPx | None) -> float:
    return box.width * box.height if box else 0.0


def _iou(a: BoxPx, b: BoxPx) -> float:
    shared = _area(a.intersection(b))
    return shared / (_area(a) + _area(b) - shared)
