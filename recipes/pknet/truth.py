"""Where each subject is, and is not, in a field.

Few things in a field have a box, so most of this is inferred: a subject is not where the tissue is
of another kind, nor in the box of another thing, nor in a case where nobody has seen it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from recipes.pknet.fields import Field, Thing
from recipes.pknet.hits import WRONG
from recipes.pknet.subjects import Subject, subjects
from recipes.tissue.kinds import label_of

Truth = NDArray[np.int8]
"""(subjects, rows, columns), from `SURE` where it is to `-SURE` where it is not; 0 is unknown."""
SURE = 100
_BY_THE_MAP, _IN_ANOTHER_THING, _NOT_IN_THE_CASE, _UNLIKELY = 60, -70, -70, -30
_UNJUDGED = -10
"""Of a common subject in the rest of a swept square, which may well hold it."""
_AMID_CELLS = 9
_FEWEST_RIGHT = 2
"""So many right hits show that a case has a subject."""
_ROUNDNESS = 2.6
"""The exponent of the rounded shape that a structure is taken to fill within its box."""


def truths(fields: Sequence[Field]) -> list[Truth]:
    """The truth of each field."""
    in_case: dict[str, set[str]] = defaultdict(set)
    for field in fields:
        for thing in (each for each in field.things if each.box and each.subject):
            in_case[field.case].update(thing.subject.lineage if thing.subject else ())
    right = Counter((it.case, hit.subject) for it in fields for hit in it.hits if hit.is_right)
    for case, name in (key for key, count in right.items() if count >= _FEWEST_RIGHT):
        in_case[case].update(subjects()[name].lineage)
    return [_truth(field, in_case[field.case]) for field in fields]


def cells_of(thing: Thing, field: Field) -> NDArray[np.bool_]:
    """The cells of a boxed thing: those of its kinds of tissue, short of the box's corners."""
    reach = _reach(thing, field)
    rounded = (reach**_ROUNDNESS).sum(axis=0) <= 1
    if thing.is_circle or not thing.subject:
        return np.asarray(rounded)
    known_fit = (field.labels & thing.subject.label > 0) & (reach.max(axis=0) <= 1)
    if (thing.subject.plain or _is_sheet(thing)) and known_fit.sum() > rounded.sum() / 5:
        return np.asarray(known_fit)
    fitting = rounded & (known_fit | (field.labels == 0))
    return np.asarray(fitting if fitting.sum() > rounded.sum() / 4 else rounded)


def _is_sheet(thing: Thing) -> bool:
    """Whether it is told by its tissue, and may have any shape."""
    return bool(
        thing.subject and "glass" not in thing.subject.kinds and thing.subject.kinds != "any"
    )


def _reach(thing: Thing, field: Field) -> NDArray[np.float64]:
    """(2, rows, columns): how far each cell is from the box's centre, where 1 is its side."""
    assert thing.box
    left, top, right, bottom = thing.box
    rows, columns = np.indices(field.labels.shape) + 0.5
    across = (columns - (left + right) / 2) / max((right - left) / 2, 1)
    return np.abs([across, (rows - (top + bottom) / 2) / max((bottom - top) / 2, 1)])


