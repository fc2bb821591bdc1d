"""Typed nuclei. Importing this package loads no network; `detector` runs one."""

from pathlib import Path

from pathrag.nuclei.contours import RAYS
from pathrag.nuclei.table import CLASSES, DETECTOR_MPP, Nuclei

_WEIGHTS = Path(__file__).parent / "weights"
SHIPPED_MODELS = {
    "general-2": _WEIGHTS / "general-2.safetensors",
    "breast-1": _WEIGHTS / "nuclei.safetensors",
}
"""The weights file of each model that comes with the package."""
DEFAULT_MODEL = "general-2"
SHIPPED_WEIGHTS = SHIPPED_MODELS["breast-1"]
"""The first release's model, whichever is the default."""

__all__ = [
    "CLASSES",
    "DEFAULT_MODEL",
    "DETECTOR_MPP",
    "RAYS",
    "SHIPPED_MODELS",
    "SHIPPED_WEIGHTS",
    "Nuclei",
]
