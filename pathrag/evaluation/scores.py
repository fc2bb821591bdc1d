"""The paper's word recall, quirks and all, so that scores compare with the published ones."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_FULL_STOPS = 32
"""Only so many are removed: the authors pass a flag where a count belongs."""
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {word: str(n) for n, word in enumerate(_NUMBERS.split())} | {"none": "0"}
_ENDINGS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were "
    "wo would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
    "n't've": "could had might should would",
    "'d've": "he it she somebody someone something there they we who you",
    "": "ma'am o'clock 'twas y'all y'all'll y'all'd've 'ow's'at",
}
_CONTRACTIONS = {
    word[:at] + word[at + 1 :]: word
    for ending, stems in _ENDINGS.items()
    for word in (stem + ending for stem in stems.split())
    for at, character in enumerate(word)
    if character == "'"
} | {"somebody'd": "somebodyd"}
"""The standard VQA evaluation puts back one missing apostrophe, and has one entry backward."""


class Scores(NamedTuple):
    recall: float
    precision: float
    f1: float


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def normalise(text: str) -> str:
    thousands = re.search(r"\d,\d", text)
    table = {
        ord(mark): "" if thousands or f"{mark} " in text or f" {mark}" in text else " "
        for mark in _MARKS
    }
    plain = re.sub(r"\.(?!\d)", "", text.translate(table), count=_FULL_STOPS)
    words = (_DIGITS.get(word, word) for word in plain.lower().split())
    return " ".join(_CONTRACTIONS.get(w, w) for w in words if w not in ("a", "an", "the"))


def score(prediction: str, reference: str) -> Scores:
    """A right word counts each time that it is said, so repeating an answer raises its recall."""
    said, wanted = normalise(prediction).split(), normalise(reference).split()
    right = sum(word in wanted for word in said)
    if not right:
        return Scores(0.0, 0.0, 0.0)
    missed = sum(word not in said for word in wanted)
    recall, precision = right / (right + missed), right / len(said)
    return Scores(recall, precision, 2 * recall * precision / (recall + precision))


def paired_bootstrap(differences: NDArray[np.floating], draws: int = 10_000) -> Interval:
    """The mean of per-question differences, and its 95% interval from resampling the questions."""
    random = np.random.default_rng(0)
    means = [random.choice(differences, len(differences)).mean() for _ in range(draws)]
    low, high = np.percentile(means, [2.5, 97.5])
    return Interval(float(differences.mean()), float(low), float(high))
