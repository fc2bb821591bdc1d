"""Grades from 0 to 3, and the scores made of them.

The H-score and the Allred bands are those of the CAP's breast biomarker template (Fitzgibbons et
al., Arch Pathol Lab Med 2014), as https://medicalcriteria.com/web/allred/ tabulates them. The
template takes the intensity of most of the carcinoma, where this takes the mean.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

GRADES = "Negative", "1+", "2+", "3+"
"""QuPath's names."""
THRESHOLDS = 0.2, 0.4, 0.6
"""The least DAB of 1+, 2+ and 3+. They are QuPath's defaults too.

They are not scaled to the counterstain. That would even out scanners, but its strength also varies
tenfold between the slides of one laboratory, and the grades would then follow it.
"""
_PROPORTIONS = Fraction(1, 10), Fraction(1, 3), Fraction(2, 3)
_TRIES_IN_A_FIELD, _REFINED, _AT_ONCE = 25, 4, 2000


class Field(NamedTuple):
    """A round field about one cell."""

    centre: int
    radius_um: float
    positive: int


def grades_of(dab: NDArray[np.floating], thresholds: Sequence[float]) -> NDArray[np.intp]:
    """An index into `GRADES`. A cell at a threshold has the higher grade, as in QuPath."""
    return np.searchsorted(thresholds, dab.astype(float).round(3), side="right")


def h_score(counts: Sequence[int]) -> float:
    """From 0 to 300, for so many cells of each grade."""
    return 100 * sum(grade * count for grade, count in enumerate(counts)) / sum(counts)


def allred_score(counts: Sequence[int]) -> int:
    """The proportion score, up to 5, and the positive cells' mean grade, rounded. 0 with none."""
    if not (positive := sum(counts[1:])):
        return 0
    share = Fraction(positive, sum(counts))
    proportion = 1 + (share >= Fraction(1, 100)) + sum(share > each for each in _PROPORTIONS)
    grades = sum(grade * count for grade, count in enumerate(counts))
    return proportion + (2 * grades + positive) // (2 * positive)


def most_positive_field(
    xy_um: NDArray[np.floating], positive: NDArray[np.bool_], cells: int, widest_um: float
) -> Field | None:
    """The cell whose nearest `cells`, itself included, hold the most positive ones.

    A field's radius is `widest_um` at most. Some cells are tried first, and then all those in the
    best few fields.
    """
    if len(xy_um) < cells:
        return None
    tree = scipy.spatial.KDTree(xy_um)

    def nearest(rows: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        apart_um, others = tree.query(xy_um[rows], np.arange(1, cells + 1), workers=-1)
        return np.asarray(apart_um)[:, -1], np.asarray(others)

    def ranked(rows: NDArray[np.intp]) -> list[Field]:
        fields: list[Field] = []
        for some in np.array_split(rows, len(rows) * cells // (500 * _AT_ONCE) + 1):
            radii_um, others = nearest(some)
            held = positive[others].sum(axis=1).tolist()
            fields += map(Field, some.tolist(), radii_um.tolist(), held)
        fields = [each for each in fields if each.radius_um <= widest_um]
        return sorted(fields, key=lambda each: (-each.positive, each.radius_um))

    by_place = np.asarray(tree.indices)
    if not (rough := ranked(by_place[:: cells // _TRIES_IN_A_FIELD + 1])[:_REFINED]):
        return None
    return ranked(np.unique(nearest(np.array([each.centre for each in rough]))[1]))[0]
