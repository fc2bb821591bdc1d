"""A network's hits on the swept squares, and the verdicts on them in `labels/hits.csv`.

The labelled views were chosen for their structures, so they lack most of what can pass for one on a
whole slide. The verdicts teach those look-alikes, and say how often a search is right.
"""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pathrag.tissue import CELL_UM
from recipes.pknet.structures import LABELS
from recipes.tissue.look import sheet
from recipes.tissue.sources import Sources, read_table, square_of

VERDICTS = LABELS / "hits.csv"
RIGHT, WRONG, UNSURE = "right", "wrong", "unsure"
_MOST_OF_A_CASE = 8
"""Or one slide full of glands would speak for all."""
_SAME_HIT = 0.5
"""The overlap, over their union, from which two outlines get one verdict."""
_COLUMNS, _ROWS, _PICTURE_PX = 4, 3, 380
_LEAST_UM, _CONTEXT = 220, 1.7


@dataclass(frozen=True)
class Hit:
    """A region that a search for a subject gave in a view."""

    view: str
    subject: str
    outline: shapely.Polygon
    """In cells of the view."""
    verdict: str = ""
    confidence: float = 0

    @property
    def is_right(self) -> bool:
        return self.verdict == RIGHT

    def cells(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Which cells of its view it covers."""
        rows, columns = np.indices(shape) + 0.5
        return np.asarray(shapely.contains_xy(self.outline, columns, rows))


def read_hits(path: Path = VERDICTS) -> list[Hit]:
    """The hits of a table. A `ValueError` names a line whose verdict is not one of the three."""
    hits = []
    for number, row in enumerate(read_table(path), 2):
        if row["verdict"] not in (RIGHT, WRONG, UNSURE):
            raise ValueError(f"{path.name}, line {number}: write {RIGHT}, {WRONG} or {UNSURE}.")
        outline = shapely.Polygon(np.array(row["outline"].split(), float).reshape(-1, 2))
        hits.append(Hit(row["view"], row["subject"], outline, row["verdict"]))
    return hits


def write_hits(hits: Iterable[Hit], path: Path) -> None:
    """As `read_hits` reads them."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["view", "subject", "verdict", "outline"])
        for hit in hits:
            corners = " ".join(f"{it:g}" for it in np.ravel(hit.outline.exterior.coords[:-1]))
            table.writerow([hit.view, hit.subject, hit.verdict, corners])


def sampled(hits: Sequence[Hit], most: int) -> list[Hit]:
    """Up to `most` random hits of each subject, with only a few of any one case."""
    of_case: Counter[tuple[str, str]] = Counter()
    chosen: dict[str, list[Hit]] = defaultdict(list)
    for hit in (hits[at] for at in np.random.default_rng(0).permutation(len(hits))):
        key = hit.subject, square_of(hit.view)[0]
        of_case[key] += 1
        if of_case[key] <= _MOST_OF_A_CASE:
            chosen[hit.subject].append(hit)
    return [hit for _, own in sorted(chosen.items()) for hit in sorted(own[:most], key=_view)]


def with_verdicts(hits: Iterable[Hit], judged: Iterable[Hit]) -> list[Hit]:
    """Each hit with the verdict on the same place for the same subject, if there is one."""
    places = defaultdict(list)
    for each in judged:
        places[each.view, each.subject].append(each)

    def verdict(hit: Hit) -> str:
        own, others = hit.outline, places[hit.view, hit.subject]
        overlaps = [
            ((own & it.outline).area / (own | it.outline).area, it.verdict) for it in others
        ]
        overlap, best = max(overlaps, default=(0, ""))
        return best if overlap >= _SAME_HIT else ""

    return [replace(hit, verdict=verdict(hit)) for hit in hits]


def write_for_judging(hits: Sequence[Hit], sources: Sources, folder: Path) -> None:
    """A table of the hits, and sheets on which each has its number, from 1 below the header."""
    folder.mkdir(parents=True, exist_ok=True)
    write_hits(hits, folder / VERDICTS.name)
    for start in range(0, len(hits), _COLUMNS * _ROWS):
        numbered = enumerate(hits[start : start + _COLUMNS * _ROWS], start + 1)
        pictures = dict(_picture(number, hit, sources) for number, hit in numbered)
        sheet(pictures, _COLUMNS, _PICTURE_PX).save(folder / f"{start + 1}.png", compress_level=1)


def _view(hit: Hit) -> str:
    return hit.view


def _picture(number: int, hit: Hit, sources: Sources) -> tuple[str, Image.Image]:
    case, x, y, view_um = square_of(hit.view)
    corners_um = np.array(hit.outline.exterior.coords) * CELL_UM - view_um / 2
    middle_um = (corners_um.min(axis=0) + corners_um.max(axis=0)) / 2
    side_um = max(_LEAST_UM, _CONTEXT * np.ptp(corners_um, axis=0).max())
    pyramid = sources.pyramid(case)
    across, down = middle_um / pyramid.mpp + (x, y)
    picture = pyramid.square(across, down, side_um, _PICTURE_PX)
    corners_px = ((corners_um - middle_um) / side_um + 0.5) * _PICTURE_PX
    ImageDraw.Draw(picture).line(corners_px.ravel().tolist(), "lime", 2)
    return f"{number} {hit.subject}? {side_um:.0f} um, {case}", picture
