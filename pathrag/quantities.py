"""Answering a question of count, density, share or size from measurements alone."""

import math

import numpy as np

from pathrag.measured import class_word, figure, nuclear_areas, nuclei_phrase, percent
from pathrag.questions import Asked, Quantity, Subject
from pathrag.scene import Scene

NOT_MEASURED = (
    "What this question asks for is not measured, so no number is given for it. Measured are the "
    "tissue area and the count, density, share and size of each class of nuclei, over the whole "
    "region; to measure a part, such as the inside of a tumour, draw it as the region."
)
_NO_SELECTION = "No region was given. What follows is for the whole image."
_ONLY_A_SELECTION = "The whole slide was not measured. What follows is for the given region alone."


class _UnmeasuredError(Exception):
    """Carries the sentence that says why there is no number."""


def answer_quantity(asked: Asked, scene: Scene) -> tuple[str, bool]:
    """Return the answer in words, and whether it holds the very number that was asked for."""
    try:
        if not asked.quantities:
            raise _UnmeasuredError(NOT_MEASURED)
        if not scene.typed:
            raise _UnmeasuredError("Nuclei and tissue are measured only on H&E.")
        resolved = [_resolve(subject, scene) for subject in asked.subjects]
        limits = [limit for _, limit in resolved if limit]
        if asked.whole not in (None, scene.whole):
            limits.append(_NO_SELECTION if scene.whole else _ONLY_A_SELECTION)
        if Quantity.SIZE in asked.quantities and not asked.names_nuclei:
            limits.append("Whole cells are not measured. What follows is the size of their nuclei.")
        groups = [names for names, _ in resolved]
        if asked.by_class and not groups:
            groups = [[name] for name in scene.labels.names]
        sentences = [_SENTENCES[quantity](groups, scene) for quantity in asked.quantities]
    except _UnmeasuredError as reason:
        return str(reason), False
    return " ".join([*dict.fromkeys(limits), *sentences]), not limits


def named_classes(asked: Asked, scene: Scene) -> list[str]:
    """The classes of the scene that `asked` singles out, if any."""
    try:
        return [name for subject in asked.subjects for name in _resolve(subject, scene)[0]]
    except _UnmeasuredError:
        return []


def _resolve(subject: Subject, scene: Scene) -> tuple[list[str], str]:
    """The scene's classes for `subject` (none for all nuclei), and how they fall short of it."""
    if not subject.classes:
        return [], ""
    names = scene.labels.names
    # QuPath writes a derived class as "Tumor: Positive", which is a "Tumor" and a "Positive".
    exact = [
        name
        for name in names
        if {name.casefold(), *name.casefold().split(": ")} & set(subject.classes)
    ]
    if exact:
        return exact, ""
    if scene.own_labels is None and subject.nearest:
        return [subject.nearest], subject.limit
    raise _UnmeasuredError(
        f"The nuclei that were given have no class {subject.classes[0]!r}, so no number is given "
        f"for it. Their classes are: {', '.join(names)}."
    )


def _total(names: list[str], scene: Scene) -> int:
    return sum(count for name, count in scene.counts().items() if name in names or not names)


def _kind(names: list[str]) -> str:
    return " or ".join(map(class_word, names))


def _nuclei(names: list[str], scene: Scene) -> str:
    count = _total(names, scene)
    if names == ["Lymphocyte"]:
        return f"{count:,} lymphocyte{'' if count == 1 else 's'}"
    return nuclei_phrase(count, _kind(names))


def _count(groups: list[list[str]], scene: Scene) -> str:
    *others, last = (_nuclei(names, scene) for names in groups or [[]])
    return f"Counted: {', '.join(others)} and {last}." if others else f"Counted: {last}."


def _density(groups: list[list[str]], scene: Scene) -> str:
    area = _tissue_mm2(scene)
    return " ".join(
        f"{figure(_total(names, scene) / area)} per mm²: {_nuclei(names, scene)} in "
        f"{figure(area)} mm² of tissue."
        for names in groups or [[]]
    )


def _share(groups: list[list[str]], scene: Scene) -> str:
    everything = _total([], scene)
    if not everything:
        raise _UnmeasuredError("No nuclei were found, so there is no share to give.")
    parts = [
        f"{percent(_total(names, scene) / everything)} ({_nuclei(names, scene)})"
        for names in groups or [[name] for name in scene.labels.names]
    ]
    return (
        f"Share of all {nuclei_phrase(everything)}, by number and not by area: {', '.join(parts)}."
    )


def _ratio(groups: list[list[str]], scene: Scene) -> str:
    first, second = (_total(names, scene) for names in groups)
    counted = " to ".join(_nuclei(names, scene) for names in groups)
    return f"{counted}: " + (f"a ratio of {figure(first / second)}." if second else "no ratio.")


def _size(groups: list[list[str]], scene: Scene) -> str:
    sentences = []
    for names in groups or [[]]:
        areas = nuclear_areas(scene, names or list(scene.labels.names))
        if not len(areas):
            raise _UnmeasuredError("No such nucleus has a measured size, so none is given.")
        low, median, high = np.percentile(areas, [25, 50, 75])
        sentences.append(
            f"The median area of {nuclei_phrase(len(areas), _kind(names))} is {median:.0f} µm², "
            f"as of a disc {2 * math.sqrt(median / math.pi):.1f} µm across (mean "
            f"{areas.mean():.0f} µm², middle half {low:.0f} to {high:.0f} µm²)."
        )
    return " ".join(sentences)


def _area(_: list[list[str]], scene: Scene) -> str:
    area = _tissue_mm2(scene)
    width, height = np.array([scene.box.width, scene.box.height]) * scene.um_per_px / 1000
    return (
        f"Tissue covers {figure(area)} mm², within a region that spans "
        f"{figure(width)} × {figure(height)} mm."
    )


def _commonest(_: list[list[str]], scene: Scene) -> str:
    counts = scene.counts()
    most = max(counts.values(), default=0)
    if not most:
        raise _UnmeasuredError("No nuclei were found, so no class is the commonest.")
    leaders = " and ".join(class_word(name) for name, count in counts.items() if count == most)
    share = percent(most / sum(counts.values()))
    return f"The commonest of the measured classes is {leaders}, with {share} of the nuclei."


def _tissue_mm2(scene: Scene) -> float:
    if not scene.tissue_mm2:
        raise _UnmeasuredError("No area of tissue was measured here, so no number is given.")
    return scene.tissue_mm2


_SENTENCES = {
    Quantity.COUNT: _count,
    Quantity.DENSITY: _density,
    Quantity.SHARE: _share,
    Quantity.RATIO: _ratio,
    Quantity.SIZE: _size,
    Quantity.AREA: _area,
    Quantity.COMMONEST: _commonest,
}
