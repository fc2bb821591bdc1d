"""The tissue map: features for each 8 µm cell of an image, and the models that classify them.

Importing this package loads neither torch nor ONNX Runtime. `extractor` makes the features, and
`outlines` turns a map of labels into polygons.
"""

from pathrag.tissue.constants import (
    CELL_UM,
    CONTEXT_CELLS,
    FIRST_CLASS_LABEL,
    GLASS_LABEL,
    HALO_UM,
    REACH_CELLS,
    SHIPPED_MODELS,
    TISSUE_MPP,
    UNKNOWN,
    UNKNOWN_LABEL,
)
from pathrag.tissue.features import CURRENT_FEATURES, FeatureSet, feature_set
from pathrag.tissue.model import TissueModel, TissueModelError, load_tissue_model

__all__ = [
    "CELL_UM",
    "CONTEXT_CELLS",
    "CURRENT_FEATURES",
    "FIRST_CLASS_LABEL",
    "GLASS_LABEL",
    "HALO_UM",
    "REACH_CELLS",
    "SHIPPED_MODELS",
    "TISSUE_MPP",
    "UNKNOWN",
    "UNKNOWN_LABEL",
    "FeatureSet",
    "TissueModel",
    "TissueModelError",
    "feature_set",
    "load_tissue_model",
]
