"""The third stage: the shipped models are fitted on features exactly as the index stores them."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch.nn import functional

from pathrag.tissue import head
from pathrag.tissue.constants import CONTEXT_CELLS, FEATURE_WIDTH
from pathrag.tissue.features import COLOUR_CHANNELS, FEATURE_ZERO, Features
from pathrag.tissue.kinds import COLON_CLASSES, DEFAULT_CLASSES, label_of
from pathrag.tissue.training.fields import Labels
from pathrag.tissue.training.fitting import allowed, border_weights, set_loss

_MODELS = {"default": DEFAULT_CLASSES, "colon": COLON_CLASSES}
_SCENES_A_STEP = 6
_FAMILIAR_SHARE = 0.9997
"""This share of the training cells lies within the distance beyond which tissue is unknown."""


def fit_models(
    features: Features, labels: Labels, version: str, steps: int
) -> list[head.TrainedTissueModel]:
    """Each shipped model, from scenes (N, rows, columns, channels) of this version of features."""
    distances = _fit_novelty(features, labels)
    return [
        head.TrainedTissueModel(
            name,
            tuple(classes)[2:],
            "",
            version,
            _fit(features, labels, classes, steps) | distances,
        )
        for name, classes in _MODELS.items()
    ]


def _fit(
    features: Features, labels: Labels, classes: Mapping[str, tuple[str, ...]], steps: int
) -> dict[str, head.Floats]:
    rng = np.random.default_rng(0)
    weights = {
        name: (torch.randn(shape) * 0.05).requires_grad_()
        for name, shape in head.array_shapes(len(classes)).items()
        if name not in ("novelty_scale", "prototypes")
    }
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 1e-2, total_steps=steps, pct_start=0.1
    )
    for _ in range(steps):
        chosen = rng.integers(len(features), size=_SCENES_A_STEP)
        planes = torch.from_numpy(features[chosen]).permute(0, 3, 1, 2).contiguous().float()
        planes = functional.pad(planes - FEATURE_ZERO, (CONTEXT_CELLS - 1,) * 4, "replicate")
        wanted = torch.from_numpy(labels[chosen].astype(np.int64))
        logits = head.logits(weights, planes).permute(0, 2, 3, 1)
        optimiser.zero_grad()
        known = wanted > 0
        possible = allowed(wanted[known], classes.values())
        loss = set_loss(logits[known], possible, border_weights(wanted)[known])
        loss.backward()
        optimiser.step()
        schedule.step()
    return {name: value.detach().numpy() for name, value in weights.items()}


def _fit_novelty(features: Features, labels: Labels) -> dict[str, head.Floats]:
    """Prototypes of the training tissue, scaled so that its farthest cells lie 1 away."""
    features, known = features[:300], (labels[:300] > 0) & (labels[:300] != label_of("foreign"))
    rows = features[known][::20].astype(np.float32) - FEATURE_ZERO
    scale = 1 / rows.std(axis=0)
    scale[COLOUR_CHANNELS] = 0  # A strong or a faded stain does not make tissue unknown.
    prototypes, _ = kmeans2(rows * scale, head.PROTOTYPE_COUNT, minit="++", seed=0)
    weights = {"novelty_scale": scale.reshape(FEATURE_WIDTH, 1, 1), "prototypes": prototypes}
    planes = (np.moveaxis(scene, 2, 0).astype(np.float32) - FEATURE_ZERO for scene in features)
    distances = np.stack([head.novelty(weights, scene) for scene in planes])
    limit = np.quantile(distances[known[:, 4:-4, 4:-4]], _FAMILIAR_SHARE)
    return {name: (array / np.sqrt(limit)).astype(np.float32) for name, array in weights.items()}
