"""Fitting a taught model's head to examples, and scoring it on examples that were left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.teaching.cells import Floats
from pathrag.tissue.teaching.extent import fit_extent
from pathrag.tissue.teaching.head import LEAST_CONFIDENCE, TaughtHead, fit_head
from pathrag.tissue.teaching.labelled import Indices, LabelledCells

LEAST_TO_SCORE = 3
"""A class with fewer annotations than this gets no score from one slide."""
_FOLDS = 5
_MOST_CELLS = 8000
_USUAL_EXAMPLE_CELLS = 50
_REJECTED_WEIGHT = 2
_CLEARLY_WITHIN = 0.65
"""The share of a class's reach within which unlabelled tissue may well be of that class."""

LeftOut = Literal["slides", "annotations", ""]


@dataclass(frozen=True)
class DescribedExample:
    """Some cells of one annotation."""

    rows: Floats
    """(cells, width) descriptions."""
    label: int
    """The number of its class. One more than the last class stands for "none of them"."""
    rejected: bool = False
    """It shows what its class is not."""
    slide: int = 0


@dataclass(frozen=True)
class Assessment:
    """How a head did on the examples that it was not fitted to."""

    left_out: LeftOut
    confusion: NDArray[np.float64]
    """(classes + 1, classes + 1): the weight of each label's cells, by their likeliest label.

    A cell that is torn between two classes counts for one of them, so that the pair can be named.
    """
    scores: list[float | None]
    """Each class's Dice, in which `Unknown` is a miss, or None with too few examples to tell."""

    @classmethod
    def unscored(cls, class_count: int) -> Self:
        """For a head that was not tried."""
        return cls("", np.zeros((class_count + 1, class_count + 1)), [None] * class_count)


def teach_head(
    examples: Sequence[DescribedExample], rest: Floats, class_count: int, partial: bool = False
) -> TaughtHead:
    """Fit a head. With one class, its negatives are found among the unlabelled cells in `rest`.

    So are those of `partial` classes, which are not meant to cover the slide.
    """
    cells = _cells_of(examples)
    rejected = np.array([each.rejected for each in examples])[cells.examples]
    known, corrections = cells[~rejected], cells[rejected]
    if rejected.any():
        labels = _what_else(corrections, known, class_count)
        known += replace(corrections, labels=labels, weights=corrections.weights * _REJECTED_WEIGHT)
    labels_drawn = sorted({each.label for each in examples if not each.rejected})
    if partial:
        drawn = [label for label in labels_drawn if label < class_count]
        return _against_the_rest(known, rest, drawn, class_count, partial)
    if len(labels_drawn) > 1:
        return fit_head(known, class_count)
    return _against_the_rest(known, rest, [known.labels.min()], class_count)


def assess(
    examples: Sequence[DescribedExample],
    rest: Floats,
    class_count: int,
    check: Callable[[], None] = lambda: None,
) -> Assessment:
    """Leave out whole slides in turn if a class is on several, and otherwise annotations."""
    labels = np.array([class_count if each.rejected else each.label for each in examples])
    slides = np.array([each.slide for each in examples])
    left_out: LeftOut = "slides"
    scored = [len(set(slides[labels == n])) > 1 for n in range(class_count)]
    folds = np.unique(slides, return_inverse=True)[1] % _FOLDS
    if not any(scored):
        scored = [labels.tolist().count(n) >= LEAST_TO_SCORE for n in range(class_count)]
        left_out = "annotations" if any(scored) else ""
        folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    mapped, confusion = np.zeros((2, class_count + 1, class_count + 1))
    for fold in np.unique(folds) if left_out else ():
        check()
        taught = set(labels[folds != fold].tolist()) - {class_count}
        if not taught:
            continue
        head = teach_head(list(compress(examples, folds != fold)), rest, class_count)
        for example in compress(examples, folds == fold):
            if example.rejected or example.label in taught or example.label == class_count:
                _tally(mapped, example, head.labels_of(example.rows, LEAST_CONFIDENCE))
                _tally(confusion, example, head.labels_of(example.rows, 0))
    drawn, found = mapped.sum(axis=1), mapped.sum(axis=0)
    scores = [
        float(2 * mapped[n, n] / (drawn[n] + found[n])) if scored[n] and drawn[n] else None
        for n in range(class_count)
    ]
    return Assessment(left_out, confusion, scores)


def _tally(table: NDArray[np.float64], example: DescribedExample, called: Indices) -> None:
    """Adds what an example's cells were called. A rejected one counts only against its class."""
    shares = np.bincount(called, minlength=len(table)) * _weight(example) / len(called)
    if example.rejected and example.label < len(table) - 1:
        table[-1, example.label] += shares[example.label]
    else:
        table[example.label] += shares


def _weight(example: DescribedExample) -> float:
    """A large annotation counts for more than a small one, but far from in proportion."""
    return float(np.clip(len(example.rows) / _USUAL_EXAMPLE_CELLS, 0.25, 9) ** 0.5)


def _cells_of(examples: Sequence[DescribedExample]) -> LabelledCells:
    most = max(_MOST_CELLS // len(examples), 4)
    rows = [each.rows[:: -(-len(each.rows) // most)] for each in examples]
    numbers = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
    weights = [_weight(each) / len(kept) for each, kept in zip(examples, rows, strict=True)]
    labels = np.array([each.label for each in examples])
    return LabelledCells(
        np.concatenate(rows), labels[numbers], numbers, np.array(weights, np.float32)[numbers]
    )


def _what_else(rejected: LabelledCells, known: LabelledCells, class_count: int) -> Indices:
    """Labels for rejected cells: another class if they are clearly like it, and otherwise none."""
    distances = np.full((len(rejected.rows), class_count + 1), np.inf)
    for label in np.unique(known.labels):
        distances[:, label] = fit_extent(known[known.labels == label]).novelty(rejected.rows)
    distances[np.arange(len(distances)), rejected.labels] = np.inf
    distances[:, class_count] = _CLEARLY_WITHIN
    return np.where(rejected.labels == class_count, class_count, distances.argmin(axis=1))


def _against_the_rest(
    known: LabelledCells, rest: Floats, drawn: list[int], class_count: int, partial: bool = False
) -> TaughtHead:
    """The rest of a slide holds more of the `drawn` classes, so only what is unlike is negative."""
    positive = known[np.isin(known.labels, drawn)]
    distances = fit_extent(positive).novelty(rest)
    unlike = distances > _CLEARLY_WITHIN
    negative = distances > max(_CLEARLY_WITHIN, np.median(distances) if len(rest) else 0)
    for _ in range(3):
        count = np.count_nonzero(negative)
        weights = np.full(count, 2 * positive.weights.sum() / max(count, 1), np.float32)
        others = LabelledCells(
            rest[negative], np.full(count, class_count), np.full(count, -1), weights
        )
        head = fit_head(known + others, class_count, partial)
        negative = unlike & ~np.isin(head.probabilities(rest).argmax(axis=1), drawn)
    return head
