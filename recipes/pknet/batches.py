"""Draws fields with the texts that go with them, so that rare subjects are seen often."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pknet.cell_maps import FIELD_CELLS
from pknet.knowledge import look_up
from pknet.knowledge.glossary import terms
from pknet.networks.structures import planes_of
from pknet.positions import safe_flips, split_position
from recipes.pknet.fields import LEAST_CELLS, Field, Thing
from recipes.pknet.hits import UNSURE, Hit
from recipes.pknet.structures import read_wordings
from recipes.pknet.subjects import Subject, subjects
from recipes.pknet.truth import SURE, Truth, cells_of

_T = TypeVar("_T")
_BOXED, _CIRCLE_PAIRS, _TISSUE, _JUDGED, _OTHER_TEXTS = 5, 4, 4, 8, 22
_SIDES, _JUDGED_SIDE = (48, 56, 64, 64), 40
_MOST_INSIDE, _SHIFT = 0.6, 0.5
_BLEND, _OVERSHOOT = 0.3, 1.3
_STRENGTHS = 0.7, 1.1
"""Features are weaker on slides that the tissue network has not seen."""
_PLACES = [["upper left", "top", "upper right"], ["left", "centre", "right"]]
_PLACES += [["lower left", "bottom", "lower right"]]


@dataclass(frozen=True)
class Text:
    """An expression, and what it was written of."""

    expression: str
    subject: Subject | None
    name: str = ""
    field: int | None = None
    """Its own field in the batch."""
    cells: Tensor | None = None
    """The map of its own thing. None if that is absent."""
    box: Tensor | None = None
    """Corners from 0 to 1, if the expression singles out that box."""


class Verdict(NamedTuple):
    """On a hit in one of a batch's fields, for one of its texts."""

    text: int
    field: int
    cells: Tensor
    is_right: bool


@dataclass
class Batch:
    """Fields, the truth of each on the network's map, and texts."""

    planes: list[Tensor] = field(default_factory=list)
    truths: list[Tensor] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)


@cache
def knowledge_of(expression: str) -> tuple[str, ...]:
    """The glossary's sentences."""
    return tuple(map(str, look_up(expression)))


