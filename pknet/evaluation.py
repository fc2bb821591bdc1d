"""The paper's table, beside two baselines that show how much of a score is not grounding."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from pknet.boxes import iou
from pknet.data.samples import Picture, Sample
from pknet.errors import DataError, ExpressionError
from pknet.model import Model, Stages
from pknet.networks.layers import TextFeatures
from pknet.prompt import make_prompt

HIT_IOU = {40: 0.7, 20: 0.5, None: 0.5}
"""By magnification. A hit is an IoU strictly above this."""
_CANDIDATE_BOXES = 500


@dataclass(frozen=True)
class Score:
    """In per cent, over `boxes` boxes."""

    boxes: int
    accuracy: float
    mean_iou: float


@dataclass(frozen=True)
class Report:
    rows: dict[str, dict[str, Score]]
    """For "PKNet", "constant box" and "shuffled text": "all", then each known magnification."""
    presence_auroc: float | None
    """None without absent samples, or without a presence head."""
    absent: int
    refused: int
    """Samples whose expression the weights refuse. They count as an IoU and a presence of 0."""


def evaluate(
    model: Model,
    samples: Sequence[Sample],
    seed: int = 0,
    on_sample: Callable[[int], None] = lambda done: None,
) -> Report:
    """Score the model. Each picture is encoded once."""
    boxed = [i for i, sample in enumerate(samples) if sample.box]
    if not boxed:
        raise DataError("No sample has a box, so there is nothing to score.")
    order = np.random.default_rng(seed).permutation(boxed).tolist()
    borrowed = dict(zip(order, order[1:] + order[:1], strict=True))
    stages = Stages(model)

    @lru_cache(512)
    def encoded(expression: str, knowledge: tuple[str, ...] | None) -> TextFeatures | None:
        try:
            return stages.encode_text(make_prompt(stages.card, expression, knowledge))
        except ExpressionError:
            return None

    by_picture: dict[Picture, list[int]] = defaultdict(list)
    for i, sample in enumerate(samples):
        by_picture[sample.picture].append(i)
    found, presence, refused = torch.zeros(2, len(samples), 4), np.zeros(len(samples)), 0
    done = itertools.count(1)
    for picture, members in by_picture.items():
        visual = stages.encode_images([picture.open()], picture.mpp)
        for i in members:
            for row, source in enumerate([i, borrowed[i]] if i in borrowed else [i]):
                text = encoded(samples[source].expression, samples[source].knowledge)
                if text is None:
                    refused += row == 0
                    continue
                (located,) = stages.locate(visual, text, [picture.size])
                found[row, i] = torch.tensor(located.box_xyxy)
                if row == 0:
                    presence[i] = located.presence or 0
            on_sample(next(done))

    scored = [samples[i] for i in boxed]
    truth = torch.tensor([sample.box for sample in scored], dtype=torch.float64)
    overlaps = {
        "PKNet": iou(found[0, boxed].double(), truth),
        "constant box": _constant_overlaps(scored, truth),
        "shuffled text": iou(found[1, boxed].double(), truth),
    }
    rows = {name: score_overlaps(values, scored) for name, values in overlaps.items()}
    absent = len(samples) - len(boxed)
    present = np.array([sample.box is not None for sample in samples])
    separation = auroc(presence, present) if absent and not stages.card.released else None
    return Report(rows, separation, absent, refused)


def score_overlaps(overlaps: Tensor, samples: Sequence[Sample]) -> dict[str, Score]:
    """Pool each sample's IoU by magnification, and over all boxes as the paper does."""
    hits = overlaps > overlaps.new_tensor([HIT_IOU[sample.magnification] for sample in samples])
    groups = {"all": torch.ones_like(hits)}
    groups |= {f"{m}×": torch.tensor([s.magnification == m for s in samples]) for m in (40, 20)}
    return {
        name: Score(
            int(members.sum()),
            100 * float(hits[members].double().mean()),
            100 * float(overlaps[members].mean()),
        )
        for name, members in groups.items()
        if members.any()
    }


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive case outscores a negative one, with ties as halves."""
    count = int(positive.sum())
    wins = rankdata(scores)[positive].sum() - count * (count + 1) / 2
    return float(wins / (count * (len(positive) - count)))


def _constant_overlaps(samples: Sequence[Sample], truth: Tensor) -> Tensor:
    """IoU with one box for each magnification, tuned on the answers so that it is a hard floor."""
    shares = truth / torch.tensor([sample.picture.size * 2 for sample in samples])
    overlaps = torch.zeros(len(samples), dtype=torch.float64)
    for magnification in {sample.magnification for sample in samples}:
        members = torch.tensor([sample.magnification == magnification for sample in samples])
        overlaps[members] = iou(_best_constant(shares[members]), shares[members])
    return overlaps


def _best_constant(boxes: Tensor) -> Tensor:
    def best(candidates: Tensor) -> Tensor:
        return candidates[iou(candidates[:, None], boxes).mean(1).argmax()]

    box = best(boxes[:: len(boxes) // _CANDIDATE_BOXES + 1])
    moves = torch.cat([torch.zeros(1, 4), torch.eye(4), -torch.eye(4)])
    for reach in np.geomspace(0.2, 0.002, 60):
        box = best((box + moves * reach).clamp(0, 1))
    return box
