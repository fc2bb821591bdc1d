"""The maps that PKNet's region network reads, made from the tissue features and the nuclei."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag import tissue
from pathrag.nuclei import CLASSES as NUCLEUS_CLASSES
from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS, Nuclei
from pathrag.tissue.features import FIRST_FEATURES
from pknet.card import Card
from pknet.cell_maps import CELL_UM, CLASSES, FIRST_CLASS, GLASS, UNKNOWN, CellMaps
from plugin_server.core.classes import ClassCard, Role, cell_type_of, class_named
from plugin_server.errors import RequestError
from plugin_server.models.registry import shipped_tissue_model
from plugin_server.models.tissue import FeatureMapper

if TYPE_CHECKING:
    from pathrag.nuclei.detector import NucleiDetector
    from pathrag.tissue.extractor import TissueExtractor


_LABELS = {class_named(name).role: label for label, name in enumerate(CLASSES, FIRST_CLASS)}
_LABELS[Role.MUSCLE] = _LABELS[Role.STROMA]
"""PKNet's label for each role that it knows."""


def features_of(card: Card) -> tissue.FeatureSet:
    """The tissue features that these weights read. Raises if this slidequery cannot make them."""
    features = tissue.feature_set(card.config.features or tissue.CURRENT_FEATURES.version)
    if features is None:
        raise RequestError(
            f"{card.path.name} was trained on version {card.config.features} of the tissue "
            f"features, and this slidequery makes version {tissue.CURRENT_FEATURES.version}.",
            remedy="Train the weights again, or set {weights} to compact.",
        )
    return features


def nuclei_model_of(features: tissue.FeatureSet) -> str:
    """The nuclei model that networks on these features were trained with."""
    return "general-2" if features is FIRST_FEATURES else DEFAULT_MODEL


def network_labels(labels: NDArray[np.uint8], classes: Sequence[ClassCard]) -> NDArray[np.uint8]:
    """The labels of a map of `classes` as PKNet's. A class that PKNet lacks is unknown to it."""
    order = [GLASS, UNKNOWN, *(_LABELS.get(each.role, UNKNOWN) for each in classes)]
    return np.array(order, np.uint8)[labels]


def with_network_classes(nuclei: Nuclei, classes: Sequence[ClassCard]) -> Nuclei:
    """With the three types that PKNet reads. Each of `classes` goes by its role."""
    roles = [class_named(name).role for name in NUCLEUS_CLASSES]
    kin = np.array([[cell_type_of(each.role) is role for role in roles] for each in classes])
    probabilities = nuclei.probabilities @ kin.astype(np.float32)
    return replace(nuclei, probabilities=probabilities, class_names=NUCLEUS_CLASSES)


def count_nuclei(
    nuclei: Nuclei, rows: NDArray[np.intp], columns: NDArray[np.intp], shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """(rows, columns, 3): the types' probabilities, summed over the nuclei in each cell.

    An Unknown nucleus counts as one, and for no type more than another.
    """
    counts = np.zeros((*shape, 3), np.float32)
    unknown = nuclei.classes[:, None] == len(nuclei.class_names)
    np.add.at(counts, (rows, columns), np.where(unknown, 1 / 3, nuclei.probabilities))
    return counts


class ImageMapper:
    """A `CellMapper`, for training and scoring. A search reads the same from the index."""

    def __init__(self, features: tissue.FeatureSet) -> None:
        self._features = features

    def __call__(self, image: Image.Image, mpp: float) -> CellMaps:
        width, height = (max(round(side * mpp / CELL_UM), 1) for side in image.size)
        cell_px, halo = round(CELL_UM / tissue.TISSUE_MPP), round(tissue.HALO_UM / CELL_UM)
        pixels = image.resize((width * cell_px, height * cell_px), Image.Resampling.LANCZOS)
        mirrored = np.pad(np.asarray(pixels), [(halo * cell_px,) * 2] * 2 + [(0, 0)], "symmetric")
        made = {it: each.features_batch([mirrored])[0] for it, each in self._extractors.items()}
        labels, scores = self._mapper.model.classify(made[tissue.CURRENT_FEATURES])
        scores[labels == tissue.GLASS_LABEL] = 1  # The index keeps no score for glass.
        nuclei = self._detector.detect(np.asarray(image), mpp)
        shares = (nuclei.xy_um / np.multiply(image.size, mpp)).clip(0, 1 - 1e-6)
        columns, rows = (shares * (width, height)).astype(np.intp).T
        inner = np.s_[halo:-halo, halo:-halo]
        return CellMaps(
            made[self._features][inner],
            network_labels(labels[inner], self._mapper.card.classes),
            scores[inner],
            count_nuclei(nuclei, rows, columns, (height, width)),
        )

    @cached_property
    def _mapper(self) -> FeatureMapper:
        return shipped_tissue_model()

    @cached_property
    def _extractors(self) -> "dict[tissue.FeatureSet, TissueExtractor]":
        from pathrag.tissue.extractor import TissueExtractor

        needed = {self._features, tissue.CURRENT_FEATURES}
        return {features: TissueExtractor(features=features) for features in needed}

    @cached_property
    def _detector(self) -> "NucleiDetector":
        from pathrag.nuclei.detector import NucleiDetector

        return NucleiDetector(SHIPPED_MODELS[nuclei_model_of(self._features)])
