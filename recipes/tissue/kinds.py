"""The kinds of tissue that the network learns, which are finer than the classes of any model.

Many sources say only that a place is one of several kinds, such as "not epithelium". So a label is
a set of kinds, held as one bit for each, and 0 means that nothing is known.
"""

GLASS, UNKNOWN = "Glass", "Unknown"

DEFAULT_CLASSES = {
    GLASS: ("glass",),
    UNKNOWN: ("other_tumour", "unreadable"),
    "Epithelium": ("carcinoma", "benign", "squamous", "parenchyma"),
    "Stroma": ("stroma",),
    "Muscle": ("muscle",),
    "Immune cells": ("immune",),
    "Necrosis": ("necrosis",),
    "Fat": ("fat",),
    "Blood": ("blood",),
    "Mucus": ("mucus",),
    "Keratin": ("keratin",),
    "Neural": ("neural",),
    "Bone": ("bone",),
    "Artefact": ("artefact",),
}
"""The kinds in each class. "unreadable" is another stain, or tissue too blurred or faded."""

COLON_CLASSES = {
    GLASS: DEFAULT_CLASSES[GLASS],
    UNKNOWN: DEFAULT_CLASSES[UNKNOWN],
    "Tumor": ("carcinoma",),
    "Benign": ("benign", "squamous", "parenchyma"),
    **dict(list(DEFAULT_CLASSES.items())[3:]),
}

KINDS = tuple(kind for kinds in DEFAULT_CLASSES.values() for kind in kinds)

_SHORTHAND = {"none": (), "epithelium": DEFAULT_CLASSES["Epithelium"]}


def label_of(kinds: str) -> int:
    """The label for kinds written as "stroma|muscle". "none" is 0, "epithelium" any of its four."""
    named = {kind for word in kinds.split("|") for kind in _SHORTHAND.get(word, (word,))}
    if strange := named - set(KINDS):
        raise ValueError(f"{min(strange)} is no kind. Use {', '.join([*KINDS, *_SHORTHAND])}.")
    return sum(1 << KINDS.index(kind) for kind in named)
