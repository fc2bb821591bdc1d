"""The worker's task of describing tissue."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from plugin_server.core.geometry import Rgb
from plugin_server.workers.task import Worker


@dataclass(frozen=True)
class ExtractTissueFeatures:
    """Gives the features of each cell of 8 µm, for images at the tissue network's pixel size."""

    images: Sequence[Rgb]

    def run(self, worker: Worker) -> list[NDArray[np.uint8]]:
        from pathrag.tissue.extractor import TissueExtractor

        extractor = worker.model("tissue", None, lambda: TissueExtractor(device=worker.device))
        extract = partial(extractor.features_batch, check=worker.check)
        if worker.device != "cpu":
            return worker.in_batches("tissue", extract, self.images)
        with ThreadPoolExecutor(os.cpu_count(), "tissue") as threads:
            return [each for [each] in threads.map(extract, zip(self.images))]
