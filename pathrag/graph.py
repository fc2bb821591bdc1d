"""The cell graph of the paper, as arrays that PyTorch Geometric and DGL take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.scene import Box

__all__ = ["CellGraph"]

FORMAT_VERSION = 1


@dataclass(frozen=True)
class CellGraph:
    centroids: NDArray[np.float64]
    """(N, 2) x and y, in pixels."""
    features: NDArray[np.float32]
    """(N, F + 2): those given, then x and y as shares of the width and the height."""
    edge_index: NDArray[np.int64]
    """(2, E) sources and targets. An edge runs from a nucleus to one of its nearest."""

    @classmethod
    def build(
        cls,
        xy_px: NDArray[np.floating],
        features: NDArray[np.floating],
        frame: Box,
        *,
        neighbours: int = 5,
        reach: float = 50,
        scale: tuple[float, float] = (1, 1),
    ) -> Self:
        """Join each nucleus to its nearest others, unless they are further than `reach` or at 0.

        `reach` is in pixels times `scale`: give the pixel size there to have it in microns.
        """
        places = xy_px * np.array(scale)
        distances, targets = scipy.spatial.KDTree(places).query(
            places, list(range(1, neighbours + 2))
        )
        keep = (distances > 0) & (distances <= reach)
        relative = (xy_px - frame[:2]) / (frame.width, frame.height)
        return cls(
            xy_px.astype(np.float64),
            np.hstack([features, relative], dtype=np.float32),
            np.stack([keep.nonzero()[0], targets[keep]]).astype(np.int64),
        )

    def save(
        self, file: BinaryIO, labels: NDArray[np.integer], names: Sequence[str], **about: object
    ) -> None:
        """Write NumPy's .npz, with nothing pickled. `about` adds other numbers or text."""
        arrays = {
            "format_version": FORMAT_VERSION,
            "centroids": self.centroids,
            "features": self.features,
            "edge_index": self.edge_index,
            "labels": labels.astype(np.int64),
            "label_names": np.array(names, str),
            **about,
        }
        np.savez(file, allow_pickle=False, **{k: np.asarray(v) for k, v in arrays.items()})
