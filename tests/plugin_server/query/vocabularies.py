"""The vocabularies of the shipped models, and of a taught one.

All epithelium is stated to be tumour, except in `UNSTATED`, so that the words for tumour are read.
"""

from pathrag.nuclei import CLASSES
from plugin_server.core.classes import class_named
from plugin_server.query import Vocabulary
from plugin_server.query.vocabulary import TumourSource

TISSUES = (
    *("Epithelium", "Stroma", "Muscle", "Immune cells", "Necrosis", "Fat", "Blood", "Mucus"),
    *("Keratin", "Neural", "Bone", "Artefact"),
)


def vocabulary(tissue=TISSUES, nuclei=None, taught=False, assumed=True):
    cells = tuple(map(class_named, nuclei or CLASSES))
    return Vocabulary(
        tuple(map(class_named, tissue)),
        cells,
        taught,
        bool(nuclei),
        TumourSource.ASSUMED if assumed else None,
    )


DEFAULT = vocabulary()
UNSTATED = vocabulary(assumed=False)
COLON = vocabulary(("Tumor", "Benign", *TISSUES[1:]))
