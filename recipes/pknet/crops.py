"""Fixed samples for scoring: crops of labelled fields, each with an expression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from pknet.data.samples import Sample
from pknet.networks.small import CELL_PX
from recipes.pknet.nuclei_truth import MPP, TypedImage, Window
from recipes.pknet.questions import draw_question, pick

_CROPS_PER_FIELD = 3
_LEAST_SIDE_PX = 256
_CLEAR_LEAD = 2
_TRIES = 30


@dataclass(frozen=True)
class Crop:
    scene: TypedImage
    window: Window
    mpp: ClassVar[float] = MPP

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.window
        return (right - left) * CELL_PX, (bottom - top) * CELL_PX

    def open(self) -> Image.Image:
        return self.scene.image.crop(_pixels(self.window))


def draw_samples(
    fields: Sequence[TypedImage], part: str, present: int, absent: int
) -> list[Sample]:
    """Draw from each whole field and three crops of it, in the wordings of `part`.

    An expression must refer to one thing, so a box is kept only if its region is at least
    twice the size of the next.
    """
    rng = np.random.default_rng(1)
    crops = [Crop(field, (0, 0, field.shape[1], field.shape[0])) for field in fields]
    for field in [*fields] * _CROPS_PER_FIELD:
        side = int(rng.integers(_LEAST_SIDE_PX // CELL_PX, min(field.shape) + 1))
        top, left = rng.integers(np.subtract(field.shape, side) + 1).tolist()
        crops.append(Crop(field, (left, top, left + side, top + side)))
    samples: list[Sample] = []
    while len(samples) < present + absent:
        question, wants_box = draw_question(part, rng), len(samples) < present
        for _ in range(_TRIES):
            crop = pick(crops, rng)
            answer = crop.scene.answer(question.target, crop.window)
            if answer and bool(answer.box) == wants_box and answer.lead >= _CLEAR_LEAD:
                box = _pixels(answer.box) if answer.box else None
                samples.append(Sample(crop, question.expression, box, question.knowledge))
                break
    return samples


def _pixels(window: Window) -> Window:
    left, top, right, bottom = (CELL_PX * at for at in window)
    return left, top, right, bottom
