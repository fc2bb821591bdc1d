"""Typed nuclei. Importing this package does not import torch; `detector` does."""

from pathlib import Path

from pathrag.nuclei.table import CLASSES, DETECTOR_MPP, Nuclei

SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / "nuclei.safetensors"

__all__ = ["CLASSES", "DETECTOR_MPP", "SHIPPED_WEIGHTS", "Nuclei"]
