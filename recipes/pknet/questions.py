"""Targets within the scope of the shipped weights, and ways to word them."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from pknet.knowledge import look_up
from pknet.positions import Position
from pknet.scope import CELL_CLASSES, Link, Target

PARTS = "fit", "tune", "test"
WORDINGS = tomllib.loads(Path(__file__).with_name("wordings.toml").read_text(encoding="utf-8"))
_T = TypeVar("_T")
_ROWS = {None: [""], -1: ["upper", "top"], 1: ["lower", "bottom"], 0: ["middle", "centre"]}
_COLUMNS = {None: [""], -1: ["left"], 1: ["right"], 0: ["centre", "center", "middle"]}
_POSITIONS = [
    *(Position(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)),
    *(Position(x=side) for side in (-1, 1)),
    *(Position(y=side) for side in (-1, 1)),
]


@dataclass(frozen=True)
class Question:
    expression: str
    target: Target
    """What the expression was written to mean."""

    @property
    def knowledge(self) -> tuple[str, ...]:
        """The restatement of the target, and the glossary's sentences."""
        return tuple(map(str, (self.target.restated(of_tissue=False), *look_up(self.expression))))


def draw_question(part: str, rng: np.random.Generator) -> Question:
    """A random target, in wordings that belong to one of `PARTS` alone."""
    kind = None if rng.random() < 0.07 else pick(CELL_CLASSES, rng)
    dense = kind is None or rng.random() < 0.25
    target = Target(kind, dense)

    def word(choices: list[list[str]]) -> str:
        return pick(choices[PARTS.index(part)], rng)

    text = word(WORDINGS["nouns"][kind or "any"])
    while dense and kind == CELL_CLASSES[-1] and not text.endswith(("s", "nuclei")):
        text = word(WORDINGS["nouns"][kind])  # "dense stroma" would speak of collagen, not cells
    if dense:
        text = f"{word(WORDINGS['density']['dense'])} {text}"
    if kind and rng.random() < 0.35:
        link, other = (
            pick(list(Link), rng),
            pick([each for each in CELL_CLASSES if each != kind], rng),
        )
        target = replace(target, relation=(link, other))
        text = f"{text} {word(WORDINGS['links'][link])} {word(WORDINGS['nouns'][other])}"
    if rng.random() < 0.35:
        position, place = draw_position(rng)
        target = replace(target, position=position)
        text = word(WORDINGS["places"]["frames"]).format(thing=text, place=place)
    return Question(word(WORDINGS["frames"]).format(text), target)


def draw_position(rng: np.random.Generator) -> tuple[Position, str]:
    """A random part of an image, and words for it such as "upper-left"."""
    position = pick(_POSITIONS, rng)
    words = [pick(_ROWS[position.y], rng), pick(_COLUMNS[position.x], rng)]
    place = words[1] if position.x == position.y == 0 else pick(" -", rng).join(words)
    return position, place.strip(" -")


def pick(choices: Sequence[_T], rng: np.random.Generator) -> _T:
    return choices[int(rng.integers(len(choices)))]
