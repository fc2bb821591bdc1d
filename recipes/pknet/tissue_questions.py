"""Targets within the scope of the region network, and ways to word them."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pknet.cell_maps import CLASSES
from pknet.knowledge import Knowledge, look_up
from pknet.scope import Link, Size, Target
from recipes.pknet.questions import PARTS, draw_position, pick

WORDINGS = tomllib.loads(Path(__file__).with_name("tissue_wordings.toml").read_text("utf-8"))
_CLASS_SHARES = 0.28, 0.2, 0.22, 0.16, 0.14
_SYLLABLES = "ka", "lor", "mi", "zen", "tu", "bra", "pho", "ris", "ne", "gal", "sto", "vi"
_MADE_UP_WORDS = 24


@dataclass(frozen=True)
class TissueQuestion:
    """An expression whose noun can be exchanged, and what it was written to mean."""

    template: str
    noun: str
    target: Target

    @property
    def expression(self) -> str:
        return self.template.format(self.noun)

    @property
    def knowledge(self) -> tuple[str, ...]:
        """The restatement of the target, and the glossary's sentences."""
        return tuple(map(str, (self.target.restated(of_tissue=True), *look_up(self.expression))))


def draw_tissue_question(part: str, rng: np.random.Generator) -> TissueQuestion:
    """A random target, in wordings that belong to one of `PARTS` alone."""

    def word(choices: list[list[str]]) -> str:
        return pick(choices[PARTS.index(part)], rng)

    name, dense = str(rng.choice(CLASSES, p=_CLASS_SHARES)), rng.random() < 0.12
    if dense:
        name = pick(list(WORDINGS["dense"]), rng)
    noun = word(WORDINGS["dense" if dense else "nouns"][name])
    target, text = Target(None if name == "any" else name, dense), "{}"
    if not dense and rng.random() < 0.12:
        size = pick(list(Size), rng)
        target, text = replace(target, size=size), word(WORDINGS["sizes"][size])
    if name != "any" and rng.random() < 0.3:
        link, other = pick(list(Link), rng), pick([each for each in CLASSES if each != name], rng)
        target = replace(target, relation=(link, other))
        text = f"{text} {word(WORDINGS['links'][link])} {word(WORDINGS['nouns'][other])}"
    if rng.random() < 0.4:
        position, place = draw_position(rng)
        target = replace(target, position=position)
        text = word(WORDINGS["places"]["frames"]).format(thing=text, place=place)
        if not text.startswith("{}"):
            return TissueQuestion(text + pick(["", "."], rng), noun, target)
    return TissueQuestion(word(WORDINGS["frames"]).format(text), noun, target)


def training_text(
    question: TissueQuestion, rng: np.random.Generator, restate: bool, disguise: bool
) -> tuple[str, tuple[str, ...]]:
    """The expression and its knowledge, varied so that the network cannot count on any one part.

    With `restate`, the knowledge usually begins by stating the target. With `disguise`, the noun
    is sometimes a made-up word that only its sentence explains, which teaches the network to read.
    """
    target = question.target
    knowledge = [each for each in look_up(question.expression) if rng.random() < 0.9]
    simple = not (target.relation or target.dense)
    if disguise and simple and rng.random() < (0.15 if restate else 0.35):
        known = [each.looks for each in look_up(question.noun)[:1]]
        looks = pick([*known, *known, *WORDINGS["looks"][target.subject]], rng)
        syllables = np.random.default_rng(rng.integers(_MADE_UP_WORDS)).choice(_SYLLABLES, 3)
        noun = "".join(syllables)
        return question.template.format(noun), (str(Knowledge(noun, looks)),)
    if restate and rng.random() < 0.8:
        knowledge.insert(0, target.restated(of_tissue=True))
    return question.expression, tuple(map(str, knowledge))
