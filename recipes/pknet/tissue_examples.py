"""Endless examples for the region network, cut from scenes whose description is cached."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pknet.cell_maps import FIELD_CELLS
from pknet.networks.regions import pool
from pknet.terms import terms_of
from pknet.training.examples import TrainingExample
from recipes.pknet.questions import pick
from recipes.pknet.tissue_questions import draw_tissue_question, training_text
from recipes.pknet.tissue_truth import TissueAnswer, TissueTruth

_ABSENT_SHARE = 0.27
_LOW_POWER_SHARE = 0.3
_TRIES = 16
_MOST_DOUBT = 1.0


class DescribedScene(NamedTuple):
    """A scene as the network sees it, (channels, rows, columns), and its labels."""

    description: Tensor
    truth: TissueTruth


class TissueExamples:
    """`count` examples an epoch, in fields of 256 µm (the paper's 40×) and 512 µm (its 20×)."""

    def __init__(
        self,
        scenes: Sequence[DescribedScene],
        count: int,
        texts: int,
        *,
        restate: bool = True,
        disguise: bool = True,
    ) -> None:
        """There are `texts` expressions. `restate` and `disguise` are those of `training_text`."""
        self._scenes, self._count = scenes, count
        areas = np.array([np.prod(scene.truth.shape) for scene in scenes])
        self._ends = areas.cumsum() / areas.sum()
        rng = np.random.default_rng(0)
        questions = [draw_tissue_question("fit", rng) for _ in range(texts)]
        self.texts = [(it.target, *training_text(it, rng, restate, disguise)) for it in questions]
        self.terms = terms_of(question.expression for question in questions)
        self.fingerprint = f"{len(scenes)} composed scenes, {texts} expressions"

    def __len__(self) -> int:
        return self._count

    def draw(self, index: int, rng: np.random.Generator) -> TrainingExample:
        # Presence is drawn first, so that the words alone say little about it.
        present = rng.random() >= _ABSENT_SHARE
        side = FIELD_CELLS * (2 if rng.random() < _LOW_POWER_SHARE else 1)
        while True:
            target, expression, knowledge = pick(self.texts, rng)
            placeless = replace(target, position=None)
            for chance, down, across in rng.random((_TRIES, 3)).tolist():
                description, truth = self._scenes[int(self._ends.searchsorted(chance))]
                top = int(down * (truth.shape[0] - side + 1))
                left = int(across * (truth.shape[1] - side + 1))
                sure = truth.anywhere(placeless).sure[top : top + side, left : left + side]
                if sure.any() != present and (present or not target.position):
                    continue  # Most windows fail this quick test.
                answer = truth.answer(target, (left, top, left + side, top + side))
                if answer and bool(answer.box) == present and answer.doubt <= _MOST_DOUBT:
                    field = pool(description[:, top : top + side, left : left + side])
                    box = torch.tensor(answer.box or (0, 0, 0, 0)) / side
                    return TrainingExample(field, expression, knowledge, box, _match(answer))


def _match(answer: TissueAnswer) -> Tensor:
    sure, possible = answer.extent
    cells = np.where(possible & ~sure, np.nan, sure).astype(np.float32)
    step = len(cells) // FIELD_CELLS
    return functional.avg_pool2d(torch.from_numpy(cells)[None], step)[0]
