"""The worker's tasks of encoding patches and text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from plugin_server.core.geometry import Rgb
from plugin_server.models.encoders.catalogue import Encoder
from plugin_server.workers.task import Worker

if TYPE_CHECKING:
    from plugin_server.models.encoders.network import EncoderNetwork

Vectors = NDArray[np.float32]
_ROLE = "encoder"


def _network(worker: Worker, encoder: Encoder) -> "EncoderNetwork":
    from plugin_server.models.encoders.network import load_encoder

    return worker.model(
        _ROLE, encoder, lambda: load_encoder(encoder.preset, worker.device, worker.emit)
    )


@dataclass(frozen=True)
class LoadEncoder:
    """Emits `Progress` while the encoder is fetched and loaded. Gives the length of its vectors."""

    encoder: Encoder

    def run(self, worker: Worker) -> int:
        return _network(worker, self.encoder).dimensions


@dataclass(frozen=True)
class EncodePatches:
    """Gives (patches, dimensions) for each group of patches."""

    encoder: Encoder
    groups: Sequence[Sequence[Rgb]]

    def run(self, worker: Worker) -> list[Vectors]:
        patches = [patch for group in self.groups for patch in group]
        encode = _network(worker, self.encoder).encode_images
        vectors = iter(worker.in_batches(_ROLE, encode, patches))
        return [np.stack(list(islice(vectors, len(group)))) for group in self.groups]


@dataclass(frozen=True)
class EncodeTexts:
    """Gives (texts, dimensions), and the factor by which the encoder turns cosines into logits."""

    encoder: Encoder
    texts: Sequence[str]

    def run(self, worker: Worker) -> tuple[Vectors, float]:
        return _network(worker, self.encoder).encode_texts(self.texts)
