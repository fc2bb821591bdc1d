"""The measurements that a hit carries about the nuclei in it."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.quality.counts import MOST_UNKNOWN_NUCLEI
from plugin_server.core.classes import UNKNOWN
from plugin_server.core.geometry import BoxUm

AREA = "Area µm^2"
MATCHING = "Matching nuclei"
"""Those of a hit's nuclei that the query names. No nucleus counts in two hits."""
_MEANS = ("Mean nucleus area µm^2", "Mean elongation", "Mean haematoxylin OD")

Totals = NDArray[np.float64]
"""A row a hit: its nuclei of each class, and then the sums behind each of the means."""


def totals(
    nuclei: Nuclei, rows: NDArray[np.intp], hit_of_row: NDArray[np.intp], count: int
) -> Totals:
    """Of `count` hits. Nucleus `rows[i]` lies in hit `hit_of_row[i]`."""
    kinds = len(nuclei.names)
    classes = nuclei[rows].classes if len(rows) else rows
    by_class = np.bincount(hit_of_row * kinds + classes, minlength=count * kinds)
    looks = (nuclei.area_um2, nuclei.elongation, nuclei.darkness)
    sums = [np.bincount(hit_of_row, look[rows], count) for look in looks]
    return np.column_stack([by_class.reshape(count, kinds), *sums]).astype(np.float64)


def figures(
    found: Totals, class_names: tuple[str, ...], areas_um2: NDArray[np.floating]
) -> Iterator[dict[str, float]]:
    """Each hit's measurements. An annotation leaves out those that are NaN.

    They are a mean over no nuclei, and the counts of the types if too many nuclei are Unknown.
    """
    by_class, sums = np.split(found, [len(class_names)], axis=1)
    count = by_class.sum(axis=1)
    if class_names[-1:] == (UNKNOWN,):
        by_class = by_class.copy()
        by_class[by_class[:, -1] > MOST_UNKNOWN_NUCLEI * count, :-1] = np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = [count, by_class, np.rint(1e6 * count / areas_um2), sums / count[:, None]]
    names = ["Nuclei", *(f"{name} nuclei" for name in class_names), "Nuclei per mm^2", *_MEANS]
    return (dict(zip(names, row, strict=True)) for row in np.column_stack(columns).tolist())


def without(measured: Mapping[str, float], classes: Iterable[str]) -> dict[str, float]:
    """A hit's measurements, less the counts of these classes."""
    counts = {f"{name} nuclei" for name in classes}
    return {name: value for name, value in measured.items() if name not in counts}


def measurements(nuclei: Nuclei, box: BoxUm) -> dict[str, float]:
    """The measurements of one box, which holds all of `nuclei`."""
    found = totals(nuclei, np.arange(len(nuclei)), np.zeros(len(nuclei), np.intp), 1)
    return next(figures(found, nuclei.names, np.array([box.width * box.height])))
