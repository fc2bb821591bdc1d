"""How much DAB each cell and each place has, in an image at the detector's pixel size."""

from dataclasses import replace
from enum import StrEnum, auto

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.immunostain.colours import BROWN, Rgb, StainVectors, has_hue, hues, is_pink
from pathrag.immunostain.pigment import STEP_PX, pigment_probabilities
from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.nuclei.contours import directions
from pathrag.nuclei.table import Flag, Floats

POINT_PX = 4
"""The stained area is counted at points this far apart: 2 µm."""
DAB_STEP = 0.01
_DEPTHS = np.array([0.15, 0.35, 0.5, 0.6, 0.7], np.float32)
"""Where a nucleus is read on each ray, as shares of its length."""
_BEYOND_UM = np.array([0, 0.5, 1, 1.5, 2, 2.5], np.float32)
"""Where its cytoplasm and membrane are read, from its edge."""
_FAINT, _DARK = 0.1, 0.7
_BROWNER = 0.33
"""How much more blue than red a plainly brown pixel absorbs, as a share of its mean density."""
_TISSUE = 0.04
"""The least mean density of a point of tissue."""
Mask = NDArray[np.bool_]


class Location(StrEnum):
    """Where in a cell a marker lies."""

    NUCLEUS = auto()
    CYTOPLASM = auto()
    """With the membrane."""


_PIGMENT_FROM = {Location.CYTOPLASM: 0.5, Location.NUCLEUS: 0.8}
"""Probabilities. Pigment seldom fills a nucleus, and weak DAB on haematoxylin is as grey as it."""


def with_dab(nuclei: Nuclei, rgb: Rgb, vectors: StainVectors, location: Location) -> Nuclei:
    """The nuclei found in `rgb`, with their `dab`, and flagged where that may be something else.

    A nucleus has its mean. Cytoplasm has the median, over the rays, of the darkest point just
    beyond the nucleus, so that one stained neighbour does not make a cell positive.
    """
    assert nuclei.radii_um is not None
    radii_um = nuclei.radii_um.T
    core, rim = (
        vectors.densities(_along_rays(rgb, nuclei.xy_um, reach_um))
        for reach_um in (_DEPTHS[:, None, None] * radii_um, _BEYOND_UM[:, None, None] + radii_um)
    )
    (counterstain, in_core), (_, in_rim) = vectors.unmixed(core), vectors.unmixed(rim)
    in_nucleus = in_core.mean(axis=(0, 1))
    if location is Location.NUCLEUS:
        dab, seen = in_nucleus, core.mean(axis=(0, 1))
        # Brown that is darker all around a nucleus than in it is cytoplasm's, as melanin is.
        foreign = np.median(in_rim[1:4].min(axis=0), axis=0) > 1.2 * in_nucleus
    else:
        darkest = np.take_along_axis(rim, in_rim.argmax(axis=0)[None, ..., None], axis=0)[0]
        dab, seen = np.median(in_rim.max(axis=0), axis=0), np.median(darkest, axis=0)
        # Cytoplasm has little haematoxylin to turn its DAB grey, so grey alone is ink or carbon.
        vivid = rim[..., 2] - rim[..., 0] > _BROWNER * rim.mean(axis=-1).clip(0.2, 0.5)
        foreign = (vivid.mean(axis=(0, 1)) < 0.08) & (dab > 2 * _FAINT)
    browns = _is_brown(np.concatenate([core, rim])).mean(axis=(0, 1))
    foreign |= is_pink(seen) | ((seen.mean(axis=1) > _DARK) & (browns < 0.03))
    if (dab > _FAINT).any():
        pigment = pigment_probabilities(rgb, vectors.glass)
        rows_columns = nuclei.xy_um.T[::-1] / (DETECTOR_MPP * STEP_PX) - 0.5
        at_centres = scipy.ndimage.map_coordinates(pigment, rows_columns, order=1, mode="nearest")
        foreign |= at_centres > _PIGMENT_FROM[location]
    flags = (Flag.PIGMENT * (foreign & (dab > _FAINT))).astype(np.uint8)
    return replace(nuclei, darkness=counterstain.mean(axis=(0, 1)), dab=dab.clip(0), flags=flags)


def dab_at_points(rgb: Rgb, vectors: StainVectors) -> NDArray[np.int16]:
    """0 for glass, and else 1 more than the point's DAB in `DAB_STEP`s.

    Black and red have none. The number is negative where the brown may be a pigment.
    """
    densities = vectors.densities(rgb[POINT_PX // 2 :: POINT_PX, POINT_PX // 2 :: POINT_PX])
    _, dab = vectors.unmixed(densities)
    near_brown = scipy.ndimage.maximum_filter(_is_brown(densities), 5)
    near_black = scipy.ndimage.maximum_filter((densities.mean(axis=2) > _DARK) & ~near_brown, 5)
    dab = np.where(near_black | is_pink(densities), 0, dab)
    steps = 1 + np.floor(dab / DAB_STEP).clip(0, 254)
    if (dab > _FAINT).any():
        rows, columns = (np.arange(side) * POINT_PX // STEP_PX for side in dab.shape)
        steps[pigment_probabilities(rgb, vectors.glass)[np.ix_(rows, columns)] > 0.5] *= -1
    return np.asarray(steps * (densities.mean(axis=2) > _TISSUE), np.int16)


def _is_brown(densities: Floats) -> Mask:
    hue, colour = hues(densities)
    return np.asarray(has_hue(hue, BROWN) & (colour > 0.15 * densities.mean(axis=-1).clip(0.15, 1)))


def _along_rays(rgb: Rgb, xy_um: Floats, reach_um: Floats) -> Rgb:
    """The pixels (places, rays, nuclei, 3) at these distances from each centre."""
    x, y = (
        ((centres + along[:, None] * reach_um) / DETECTOR_MPP).astype(np.int32).clip(0, side - 1)
        for centres, along, side in zip(xy_um.T, directions().T, rgb.shape[1::-1], strict=True)
    )
    return np.asarray(rgb[y, x])