class BatchMaker:
    """Fields are cropped, turned and restained."""

    def __init__(
        self,
        fields: Sequence[Field],
        truths: Sequence[Truth],
        seed: int,
        unnamed: Sequence[str] = (),
    ) -> None:
        """No text is drawn that names a subject in `unnamed`, or is about one."""
        self._fields, self._truths, self._rng = fields, truths, np.random.default_rng(seed)
        self._unnamed = {*unnamed}
        self._hidden = {it for name in unnamed for it in subjects()[name].glossary_terms}
        boxed: dict[Subject | None, list[tuple[int, Thing]]] = defaultdict(list)
        circles: dict[Subject | None, list[tuple[int, Thing]]] = defaultdict(list)
        self._circles_of_case = defaultdict(list)
        for number, each in enumerate(fields):
            for thing in (it for it in each.things if it.box and self._expressions(it)):
                (circles if thing.is_circle else boxed)[thing.subject].append((number, thing))
                if thing.is_circle:
                    self._circles_of_case[each.case].append((number, thing))
        self._boxed, self._circles = list(boxed.values()), list(circles.values())
        self._tissue = [n for n, each in enumerate(fields) if not (each.things or each.hits)]
        self._wordings = {
            subject: allowed
            for subject in subjects().values()
            if subject.name not in unnamed
            and (allowed := [it for it in _wordings(subject) if self._may_read(it)])
        }
        judged: dict[tuple[str, str], list[tuple[int, Hit]]] = defaultdict(list)
        for number, each in enumerate(fields):
            for hit in each.hits:
                if hit.verdict != UNSURE and subjects()[hit.subject] in self._wordings:
                    judged[hit.subject, hit.verdict].append((number, hit))
        self._judged = list(judged.values())

    @property
    def expressions(self) -> set[str]:
        """All that it can draw, but for added positions."""
        things = (thing for each in self._fields for thing in each.things)
        texts = (*map(self._expressions, things), *self._wordings.values())
        return {text for each in texts for text in each}

    def batch(self) -> Batch:
        """The next batch."""
        batch, side = Batch(), self._any(_SIDES)
        boxed = [self._evenly(self._boxed) for _ in range(_BOXED)]
        for number, thing in sorted(boxed, key=lambda each: -len(self._fields[each[0]].labels)):
            self._add(batch, number, thing, side)
        for _ in range(_CIRCLE_PAIRS):  # Two of one case, so that the stain tells nothing.
            number, thing = self._evenly(self._circles)
            self._add(batch, number, thing, LEAST_CELLS)
            other = self._any(self._circles_of_case[self._fields[number].case])
            self._add(batch, *other, LEAST_CELLS)
        for _ in range(_TISSUE):
            self._add(batch, self._any(self._tissue), None, LEAST_CELLS)
        for _ in range(_JUDGED if self._judged else 0):
            self._add_judged(batch, *self._evenly(self._judged))
        for _ in range(_OTHER_TEXTS):
            subject = self._any([*self._wordings, *(it for it in self._wordings if it.plain)])
            batch.texts.append(Text(self._any(self._wordings[subject]), subject))
        return batch

    def _add_judged(self, batch: Batch, number: int, hit: Hit) -> None:
        subject, shape = subjects()[hit.subject], self._fields[number].labels.shape
        on_map = self._add(batch, number, Thing("", subject, hit.outline.bounds, ()), _JUDGED_SIDE)
        if (cells := on_map(torch.from_numpy(hit.cells(shape))[None])[0] > 0).any():
            pair = len(batch.texts), len(batch.planes) - 1
            batch.verdicts.append(Verdict(*pair, cells, hit.is_right))
            batch.texts.append(Text(self._any(self._wordings[subject]), subject))

    def _add(
        self, batch: Batch, number: int, about: Thing | None, side: int
    ) -> Callable[[Tensor], Tensor]:
        """Returns what puts planes of the whole field on the map of the part that was added."""
        rng, whole = self._rng, self._fields[number]
        shape = np.array(whole.labels.shape)
        side = min(side, *shape.tolist())
        corner = rng.integers(shape - side + 1)
        if about and about.box:
            centre = np.reshape(about.box, (2, 2)).mean(axis=0)[::-1]
            near = centre - side / 2 + rng.uniform(-0.35, 0.35, 2) * side
            corner = np.clip(near.astype(int), 0, shape - side)
        is_as_written = side == shape.max() and rng.random() < 0.35
        turns, flip = (0, False) if is_as_written else (int(rng.integers(4)), rng.random() < 0.5)

        picked = (torch.arange(FIELD_CELLS) * side + int(rng.random() * side)) // FIELD_CELLS

        def cut(planes: Tensor) -> Tensor:
            part = planes[..., corner[0] : corner[0] + side, corner[1] : corner[1] + side]
            return (part.flip(-1) if flip else part).rot90(turns, (-2, -1))

        places = torch.arange(whole.labels.size).view(whole.labels.shape)
        on_grid = cut(places)[picked][:, picked].flatten()

        def on_map(planes: Tensor) -> Tensor:
            return (
                planes.flatten(1)
                .index_select(1, on_grid)
                .view(-1, FIELD_CELLS, FIELD_CELLS)
                .float()
            )

        # A blend of the field's stains, which may overshoot them, stands for yet another stain.
        stains = planes_of(
            cut(torch.from_numpy(whole.features).movedim(-1, 1)).movedim(1, -1).numpy()
        )
        shares = rng.dirichlet([_BLEND] * len(stains)) * _OVERSHOOT - (_OVERSHOOT - 1) / len(stains)
        planes = torch.tensordot(torch.from_numpy(shares).float(), stains, 1)
        planes[:-1] *= rng.uniform(*_STRENGTHS)
        # Each slide shifts every channel its own way, and a network would learn slides by that.
        shifts = rng.normal(0, _SHIFT * rng.random(), (len(planes) - 1, 1, 1))
        planes[:-1] += torch.from_numpy(shifts)
        batch.planes.append(planes)
        batch.truths.append(on_map(torch.from_numpy(self._truths[number])) / SURE)
        index = len(batch.planes) - 1
        for thing in whole.things:
            if not (expressions := self._expressions(thing)):
                continue
            text = self._any(expressions)
            if not thing.box:
                batch.texts.append(Text(text, thing.subject, thing.name, index))
                continue
            everywhere = torch.from_numpy(cells_of(thing, whole))
            if thing is not about and cut(everywhere).sum() <= _MOST_INSIDE * everywhere.sum():
                continue
            if not (cells := on_map(everywhere[None])[0]).any():
                continue
            box = None
            if not thing.is_circle:
                box = _moved(thing.box, corner, side, turns, flip)
                if not is_as_written:
                    text, box = self._placed(text, thing, box)
            batch.texts.append(Text(text, thing.subject, thing.name, index, cells, box))
        return on_map

    def _placed(self, text: str, thing: Thing, box: Tensor) -> tuple[str, Tensor | None]:
        """For a turned field: a text without its position, or a name with the new position."""
        if all(safe_flips(text)) and not split_position(text)[1]:
            return text, box
        if self._rng.random() < 0.25 or not thing.subject:
            return text, None
        column, row = ((box[:2] + box[2:]) * 1.5).long().clamp(max=2).tolist()
        if self._rng.random() < 0.5 and not row == column == 1:
            form = "{}, {}" if row == 1 or column == 1 else "the {} at the {}"
        else:
            form = "{} in the {}"
        return form.format(thing.subject.name, _PLACES[row][column]), box

    def _expressions(self, thing: Thing) -> list[str]:
        if thing.subject and thing.subject.name in self._unnamed:
            return []
        return [text for text in thing.expressions if self._may_read(text)]

    def _may_read(self, text: str) -> bool:
        if not self._hidden:
            return True
        looks = {terms()[name].looks for name in self._hidden}
        return not any(each.endswith(it) for each in knowledge_of(text) for it in looks)

    def _any(self, options: Sequence[_T] | np.ndarray) -> _T:
        chosen: _T = options[int(self._rng.integers(len(options)))]
        return chosen

    def _evenly(self, groups: Sequence[Sequence[_T]]) -> _T:
        shares = np.sqrt([len(group) for group in groups])
        return self._any(groups[self._rng.choice(len(groups), p=shares / shares.sum())])


def _wordings(subject: Subject) -> list[str]:
    """What a user might type for a subject, whatever the field."""
    entries = [terms()[name] for name in subject.glossary_terms]
    own = [subject.name, *read_wordings().get(subject.name, ())]
    return [*own, *own, *(text for term in entries for text in (*term.phrases[:4], term.looks))]


def _moved(box: Sequence[float], corner: np.ndarray, side: int, turns: int, flip: bool) -> Tensor:
    """A box of cells as corners from 0 to 1 of a cropped, flipped and turned field."""
    points = ((np.reshape(box, (2, 2)) - corner[::-1]) / side).clip(0, 1)
    if flip:
        points[:, 0] = 1 - points[:, 0]
    for _ in range(turns):
        points = np.column_stack([points[:, 1], 1 - points[:, 0]])
    return torch.tensor([*points.min(axis=0), *points.max(axis=0)], dtype=torch.float32)
