"""Samples as the network and the loss take them."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pknet.boxes import coverage
from pknet.data.samples import Picture, Sample
from pknet.networks.paper import PKNet
from pknet.positions import safe_flips
from pknet.prompt import default_knowledge
from pknet.result import Box
from pknet.terms import terms_of

_CACHED_PICTURES = 40_000


class TrainingExample(NamedTuple):
    prepared: Tensor
    """The image, after the backbone's `prepare`."""
    expression: str
    knowledge: tuple[str, ...]
    box: Tensor
    """Corners, as shares of the network's view. All zero when the expression matches nothing."""
    match: Tensor
    """The share of each cell of the match map in which the expression holds; NaN if unknown."""


class Examples(Protocol):
    @property
    def fingerprint(self) -> str:
        """Changes with the data, so that a run is not resumed on other data."""

    @property
    def terms(self) -> list[str]:
        """The terms of the expressions, as `pknet.terms` lists them."""

    def __len__(self) -> int: ...

    def draw(self, index: int, rng: np.random.Generator) -> TrainingExample:
        """Return one example, varied by nothing but `rng`."""


class SampleExamples:
    """Annotated samples, flipped at random along the axes on which their words are silent.

    Where nobody has marked a picture, the map of its sample in `guesses` is taught, if it has one.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        network: PKNet,
        guesses: Mapping[Sample, np.ndarray] | None = None,
    ) -> None:
        self._guesses = guesses or {}
        self.terms = terms_of(sample.expression for sample in samples if sample.box)
        self._samples, self._backbone = samples, network.visual.backbone
        self._cells = network.config.grid * network.visual.step
        frozen = network.config.has_map
        self._prepared = lru_cache(_CACHED_PICTURES if frozen else 0)(self._prepare)
        self._knowledge = [
            default_knowledge(network.config, sample.expression)
            if sample.knowledge is None
            else tuple(filter(str.strip, sample.knowledge))
            for sample in samples
        ]
        facts = [(s.picture.size, s.picture.mpp, s.expression, s.box, s.others) for s in samples]
        self.fingerprint = hashlib.sha256(ascii((facts, self._knowledge)).encode()).hexdigest()[:16]

    def __len__(self) -> int:
        return len(self._samples)

    def draw(self, index: int, rng: np.random.Generator) -> TrainingExample:
        sample, knowledge = self._samples[index], self._knowledge[index]
        prepared = self._prepared(sample.picture).float()
        view = torch.tensor(self._backbone.view(sample.picture.size))

        def in_view(boxes: Sequence[Box]) -> Tensor:
            if not boxes:
                return torch.zeros(1, 4)
            return (torch.tensor(boxes) - view[:2].repeat(2)) / view[2:].repeat(2)

        boxes = in_view([sample.box, *sample.others] if sample.box else [])
        match = coverage(boxes, self._cells).amax(0)
        if sample.judged is not None:
            judged = coverage(in_view(sample.judged), self._cells).amax(0).maximum(match) >= 0.5
            guess = torch.as_tensor(self._guesses.get(sample, torch.nan))
            match = match.where(judged, guess.maximum(match))
        for axis, safe in enumerate(safe_flips(" ".join([sample.expression, *knowledge]))):
            if safe and rng.random() < 0.5:
                prepared, match = prepared.flip(2 - axis), match.flip(1 - axis)
                if sample.box:
                    boxes[:, [axis, axis + 2]] = 1 - boxes[:, [axis + 2, axis]]
        return TrainingExample(prepared, sample.expression, knowledge, boxes[0], match)

    def _prepare(self, picture: Picture) -> Tensor:
        return self._backbone.prepare([picture.open()], picture.mpp)[0].cpu().half()
