"""The third stage: the shipped models are fitted on features exactly as the index stores them."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch.nn import functional

from pathrag.tissue import head
from pathrag.tissue.ensemble import EnsembleCard, EnsembleModel, Floats, novelty
from pathrag.tissue.features import FEATURE_ZERO, Features, FeatureSet
from recipes.tissue.fields import Labels
from recipes.tissue.fitting import allowed, cell_weights, set_loss
from recipes.tissue.kinds import COLON_CLASSES, DEFAULT_CLASSES, label_of
from recipes.tissue.network import TRUNKS

MODELS = {"default": DEFAULT_CLASSES, "colon": COLON_CLASSES}
_FAMILIES = ("Stroma", "Muscle"), ("Tumor", "Benign")
_STEPS = 1, 3, 9
_SCENES_A_STEP, _PROTOTYPES = 12, 64
_FAMILIAR_SHARE = 0.999
"""This share of the training cells lies within the distance beyond which tissue is unknown."""


def fit_models(
    scenes: Features, labels: Labels, features: FeatureSet, steps: int
) -> list[EnsembleModel]:
    """Each shipped model, not yet calibrated, from scenes (N, rows, columns, channels)."""
    width = features.kind_width // len(TRUNKS)
    members = [(start, start + width) for start in range(0, features.kind_width, width)]
    distances, models = _fit_novelty(scenes, labels, features), []
    for name, classes in MODELS.items():
        card = EnsembleCard(
            name=name,
            classes=tuple(classes)[2:],
            features=features.version,
            members=members,
            steps=_STEPS,
            families=[family for family in _FAMILIES if family[0] in classes],
        )
        weights = {
            f"{number}.{part}": array
            for number, (start, stop) in enumerate(members)
            for part, array in _fit(scenes[..., start:stop], labels, classes, steps).items()
        }
        models.append(EnsembleModel(card, weights | distances))
    return models


def _fit(
    scenes: Features, labels: Labels, classes: Mapping[str, tuple[str, ...]], steps: int
) -> dict[str, Floats]:
    rng = np.random.default_rng(0)
    weights = {
        name: (torch.randn(shape) * 0.05).requires_grad_()
        for name, shape in head.array_shapes(scenes.shape[-1], len(classes)).items()
    }
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, steps, pct_start=0.1)
    for _ in range(steps):
        chosen = rng.integers(len(scenes), size=_SCENES_A_STEP)
        planes = torch.from_numpy(scenes[chosen]).permute(0, 3, 1, 2).contiguous().float()
        planes = functional.pad(planes - FEATURE_ZERO, (sum(_STEPS),) * 4, "replicate")
        wanted = torch.from_numpy(labels[chosen]).long()
        known = wanted > 0
        logits = head.logits(weights, planes, _STEPS).permute(0, 2, 3, 1)[known]
        say = cell_weights(wanted, wanted.shape[1])[known]
        loss = set_loss(logits, allowed(wanted[known], classes.values())) @ say / say.sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return {name: value.detach().numpy() for name, value in weights.items()}


def _fit_novelty(scenes: Features, labels: Labels, features: FeatureSet) -> dict[str, Floats]:
    """Prototypes of the training tissue, scaled so that its farthest cells lie 1 away."""
    known = (labels > 0) & (labels & label_of("unreadable") == 0)
    rows = scenes[known][:: known.sum() // 30_000 + 1].astype(np.float32) - FEATURE_ZERO
    scale = 1 / rows.std(axis=0).clip(0.5)
    scale[features.colour] = 0  # A strong or a weak stain does not make tissue unknown.
    prototypes, _ = kmeans2(rows * scale, _PROTOTYPES, minit="++", seed=0)
    weights = {"novelty_scale": scale.reshape(-1, 1, 1), "prototypes": prototypes}
    planes = (np.moveaxis(scene, 2, 0).astype(np.float32) - FEATURE_ZERO for scene in scenes)
    distances = np.stack([novelty(weights, scene) for scene in planes])
    limit = np.quantile(distances[head.inner(known, 4)], _FAMILIAR_SHARE)
    return {name: (array / np.sqrt(limit)).astype(np.float32) for name, array in weights.items()}