def _truth(field: Field, in_case: set[str]) -> Truth:
    boxed = [each for each in field.things if each.box]
    shapes = [(each, cells_of(each, field), _reach(each, field).max(axis=0) <= 1) for each in boxed]
    searched = {each.subject for each in field.things if not each.is_circle}
    is_uniform = _amid_one_tissue(field)
    is_epithelium = (field.labels > 0) & (field.labels & ~label_of("epithelium") == 0)
    fillers = [it for it in subjects().values() if it.fills and it.name in in_case]
    filler = fillers[0] if len(fillers) == 1 and "tumour" not in in_case else None
    truth = np.zeros((len(subjects()), *field.labels.shape), np.int8)
    implied = _implied_by_marks(field, in_case)
    for plane, subject in zip(truth, subjects().values(), strict=True):
        is_typical = field.labels & label_of(subject.typical) > 0
        if subject.plain:
            plane[(field.labels > 0) & (field.labels & ~subject.label == 0)] = _BY_THE_MAP
        elif subject in searched:
            plane[:] = -SURE
        elif subject.common:
            plane[~is_typical] = _UNJUDGED if field.hits else _UNLIKELY
        elif "@" in field.view and not _may_hold(in_case, subject):
            plane[:] = _NOT_IN_THE_CASE
        elif "@" not in field.view and "tumour" not in subject.lineage:
            plane[~is_typical] = _UNLIKELY
        if subject.mixed:
            plane[is_uniform] = np.minimum(plane[is_uniform], _IN_ANOTHER_THING)
        if subject == filler:
            plane[is_epithelium] = _BY_THE_MAP
        elif filler and not subject.plain:
            plane[is_epithelium] = np.minimum(plane[is_epithelium], _IN_ANOTHER_THING)
        for other, cells in implied.items():
            if subject == other:
                plane[cells] = _BY_THE_MAP
            elif subject.marked != "none" or subject.name == "gland":
                plane[cells] = np.minimum(plane[cells], _IN_ANOTHER_THING)
        for thing, cells, box in shapes:
            if thing.subject and _are_apart(subject, thing.subject):
                plane[cells] = np.minimum(plane[cells], _IN_ANOTHER_THING)
            elif thing.subject and thing.subject.name in subject.lineage[1:]:
                plane[box & (plane < 0)] = 0
        plane[(field.labels > 0) & (field.labels & subject.label == 0)] = -SURE
        own = [it for it in shapes if it[0].subject and subject.name in it[0].subject.lineage]
        for thing, _, box in own:
            around = _reach(thing, field).max(axis=0) <= 2.5 if thing.is_circle else box
            plane[around & (plane < 0) & (plane > -SURE if thing.is_circle else True)] //= 4
        for _, cells, _ in own:
            plane[cells & ~(subject.plain & (plane < 0) & (field.labels > 0))] = SURE
    _add_verdicts(truth, field)
    return truth


def _add_verdicts(truth: Truth, field: Field) -> None:
    """A right hit is each wider subject too, and a wrong one is no narrower subject either.

    Where hits overlap, a right one counts first and an unsure one last.
    """
    for hit in sorted(field.hits, key=lambda it: (it.is_right, it.verdict == WRONG)):
        cells, asked = hit.cells(field.labels.shape), subjects()[hit.subject]
        for plane, subject in zip(truth, subjects().values(), strict=True):
            if hit.is_right and subject.name in asked.lineage and not subject.plain:
                plane[cells] = 0
                plane[cells & ((field.labels & asked.label > 0) | (field.labels == 0))] = SURE
            elif hit.verdict == WRONG and asked.name in subject.lineage:
                plane[cells] = -SURE
            elif subject == asked:
                plane[cells] = 0


def _implied_by_marks(field: Field, in_case: set[str]) -> dict[Subject, NDArray[np.bool_]]:
    """The cells that tissue marks give to a subject: in a liver, parenchyma is hepatocytes."""
    implied = {}
    for kind in sorted({each.marked for each in subjects().values()} - {"none"}):
        rivals = [each for each in subjects().values() if each.marked == kind]
        possible = [each for each in rivals if len(rivals) == 1 or each.name in in_case]
        if len(possible) == 1:
            implied[possible[0]] = field.labels == label_of(kind)
    return implied


def _amid_one_tissue(field: Field) -> NDArray[np.bool_]:
    """The cells whose surroundings are nearly all of their own tissue, unless that is blood."""
    uniform = np.zeros(field.labels.shape, bool)
    for kinds in "stroma", "muscle", "immune", "fat", "glass", "epithelium|other_tumour":
        own = (field.labels > 0) & (field.labels & ~label_of(kinds) == 0)
        uniform |= own & (ndimage.uniform_filter(own.astype(np.float32), _AMID_CELLS) > 0.85)
    return uniform


def _may_hold(in_case: set[str], subject: Subject) -> bool:
    return subject.name in in_case or (subject.of == "tumour" and subject.of in in_case)


def _are_apart(subject: Subject, other: Subject) -> bool:
    """Whether a part of one is no part of the other. A tumour can form glands, or anything."""
    if subject.plain or other.plain or subject.holds or other.holds:
        return False
    if "tumour" in (*subject.lineage, *other.lineage) and "gland" in (subject.name, other.name):
        return False
    return subject.name not in other.lineage and other.name not in subject.lineage
