"""The maps that PKNet's region network reads, made from the tissue features and the nuclei."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag import tissue
from pathrag.nuclei import Nuclei
from pknet.card import Card
from pknet.cell_maps import CELL_UM, CLASSES, FIRST_CLASS, GLASS, UNKNOWN, CellMaps
from plugin_server.errors import RequestError

if TYPE_CHECKING:
    from pathrag.nuclei.detector import NucleiDetector
    from pathrag.tissue.extractor import TissueExtractor


def check_features(card: Card) -> None:
    """Raise if these weights were trained on other tissue features than this slidequery makes."""
    if card.config.features not in (None, tissue.features_version()):
        raise RequestError(
            f"{card.path.name} was trained on version {card.config.features} of the tissue "
            f"features, and this slidequery makes version {tissue.features_version()}.",
            remedy="Train the weights again, or set {weights} to compact.",
        )


def network_labels(labels: NDArray[np.uint8], classes: tuple[str, ...]) -> NDArray[np.uint8]:
    """The labels of the default tissue model, whose classes are `classes`, in PKNet's order."""
    order = [GLASS, UNKNOWN, *(FIRST_CLASS + CLASSES.index(name) for name in classes)]
    return np.array(order, np.uint8)[labels]


def count_nuclei(
    nuclei: Nuclei, rows: NDArray[np.intp], columns: NDArray[np.intp], shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """(rows, columns, 3): the types' probabilities, summed over the nuclei in each cell."""
    counts = np.zeros((*shape, 3), np.float32)
    np.add.at(counts, (rows, columns), nuclei.probabilities)
    return counts


class ImageMapper:
    """A `CellMapper`, for training and scoring. A search reads the same from the index."""

    def __call__(self, image: Image.Image, mpp: float) -> CellMaps:
        width, height = (max(round(side * mpp / CELL_UM), 1) for side in image.size)
        cell_px, halo = round(CELL_UM / tissue.TISSUE_MPP), round(tissue.HALO_UM / CELL_UM)
        pixels = image.resize((width * cell_px, height * cell_px), Image.Resampling.LANCZOS)
        mirrored = np.pad(np.asarray(pixels), [(halo * cell_px,) * 2] * 2 + [(0, 0)], "symmetric")
        (features,) = self._extractor.features_batch([mirrored])
        labels, scores = self._model.classify(features)
        scores[labels == tissue.GLASS_LABEL] = 1  # The index keeps no score for glass.
        nuclei = self._detector.detect(np.asarray(image), mpp)
        shares = (nuclei.xy_um / np.multiply(image.size, mpp)).clip(0, 1 - 1e-6)
        columns, rows = (shares * (width, height)).astype(np.intp).T
        inner = np.s_[halo:-halo, halo:-halo]
        return CellMaps(
            features[inner],
            network_labels(labels[inner], self._model.classes),
            scores[inner],
            count_nuclei(nuclei, rows, columns, (height, width)),
        )

    @cached_property
    def _model(self) -> tissue.TissueModel:
        return tissue.load_tissue_model("default")

    @cached_property
    def _extractor(self) -> "TissueExtractor":
        from pathrag.tissue.extractor import TissueExtractor

        return TissueExtractor()

    @cached_property
    def _detector(self) -> "NucleiDetector":
        from pathrag.nuclei.detector import NucleiDetector

        return NucleiDetector()
