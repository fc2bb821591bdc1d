"""What the shipped heads make of a cell, as part of its description.

A few examples cannot show what else looks like their class, and these heads have seen much of it.
A taught model keeps a copy of them, so that it outlives the shipped model.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue import head
from pathrag.tissue.constants import SHIPPED_MODELS
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.features import CURRENT_FEATURES
from pathrag.tissue.model import load_tissue_model

Floats = NDArray[np.float32]
KindHeads = Mapping[str, Floats]
"""Each network's head, with arrays that are named as in `kind_head_shapes`."""

NETWORKS = 2
KIND_COUNT = 15
"""The labels of the shipped model with the most classes, with glass and unknown."""
_CHANNELS = CURRENT_FEATURES.kind_width // NETWORKS
_STEPS = 1, 3, 3
"""Shorter than a shipped model's, so that the heads see no further than a description does."""
_HEAD_SHAPES = head.array_shapes(_CHANNELS, KIND_COUNT)


def channels_of(network: int) -> slice:
    """The kind channels that one network gives."""
    return slice(network * _CHANNELS, (network + 1) * _CHANNELS)


def kind_head_shapes() -> dict[str, tuple[int, ...]]:
    """The arrays of `KindHeads`."""
    return {f"{n}.{name}": shape for n in range(NETWORKS) for name, shape in _HEAD_SHAPES.items()}


@cache
def shipped_kind_heads() -> KindHeads:
    """Those of the shipped model with the most classes."""
    model = max(map(load_tissue_model, SHIPPED_MODELS), key=lambda each: len(each.classes))
    assert isinstance(model, EnsembleModel)
    return {name: model.weights[name] for name in kind_head_shapes()}


def kind_roots(heads: KindHeads, features: Floats) -> Floats:
    """(rows - 14, columns - 14, `NETWORKS` × `KIND_COUNT`) square roots of probabilities.

    `features` are centred. Distances between roots are Hellinger's, in which a rare kind counts.
    """
    roots = []
    for network in range(NETWORKS):
        planes = np.ascontiguousarray(features[..., channels_of(network)].transpose(2, 0, 1))
        own = {name: heads[f"{network}.{name}"] for name in _HEAD_SHAPES}
        logits = head.logits(own, planes, _STEPS)
        odds = np.exp(logits - logits.max(axis=0))
        roots.append(np.sqrt(odds / odds.sum(axis=0)))
    return np.concatenate(roots).transpose(1, 2, 0)
