"""InstanSeg's outlines of nuclei. It runs in a worker, and needs the extra `instanseg`.

A nucleus's centre and area are those of InstanSeg's mask, and its contour is 16 rays to that mask's
edge. The shipped network gives its class. Its confidence is always 1, since InstanSeg gives none.
InstanSeg normalises each tile by its own percentiles, and on a GPU runs in half precision.
"""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.nuclei.labels import contours_of_labels
from pathrag.nuclei.measure import is_soot
from plugin_server.core.geometry import Rgb
from plugin_server.errors import WorkerError
from plugin_server.workers.task import Worker

if TYPE_CHECKING:
    from pathrag.nuclei.detector import NucleiDetector

PUBLISHED = "brightfield_nuclei", "0.1.1"
"""The model that InstanSeg's package downloads, and its version."""


@dataclass(frozen=True)
class InstanSegModel:
    """One of InstanSeg's models. Its file is TorchScript, which is a program."""

    name: str
    identity: str
    """Changes whenever its outlines would."""
    path: Path
    """Its file, or if it `is_published`, the folder into which it is downloaded."""
    is_published: bool = False

    def detect(self, worker: Worker, rgb: Rgb, detector: "NucleiDetector") -> Nuclei:
        """Its nuclei in an image at `DETECTOR_MPP`, typed and measured by `detector`."""
        worker.check()
        network = worker.model("instanseg", self.identity, lambda: self._load(worker.device))
        with warnings.catch_warnings(action="ignore"):  # it asks for CUDA's autocast on any device
            labels = network.eval_small_image(
                rgb, DETECTOR_MPP, return_image_tensor=False, target="nuclei"
            )
        xy_px, radii_px = contours_of_labels(labels[0, 0].long().cpu().numpy())
        if not (kept := ~is_soot(rgb, xy_px)).any():
            return Nuclei.concatenate([])
        xy_um, radii_um = xy_px[kept] * DETECTOR_MPP, radii_px[kept] * DETECTOR_MPP
        return detector.describe(rgb, xy_um, radii_um, np.ones(len(xy_um), np.float32))

    def _load(self, device: str) -> Any:
        try:
            from instanseg import InstanSeg
        except ModuleNotFoundError:
            raise WorkerError(
                f"The nuclei model {self.name} needs InstanSeg. "
                "Run `pip install 'slidequery[instanseg]'`."
            ) from None
        script = self._downloaded() if self.is_published else self._read()
        if not 0 < script.pixel_size < float("inf"):
            raise WorkerError(
                f"The nuclei model {self.name} states no pixel size, so it might see nuclei at the "
                "wrong scale. Train and export it with one."
            )
        return InstanSeg(script, device, verbosity=0)

    def _downloaded(self) -> Any:
        from filelock import FileLock
        from instanseg.utils.utils import download_model

        os.environ["INSTANSEG_BIOIMAGEIO_PATH"] = str(self.path)  # by default it is in the package
        try:
            with FileLock(self.path / "lock"):
                return download_model(*PUBLISHED, verbose=False)
        except OSError as error:
            raise WorkerError(
                "InstanSeg's weights are not on this machine, and could not be downloaded from "
                f"GitHub. Check the network, or unpack {PUBLISHED[0]}.zip and give its folder."
            ) from error
        except RuntimeError as error:
            raise WorkerError(
                f"InstanSeg's weights are damaged. Delete the folder {self.path.name} in the cache."
            ) from error

    def _read(self) -> Any:
        import torch

        try:
            script = torch.jit.load(self.path, "cpu")
        except (RuntimeError, ValueError):
            script = None
        if not all(hasattr(script, name) for name in ("pixel_size", "cells_and_nuclei")):
            raise WorkerError(
                f"The nuclei model {self.name} is not one of InstanSeg's, or is damaged. "
                "Give the instanseg.pt that InstanSeg downloaded or exported."
            )
        return script
