"""Errors about weights, annotations and training runs."""

from pathlib import Path

from pknet.errors import PKNetError


class CheckpointError(PKNetError):
    """A file cannot be used as PKNet weights."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot use {self.path} as PKNet weights: {self.reason}"


class EncoderError(PKNetError):
    """A pretrained encoder or its tokenizer cannot be had."""


class DataError(PKNetError):
    """An annotation file, or an image that it names, cannot be used."""


class TrainingError(PKNetError):
    """A training run cannot start or go on."""
