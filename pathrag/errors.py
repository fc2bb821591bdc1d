"""Errors of this package. Each message names the cause and what to do about it."""

from pathlib import Path


class PathRagError(Exception):
    """Base of every error that `pathrag` raises on purpose."""


class WeightsError(PathRagError):
    """A file does not hold the nuclei network."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"Cannot load nuclei weights from {path}: {reason}. "
            "Reinstall slidequery, or give a file made by its `recipes.nuclei`."
        )
        self.path = path
