"""The vocabularies of the shipped models, and of a taught one."""

from pathrag.nuclei import CLASSES
from plugin_server.core.classes import class_named
from plugin_server.query import Vocabulary

TISSUES = (
    *("Epithelium", "Stroma", "Muscle", "Immune cells", "Necrosis", "Fat", "Blood", "Mucus"),
    *("Keratin", "Neural", "Bone", "Artefact"),
)


def vocabulary(tissue=TISSUES, nuclei=None, taught=False):
    cells = tuple(map(class_named, nuclei or CLASSES))
    return Vocabulary(tuple(map(class_named, tissue)), cells, taught, bool(nuclei))


DEFAULT = vocabulary()
COLON = vocabulary(("Tumor", "Benign", *TISSUES[1:]))
