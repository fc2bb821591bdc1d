"""The worker's task of finding nuclei."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from pathrag.nuclei import Nuclei
from plugin_server.core.geometry import Rgb
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Worker

if TYPE_CHECKING:
    from pathrag.nuclei.detector import NucleiDetector

_CPU_BATCH = min(2 * (os.cpu_count() or 1), 16)


def tiles_in_a_task(pool: WorkerPool) -> int:
    """The worker's threads take a tile each, and two apiece evens out their ends."""
    return max(pool.batch_size, _CPU_BATCH)


def detector_of(worker: Worker) -> "NucleiDetector":
    from pathrag.nuclei.detector import NucleiDetector

    return worker.model("nuclei", None, lambda: NucleiDetector(device=worker.device))


@dataclass(frozen=True)
class DetectNuclei:
    """Images at the detector's pixel size."""

    images: Sequence[Rgb]

    def run(self, worker: Worker) -> list[Nuclei]:
        detect = partial(detector_of(worker).detect_batch, check=worker.check)
        return worker.in_batches("nuclei", detect, self.images)
