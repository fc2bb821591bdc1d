"""Which places of the labelled fields training looks at, and how often."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pathrag.tissue.kinds import label_of
from pathrag.tissue.training.fields import BESIDE_CANCER, BESIDE_GLANDS, LabelledField

_SHARES = {
    "ebhi_seg": {
        "tumour": 9, "benign": 7, "tumour|benign": 1.5, BESIDE_GLANDS: 3, BESIDE_CANCER: 5,
    },
    "breast nuclei": {
        "tumour|benign": 13, "collagen": 8, "inflamed": 2, "lymphoid": 3, "squamous|tumour": 0.4,
    },
    "kather2016": {
        "tumour": 3.5, "benign": 3, "collagen|muscle": 3.5, "collagen|inflamed": 2, "lymphoid": 3,
        "fat": 3.5, "necrosis": 1.5, "necrosis|blood": 1, "blood": 1, "mucus": 1, "collagen": 1.5,
        "glass": 0.2,
    },
    "atlas_fields": {
        "squamous": 5, "parenchyma": 2, "benign": 2, "collagen": 4, "muscle": 2, "inflamed": 1,
        "inflamed|lymphoid": 1, "lymphoid": 2, "necrosis|lymphoid": 0.3, "fat": 2, "glass": 1.5,
        "blood": 1,
    },
    "vessels": {"blood": 1.6},
    "nuinsseg": {
        "squamous": 3, "parenchyma": 1.5, "tumour": 0.7, "collagen": 0.7, "muscle": 1.5,
        "lymphoid": 0.7,
    },
    "osteosarcoma": {
        "necrosis": 2, "matrix": 0.8, "collagen": 0.8, "tumour": 0.4, "tumour|collagen": 1,
        "blood": 0.3,
    },
    "rings": {"collagen|muscle": 1.2, "benign": 1.2, "tumour": 0.8},
    "bcss": {"tumour": 2.5, "collagen|inflamed|lymphoid": 1.2},
    "tnbc": {"tumour": 1.2, "collagen": 1, "necrosis": 0.3},
}  # fmt: skip
"""How often a patch is centred on each label of each source."""

_PLACES_EVERY_PX = 8
Place = tuple[LabelledField, tuple[int, int]]
"""A field, and a row and a column of its pixels."""


class Places:
    """Draws random places."""

    def __init__(self, fields: Sequence[LabelledField], rng: np.random.Generator) -> None:
        self._fields, self._rng = fields, rng
        places, stroma = defaultdict(list), defaultdict(list)
        for number, field in enumerate(fields):
            labels = field.labels[::_PLACES_EVERY_PX, ::_PLACES_EVERY_PX]
            for kinds in _SHARES[field.source]:
                found = np.argwhere(labels == label_of(kinds)) * _PLACES_EVERY_PX
                if len(found):
                    places[field.source, kinds].append(np.insert(found, 0, number, axis=1))
                    if "collagen" in kinds and "glass" not in kinds:
                        stroma[field.slide].append(places[field.source, kinds][-1])
        self._stroma = {slide: np.concatenate(found) for slide, found in stroma.items()}
        self._places = [np.concatenate(found) for found in places.values()]
        self._shares = np.array([_SHARES[source][kinds] for source, kinds in places])
        self._kinds = np.array([kinds for _, kinds in places])

    def of(self, kinds: str | None) -> Place:
        """One that is labelled with just these kinds, or with None any."""
        shares = self._shares if kinds is None else self._shares * (self._kinds == kinds)
        places = self._places[self._rng.choice(len(shares), p=shares / shares.sum())]
        number, y, x = places[self._rng.integers(len(places))]
        return self._fields[number], (y, x)

    def has_stroma(self, slide: str) -> bool:
        """Whether `in_stroma` can be asked for this slide."""
        return slide in self._stroma

    def in_stroma(self, slide: str) -> Place:
        """One in the stroma of a slide."""
        number, y, x = self._rng.choice(self._stroma[slide])
        return self._fields[number], (y, x)
