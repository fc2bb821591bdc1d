"""Macenko and Vahadane stain normalisation, with HistoCartography's targets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pathrag.method import Normalisation
from pathrag.scene import Rgb

Matrix = NDArray[np.float64]

TARGET_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
"""Haematoxylin and eosin as natural-log optical density of red, green and blue."""
_TARGET_PEAKS = np.array([1.9705, 1.0308])
_SAMPLE = 100_000
_FEWEST = 100
_SPARSITY = 0.1
_ROWS = 256


@dataclass(frozen=True)
class Normaliser:
    """Fitted once, so that all the tiles of a slide are changed alike."""

    stains: Matrix
    """(2, 3): haematoxylin and eosin as they are in the source."""
    white: float
    scales: Matrix

    @classmethod
    def fit(cls, rgb: Rgb, kind: Normalisation) -> Self | None:
        """Estimate the stains of an image. None for `NONE`, or if it does not show two stains."""
        if kind is Normalisation.NONE:
            return None
        pixels = rgb.reshape(-1, 3)
        if len(pixels) > _SAMPLE:
            pixels = pixels[np.random.default_rng(0).integers(len(pixels), size=_SAMPLE)]
        white = max(float(np.percentile(pixels, 90)), 1)
        density = _density(pixels, white)
        macenko = kind is Normalisation.MACENKO
        tissue = density[(density > 0.15).any(axis=1) if macenko else _lightness(density) < 0.8]
        if len(tissue) < _FEWEST:
            return None
        stains = _macenko(tissue) if macenko else _vahadane(tissue)
        if not np.isfinite(stains).all() or stains[0] @ stains[1] > 0.9995:
            return None
        stains = stains[np.argsort(-stains[:, 0])]  # haematoxylin absorbs more red
        if not macenko:
            return cls(stains, white, np.ones(2))
        peaks = np.percentile(_concentrations(density, stains), 99, axis=0)
        if peaks.min() < 0.05:  # tissue is under a hundredth of the image
            peaks = np.percentile(_concentrations(tissue, stains), 99, axis=0)
        return cls(stains, white, _TARGET_PEAKS / np.maximum(peaks, 0.05))

    def __call__(self, rgb: Rgb) -> Rgb:
        result = np.empty_like(rgb)
        for top in range(0, len(rgb), _ROWS):
            amounts = _concentrations(_density(rgb[top : top + _ROWS], self.white), self.stains)
            result[top : top + _ROWS] = 255 * np.exp(-(amounts * self.scales) @ TARGET_STAINS)
        return result


def _density(rgb: Rgb, white: float) -> Matrix:
    levels = np.clip(np.arange(256) * 255 / white, 1, 255)
    return np.asarray(-np.log(levels / 255)[rgb])


def _concentrations(density: Matrix, stains: Matrix) -> Matrix:
    return np.asarray(np.maximum(density @ np.linalg.pinv(stains), 0))


def _lightness(density: Matrix) -> Matrix:
    """CIE L* from 0 to 1, taking sRGB as a power of 2.2."""
    luminance = np.exp(-2.2 * density) @ np.array([0.2126, 0.7152, 0.0722])
    return np.asarray(1.16 * np.cbrt(luminance) - 0.16)


def _macenko(density: Matrix) -> Matrix:
    """The two nearly extreme directions in the plane that holds most of the variance."""
    plane = np.linalg.eigh(np.cov(density.T))[1][:, [2, 1]]
    x, y = (density @ plane).T
    middle = np.arctan2(y.mean(), x.mean())  # angles are taken from here, so that none wraps
    turns = (np.arctan2(y, x) - middle + np.pi) % (2 * np.pi) - np.pi
    angles = middle + np.percentile(turns, [1, 99])
    return np.asarray(np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T)


def _vahadane(density: Matrix) -> Matrix:
    """Sparse non-negative factorisation, by turns on the amounts and on the two unit stains."""
    density = density[:: max(len(density) // 20_000, 1)]
    stains = np.maximum(_macenko(density), 0.01)
    stains /= np.linalg.norm(stains, axis=1, keepdims=True)
    for _ in range(30):
        amounts = _sparse_amounts(density, stains)
        gram, pull = amounts.T @ amounts, amounts.T @ density
        for k in (0, 1):
            stain = np.maximum(pull[k] - gram[k, 1 - k] * stains[1 - k], 0)
            if stain.any():
                stains[k] = stain / np.linalg.norm(stain)
    return np.asarray(stains)


def _sparse_amounts(density: Matrix, stains: Matrix) -> Matrix:
    """The non-negative lasso, which for two stains uses both, the better one or neither."""
    fits = density @ stains.T - _SPARSITY
    both = fits @ np.linalg.pinv(stains @ stains.T)
    one = np.maximum(fits, 0) * (np.arange(2) == fits.argmax(axis=1, keepdims=True))
    return np.asarray(np.where((both > 0).all(axis=1, keepdims=True), both, one))
