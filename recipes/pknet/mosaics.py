"""Endless training examples, cut from mosaics of labelled fields whose features are cached."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch.nn import functional

from pknet.config import Config
from pknet.networks.small import CELL_PX, CELLS_PER_TOKEN, GLASS, SmallBackbone
from pknet.terms import terms_of
from pknet.training.examples import TrainingExample
from recipes.pknet.nuclei_truth import TypedImage, Window
from recipes.pknet.questions import draw_question, pick

_MOSAICS = 5
_QUESTIONS = 2500
_ABSENT_SHARE = 0.25
_TRIES = 10
_SIDES_PX = 128, 400, 1024
"""The least, the most usual and the greatest side of a window."""


class MosaicExamples:
    """`count` examples an epoch. Each mosaic has the fields reordered, turned and recoloured."""

    def __init__(
        self, fields: Sequence[TypedImage], backbone: SmallBackbone, config: Config, count: int
    ) -> None:
        rng = np.random.default_rng(0)
        self.count, self.fingerprint = count, f"mosaics of {len(fields)} labelled fields"
        self._backbone, self._cells = backbone, config.grid * CELLS_PER_TOKEN
        self._scenes = [mosaic(fields, rng) for _ in range(_MOSAICS)]
        self._features = [
            backbone.describe(np.asarray(s.image)[None]).contiguous() for s in self._scenes
        ]
        drawn = (draw_question("fit", rng) for _ in range(_QUESTIONS))
        self._questions = [(question, _thinned(question.knowledge, rng)) for question in drawn]
        self.terms = terms_of(question.expression for question, _ in self._questions)

    def __len__(self) -> int:
        return self.count

    def draw(self, index: int, rng: np.random.Generator) -> TrainingExample:
        # Presence is drawn first, so that the words alone say little about it.
        present = rng.random() >= _ABSENT_SHARE
        while True:
            question, knowledge = pick(self._questions, rng)
            for _ in range(_TRIES):
                number = rng.integers(len(self._scenes))
                left, top, right, bottom = window = _window(self._scenes[number], rng)
                answer = self._scenes[number].answer(question.target, window)
                if answer and (answer.box is not None) == present:
                    features = self._features[number][..., top:bottom, left:right]
                    mask = torch.from_numpy(answer.mask)[None].float()
                    sides = torch.tensor([right - left, bottom - top] * 2)
                    return TrainingExample(
                        self._backbone.pool(features)[0],
                        question.expression,
                        knowledge,
                        torch.tensor(answer.box or (0, 0, 0, 0)) / sides,
                        functional.adaptive_avg_pool2d(mask, self._cells)[0],
                    )


def _thinned(knowledge: tuple[str, ...], rng: np.random.Generator) -> tuple[str, ...]:
    """Callers may bring their own knowledge, or none, so the network must not count on ours."""
    restatement, *sentences = knowledge
    sentences = [sentence for sentence in sentences if rng.random() < 0.8]
    chance = rng.random()
    return () if chance < 0.06 else (*sentences,) if chance < 0.14 else (restatement, *sentences)


def _window(scene: TypedImage, rng: np.random.Generator) -> Window:
    least, usual, greatest = np.log(_SIDES_PX)
    side = rng.normal(usual, 0.2) if rng.random() < 0.7 else rng.uniform(least, greatest)
    sides = np.exp(side + rng.normal(0, 0.1, 2) * (rng.random() < 0.5)) // CELL_PX
    height, width = np.minimum(sides, scene.shape).astype(int).tolist()
    top, left = rng.integers(np.subtract(scene.shape, (height, width)) + 1).tolist()
    return left, top, left + width, top + height


def mosaic(fields: Sequence[TypedImage], rng: np.random.Generator) -> TypedImage:
    """Lay the fields in rows, most of them touching and some with glass between."""
    columns = math.ceil(math.sqrt(len(fields)))
    placed, points, types = [], [], []
    x = y = bottom = 0
    for count, number in enumerate(rng.permutation(len(fields))):
        if count % columns == 0:
            x, y = 0, bottom + _gap(rng)
        image, xy_px = _varied(fields[number], rng)
        x += _gap(rng)
        placed.append((image, x, y))
        points.append(xy_px + np.array([x, y]))
        types += fields[number].types
        x, bottom = x + image.width, max(bottom, y + image.height)
    right = max(x + image.width for image, x, _ in placed)
    canvas = Image.new("RGB", (right, bottom), (GLASS + int(rng.integers(-10, 13)),) * 3)
    for image, x, y in placed:
        canvas.paste(image, (x, y))
    return TypedImage(canvas, np.concatenate(points), types)


def _gap(rng: np.random.Generator) -> int:
    return int(rng.integers(40, 240)) if rng.random() < 0.25 else 0


def _varied(field: TypedImage, rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    zoom = math.exp(rng.normal(0, 0.07))
    size = round(field.image.width * zoom), round(field.image.height * zoom)
    pixels, xy_px = np.asarray(field.image.resize(size)), field.xy_px * zoom
    if rng.random() < 0.5:
        pixels, xy_px = pixels.swapaxes(0, 1), xy_px[:, ::-1]
    for axis in (0, 1):
        if rng.random() < 0.5:
            pixels = np.flip(pixels, 1 - axis)
            xy_px[:, axis] = pixels.shape[1 - axis] - xy_px[:, axis]
    strength = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.07, 3))
    table = (255 * (np.arange(256) / 255) ** strength[:, None]).round().astype(int)
    image = Image.fromarray(pixels).point(table.ravel().tolist())
    return ImageEnhance.Color(image).enhance(rng.uniform(0.75, 1.25)), xy_px
