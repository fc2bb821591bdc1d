"""The kinds of tissue that the network learns, which are finer than the classes of any model.

Many sources say only that a place is one of several kinds, such as "not epithelium". So a label is
a set of kinds, held as one bit for each, and 0 means that nothing is known.
"""

from pathrag.tissue.constants import UNKNOWN

GLASS = "Glass"

DEFAULT_CLASSES = {
    GLASS: ("glass",),
    UNKNOWN: ("blood", "mucus", "matrix", "foreign"),
    "Epithelium": ("tumour", "benign", "squamous", "parenchyma"),
    "Stroma": ("collagen", "muscle", "inflamed"),
    "Immune cells": ("lymphoid",),
    "Necrosis": ("necrosis",),
    "Fat": ("fat",),
}
"""The kinds in each class. "matrix" is bone and cartilage; "foreign" is ink or another stain."""

COLON_CLASSES = {
    GLASS: DEFAULT_CLASSES[GLASS],
    UNKNOWN: DEFAULT_CLASSES[UNKNOWN],
    "Tumor": ("tumour",),
    "Benign": ("benign", "squamous", "parenchyma"),
    **{name: DEFAULT_CLASSES[name] for name in ("Stroma", "Immune cells", "Necrosis", "Fat")},
}

KINDS = tuple(kind for kinds in DEFAULT_CLASSES.values() for kind in kinds)


def label_of(kinds: str) -> int:
    """The label for kinds written as "collagen|muscle", or 0 for "none"."""
    return 0 if kinds == "none" else sum(1 << KINDS.index(kind) for kind in kinds.split("|"))
