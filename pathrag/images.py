"""A scene from an image that is already in memory."""

from collections.abc import Callable

import numpy as np

from pathrag.method import Method
from pathrag.normalisation import Normaliser
from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.scene import Box, Rgb, Scene
from pathrag.stain import Stain, check_stain

Detect = Callable[[Rgb, float], Nuclei]
"""Finds the nuclei of an image whose pixels are so many µm wide, as `NucleiDetector.detect`."""
_BLOCK_UM = 16


def image_scene(
    rgb: Rgb, detect: Detect, *, mpp: float | None = None, method: Method | None = None
) -> Scene:
    """Check the stain of an (H, W, 3) RGB image, and find its nuclei.

    Without `mpp` the detector sees the pixels as they are, as in the paper, and no size or
    density is reported. A normalisation is for the detector: models are shown the original.
    """
    method, stain, scale = method or Method(), check_stain(rgb), mpp or DETECTOR_MPP
    nuclei = Nuclei.concatenate([])
    if stain is Stain.HE or method.as_published:
        normalise = Normaliser.fit(rgb, method.normalisation)
        nuclei = detect(normalise(rgb) if normalise else rgb, scale)
    return Scene(
        box=Box(0, 0, rgb.shape[1], rgb.shape[0]),
        read=lambda box: rgb[box.top : box.bottom, box.left : box.right],
        stain=stain,
        nuclei=nuclei,
        um_per_px=(scale, scale),
        calibrated=mpp is not None,
        tissue_mm2=_tissue_mm2(rgb, mpp) if mpp and stain is Stain.HE else None,
    )


def _tissue_mm2(rgb: Rgb, mpp: float) -> float:
    """The area of the small blocks in which a tenth of the pixels or more are dyed."""
    dyed = (np.ptp(rgb, axis=2) >= 15).astype(np.int32)
    rows, columns = (np.arange(0, side, max(round(_BLOCK_UM / mpp), 1)) for side in dyed.shape)
    counts = np.add.reduceat(np.add.reduceat(dyed, rows, axis=0), columns, axis=1)
    sizes = np.outer(np.diff(rows, append=len(rgb)), np.diff(columns, append=rgb.shape[1]))
    return float(sizes[counts >= 0.1 * sizes].sum() * mpp**2 / 1e6)
