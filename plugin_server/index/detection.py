"""The worker's task of finding nuclei."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pathrag.nuclei import Nuclei
from plugin_server.geometry import Rgb
from plugin_server.workers.task import Worker

if TYPE_CHECKING:
    from pathrag.nuclei.detector import NucleiDetector


def detector_of(worker: Worker) -> "NucleiDetector":
    from pathrag.nuclei.detector import NucleiDetector

    return worker.model("nuclei", None, lambda: NucleiDetector(device=worker.device))


@dataclass(frozen=True)
class DetectNuclei:
    """Images at the detector's pixel size. Those of one shape go through as one batch."""

    images: Sequence[Rgb]

    def run(self, worker: Worker) -> list[Nuclei]:
        by_shape = defaultdict(list)
        for number, image in enumerate(self.images):
            by_shape[image.shape].append(number)
        found: dict[int, Nuclei] = {}
        for numbers in by_shape.values():
            images = [self.images[number] for number in numbers]
            batch = worker.in_batches("nuclei", detector_of(worker).detect_batch, images)
            found.update(zip(numbers, batch, strict=True))
        return [found[number] for number in range(len(self.images))]
