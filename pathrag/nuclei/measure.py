"""Size, shape and darkness of nuclei, read from the pixels along rays out of their centres.

A model without learned contours takes all three from here, and any other only the darkness.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pathrag.nuclei.contours import directions
from pathrag.nuclei.table import DETECTOR_MPP, Floats

_RAYS = 16
_REACH_PX = 20
_NEIGHBOURS = 4
_ANGLES = np.arange(_RAYS, dtype=np.float32) * np.float32(2 * np.pi / _RAYS)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_STEPS = np.arange(_REACH_PX + 1, dtype=np.float32)[:, None, None]
_AROUND_PX = np.mgrid[-2:3:2, -2:3:2].reshape(2, -1).T
_DENSITY = -np.log10((np.arange(256, dtype=np.float32) + 1) / 256)
# Haematoxylin's share of each channel's density, with eosin removed.
UNMIX = np.linalg.pinv(np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32))[:, 0]
DEPTHS = np.array([0.35, 0.6, 0.8], np.float32)
"""Where darkness is read on each ray of a contour, as shares of its length."""


class Shapes(NamedTuple):
    """The columns of `Nuclei` that describe a nucleus's look."""

    area_um2: Floats
    elongation: Floats
    angle_rad: Floats
    darkness: Floats


def haematoxylin(rgb: NDArray[np.uint8]) -> Floats:
    """Its optical density (base 10) in each pixel of an array whose last axis is RGB."""
    red, green, blue = ((_DENSITY * share).take(rgb[..., n]) for n, share in enumerate(UNMIX))
    density: Floats = red + green + blue
    return density


def darkness_inside(rgb: NDArray[np.uint8], xy_px: Floats, radii_px: Floats) -> Floats:
    """The mean of `haematoxylin` within each contour, given as centres (N, 2) and rays (N, 16)."""
    height, width = rgb.shape[:2]
    reach = DEPTHS[:, None, None] * radii_px.T
    x, y = (
        (centres + along[:, None] * reach).astype(np.int32)
        for centres, along in zip(xy_px.T, directions().T, strict=True)
    )
    pixels = rgb.reshape(-1, 3).take(y.clip(0, height - 1) * width + x.clip(0, width - 1), axis=0)
    weights = radii_px.T**2
    darkness: Floats = (haematoxylin(pixels).mean(axis=0) * weights).sum(0) / weights.sum(0)
    return darkness


def is_soot(rgb: NDArray[np.uint8], xy_px: Floats) -> NDArray[np.bool_]:
    """Whether each centre (N, 2) is on carbon or black ink. The darkest nucleus is still violet."""
    height, width = rgb.shape[:2]
    x, y = (xy_px.astype(np.int32) + _AROUND_PX[:, None]).transpose(2, 0, 1)
    red, green, blue = np.moveaxis(rgb[y.clip(0, height - 1), x.clip(0, width - 1)], 2, 0)
    brightest = np.maximum(np.maximum(red, green), blue)
    black = (brightest < 60) & (brightest - np.minimum(np.minimum(red, green), blue) < 14)
    return np.asarray(black.mean(axis=0) > 0.5)


def measure(rgb: NDArray[np.uint8], xy_px: Floats) -> Shapes:
    """Measure the nucleus at each centre of an image at `DETECTOR_MPP`.

    Along each ray the edge is where haematoxylin falls most steeply. That holds for pale
    nuclei with a dark rim as well as for solid ones, which a threshold would not.
    """
    if not len(xy_px):
        return Shapes(*np.empty((4, 0), np.float32))
    profiles = _profiles(rgb, xy_px)
    radii = _radii(profiles, _room(xy_px))
    corners = radii * _DIRECTIONS.T[..., None]
    x, y = corners - corners.mean(axis=1, keepdims=True)
    mass = x**2 + y**2
    xx, yy, xy = ((moment * mass).sum(axis=0) for moment in (x * x, y * y, x * y))
    spread = np.hypot(xx - yy, 2 * xy)
    area_px = (radii * np.roll(radii, 1, axis=0)).sum(axis=0) * (np.pi / _RAYS)
    rings = (radii - 1 >= _STEPS) * (_STEPS + 0.25) + 1e-6
    columns = (
        area_px * DETECTOR_MPP**2,
        np.sqrt((xx + yy + spread) / np.maximum(xx + yy - spread, 1e-6)),
        np.arctan2(2 * xy, xx - yy) / 2,
        (profiles * rings).sum(axis=(0, 1)) / rings.sum(axis=(0, 1)),
    )
    return Shapes(*np.array(columns, np.float32))


def _radii(profiles: Floats, room: Floats) -> Floats:
    """Where each ray meets the edge, as (rays, nuclei)."""
    steps = _STEPS[1:-1]
    # A fall counts for less once the ray has left the nucleus, and when the ground beyond it is
    # still dark all round, as it is at the edge of a nucleolus.
    inner = profiles[1:6].mean(axis=(0, 1))
    capped = np.minimum(profiles, 1.25 * profiles[3:6].mean(axis=(0, 1)))
    fall = np.maximum(capped[:-2] - capped[2:], 0)
    ranked = np.sort(profiles[::2].reshape(-1, len(inner)).T)
    floor = ranked[:, round(0.15 * ranked.shape[1])]
    level = np.clip((profiles - floor) / np.maximum(inner - floor, 0.03), 0, 1)
    inside = np.minimum(1.5 * level[:-2], 1)
    for nearer, further in pairwise(inside):
        np.minimum(nearer, further, out=further)
    beyond = level.mean(axis=1, keepdims=True)[np.minimum(np.arange(len(steps)) + 4, _REACH_PX)]
    weights = fall * (inside + 0.05) * (1.05 - beyond) * (steps <= room)
    weights *= weights * weights
    weights[0] = 0
    radii = ((weights * steps).sum(axis=0) + 1e-9 * np.minimum(room, 6)) / (weights.sum(0) + 1e-9)
    left, right = np.roll(radii, 1, axis=0), np.roll(radii, -1, axis=0)
    median: Floats = radii.clip(np.minimum(left, right), np.maximum(left, right))
    return median


def _profiles(rgb: NDArray[np.uint8], xy_px: Floats) -> Floats:
    """Haematoxylin along each ray, as (steps, rays, nuclei): numpy is quick along the last."""
    height, width = rgb.shape[:2]
    x, y = (
        (centres + along[:, None] * _STEPS).astype(np.int32)
        for centres, along in zip(xy_px.T.copy(), _DIRECTIONS.T, strict=True)
    )
    pixels = rgb.reshape(-1, 3).take(y.clip(0, height - 1) * width + x.clip(0, width - 1), axis=0)
    profiles = haematoxylin(pixels)
    profiles[1:-1] = (profiles[:-2] + 2 * profiles[1:-1] + profiles[2:]) / 4
    return profiles


def _room(xy_px: Floats) -> Floats:
    """How far each ray can run before it belongs to a neighbour, as (rays, nuclei)."""
    _, nearest = KDTree(xy_px).query(xy_px, range(2, 2 + _NEIGHBOURS))
    far_away = np.full((1, 2), -1e4, np.float32)  # stands for a neighbour that does not exist
    x, y = (np.concatenate([xy_px, far_away])[nearest] - xy_px[:, None]).T.copy()[:, :, None]
    toward = np.maximum(x * _DIRECTIONS[:, :1] + y * _DIRECTIONS[:, 1:], 1e-3)
    room: Floats = (0.6 * (x**2 + y**2) / toward).min(axis=0)
    return room.clip(2, _REACH_PX)
