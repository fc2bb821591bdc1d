"""The nuclei models, and the worker's task of finding nuclei."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS, Nuclei
from plugin_server.core.geometry import Rgb
from plugin_server.errors import RequestError
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Worker

if TYPE_CHECKING:
    from pathrag.nuclei.detector import NucleiDetector

FIRST_MODEL = "breast-1"
"""The model of slidequery 0.1, which is kept so that its results can be reproduced."""
_CPU_BATCH = min(2 * (os.cpu_count() or 1), 16)


@dataclass(frozen=True)
class NucleiModel:
    name: str
    weights: Path
    version: str
    """A digest of the weights, by which results name the model."""

    @property
    def draws_contours(self) -> bool:
        return self.name != FIRST_MODEL


@cache
def open_nuclei_model(name: str = "") -> NucleiModel:
    """The shipped model of that name, or with "" the default one. No network is loaded."""
    name = name or DEFAULT_MODEL
    if name not in SHIPPED_MODELS:
        raise RequestError(
            f'There is no nuclei model "{name}".',
            remedy=f"For {{nuclei_model}}, choose from: {', '.join(SHIPPED_MODELS)}.",
        )
    weights = SHIPPED_MODELS[name]
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    return NucleiModel(name, weights, f"nuclei-{digest[:8]}")


def nuclei_model(name: str = "") -> str:
    """The version of a shipped model, as results name it."""
    return open_nuclei_model(name).version


def tiles_in_a_task(pool: WorkerPool) -> int:
    """Each of the worker's threads takes a tile, and with two each they finish closer together."""
    return max(pool.batch_size, _CPU_BATCH)


def detector_of(worker: Worker, model: NucleiModel | None = None) -> "NucleiDetector":
    """The worker's warm detector for `model`, or for the default one."""
    from pathrag.nuclei.detector import NucleiDetector

    model = model or open_nuclei_model()
    return worker.model(model.version, None, partial(NucleiDetector, model.weights, worker.device))


@dataclass(frozen=True)
class DetectNuclei:
    """Gives the nuclei of each image. The images are at the detector's pixel size."""

    images: Sequence[Rgb]
    model: NucleiModel = field(default_factory=open_nuclei_model)

    def run(self, worker: Worker) -> list[Nuclei]:
        detect = partial(detector_of(worker, self.model).detect_batch, check=worker.check)
        return worker.in_batches("nuclei", detect, self.images)
