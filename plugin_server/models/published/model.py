"""A network that classifies or segments square patches, and all that is known of it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from pathrag.tissue import CELL_UM
from plugin_server.errors import RequestError
from plugin_server.models.cards import Card

Format = Literal["onnx", "resnet", "torchscript"]
Levels = tuple[float, float, float]
"""A figure for each of red, green and blue."""


@dataclass(frozen=True)
class Weights:
    """A file of weights, pinned to its content."""

    path: Path
    format: Format
    digest: str
    architecture: str = ""
    """Of the format "resnet", whose file holds only tensors."""

    @classmethod
    def of(cls, path: Path, format: Format, architecture: str = "") -> Self:
        status = path.stat()
        digest = _digest(path, status.st_ino, status.st_size, status.st_ctime_ns)
        return cls(path.absolute(), format, digest, architecture)

    def read(self) -> bytes:
        """The content that `digest` names. Raises if the file no longer has it."""
        content = self.path.read_bytes() if self.path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise RequestError(f"{self.path.name} changed while it was in use. Ask again.")
        return content


@dataclass(frozen=True)
class Network:
    """All that the probabilities of a patch depend on."""

    weights: Weights
    outputs: int
    """With one, the network gives the probability of one class against all else."""
    patch_um: float
    input_px: int
    """The side to which a patch is resized."""
    mean: Levels
    std: Levels
    """The input is (pixel - `mean`) / `std`, where pixels run from 0 to 255."""
    output: Literal["logits", "probabilities"] = "logits"
    segments: bool = False
    """It gives a class for each pixel, and not one for the patch."""
    margin_um: float = 0
    """The rim of a patch that is only context. Patches overlap by twice this."""
    output_covers: Literal["patch", "centre"] | None = None
    """Whether a segmenter's output includes that rim, if its card says."""
    reads_full_resolution: bool = False
    """As WSInfer does. Otherwise a patch comes from the nearest level of the pyramid."""

    @property
    def step_um(self) -> float:
        """The side of the square that one patch decides."""
        return self.patch_um - 2 * self.margin_um

    @property
    def cells(self) -> int:
        """How many results are kept along that side: about one for each cell of the map."""
        return max(round(self.step_um / CELL_UM), 1) if self.segments else 1

    @property
    def classes(self) -> int:
        """How many probabilities a result has. A single output gets its complement after it."""
        return max(self.outputs, 2)

    @property
    def key(self) -> dict[str, object]:
        """For digests. It does not say where the file is."""
        return vars(self) | {"weights": [self.weights.digest, self.weights.architecture]}


@dataclass(frozen=True)
class PatchModel:
    """A network, and what its outputs mean."""

    card: Card
    """Its classes are the network's own, in their order."""
    network: Network
    least_probability: float
    """Below this, the model counts as unsure."""
    outlined: bool
    """It says which epithelium of the default map is tumour. Otherwise its classes are the map."""
    known_output: tuple[str, float] | None = None
    """A class, and its published probability on WSInfer's plain purple image."""


def scaled(levels: Levels, factor: float) -> Levels:
    return levels[0] * factor, levels[1] * factor, levels[2] * factor


def unusable(name: str, reason: object, remedy: str, **facts: object) -> RequestError:
    """The error for a model that cannot be run."""
    cause = f'Cannot use "{name}" as a tissue model: {str(reason).rstrip(".")}.'
    return RequestError(cause, remedy=remedy, model=name, **facts)


@lru_cache(32)
def _digest(path: Path, *_status: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
