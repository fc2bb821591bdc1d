"""Typed nuclei. Importing this package loads no network; `detector` runs one."""

from pathlib import Path

from pathrag.nuclei.contours import RAYS
from pathrag.nuclei.table import CLASSES, DETECTOR_MPP, Nuclei

DEFAULT_MODEL = "general-3"
SHIPPED_MODELS = {path.stem: path for path in Path(__file__).parent.glob("weights/*.safetensors")}
"""The weights file of each model that comes with the package."""

__all__ = ["CLASSES", "DEFAULT_MODEL", "DETECTOR_MPP", "RAYS", "SHIPPED_MODELS", "Nuclei"]
