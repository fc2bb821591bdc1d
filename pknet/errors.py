"""Errors of this package. Each message names the cause and what to do about it."""

from pathlib import Path


class PKNetError(Exception):
    """Base of every error that `pknet` raises on purpose.

    A `remedy` names options as `{option}`, so that each front end can word them in its own way.
    """

    def __init__(self, *args: object, remedy: str = "") -> None:
        self.cause, self.remedy = str(args[0]) if args else "", remedy
        advice = remedy.replace("{", "`").replace("}", "`")
        super().__init__(*([f"{self.cause} {advice}"] if remedy else args))


class ExpressionError(PKNetError):
    """An expression is empty, or asks for something that cannot be found."""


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
