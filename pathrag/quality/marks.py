"""Tinted glass and pen marks in a view at about 8 µm/px.

Both are told from tissue by having no grain: at this scale even pale stroma varies from one
pixel to the next, and a film of colour on glass does not.

A pale pen is found on glass but not over tissue, and so is a violet or pink one that crosses no
glass within the view.
"""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.quality.extremes import highest, lowest

Rgb = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Tint = NDArray[np.float64] | None
CLEAR_GLASS = 243
_BLOCK = np.ones((3, 3), bool)
_FEWEST = 30
"""Even pixels that glass or a stroke of pen must show: a patch of about 45 µm a side."""


def is_tinted(colours: NDArray[np.generic]) -> Mask:
    """Whether glass of each colour (..., 3) is coloured enough to pass for tissue or for ink."""
    values = np.asarray(colours, np.float32)
    dark = (np.ptp(values, axis=-1) >= 14) & (values @ [0.3, 0.6, 0.1] < 226)
    return np.asarray(dark | _is_yellowed(values))


def _is_yellowed(colours: NDArray[Any]) -> Mask:
    """A pale straw colour. Eosin absorbs green more than blue, and an orange pen is darker."""
    red, green, blue = np.moveaxis(colours, -1, 0)
    depth = green - blue
    is_straw = (5 * (red - green) <= 4 * depth) & (red >= green - 10)
    return np.asarray((depth >= 20) & (blue >= 130) & (green >= 185) & is_straw)


def without_tint(rgb: Rgb, glass: Tint) -> Rgb:
    """Pixels as they would look on clear glass, if theirs has a tint.

    Old mountant yellows from the edges inwards, so that is cleared wherever it lies.
    """
    if glass is not None:
        rgb = np.asarray(np.minimum(rgb * (CLEAR_GLASS / glass), CLEAR_GLASS), np.uint8)
    yellowed = _is_yellowed(rgb.astype(np.int16))
    if not yellowed.any():
        return rgb
    return np.where((yellowed & (_unevenness(rgb) <= 10))[..., None], np.uint8(CLEAR_GLASS), rgb)


def find_tint(rgb: Rgb) -> Tint:
    """The colour of the glass in a view, if it shows some and that is tinted."""
    darkest = np.minimum(np.minimum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
    padding = highest(lowest(darkest, 3), 7) == 255
    even = (_unevenness(rgb) <= 4) & ~padding
    if even.sum() < _FEWEST:
        return None
    bare = even & (darkest >= int(darkest[even].max()) - 12)
    glass = np.median(rgb[bare], axis=0)
    # Nothing is lighter than glass, so an even pool of colloid among lighter things is not it.
    is_lightest = (darkest[~padding] > glass.min() + 14).mean() < 0.01
    is_pale = (glass.min() >= 150 and np.ptp(glass) < 60) or _is_yellowed(glass)
    could_be_glass = bare.sum() >= _FEWEST and is_pale
    return np.asarray(glass) if is_lightest and could_be_glass and is_tinted(glass) else None


def find_pen(rgb: Rgb) -> Mask:
    """Where pen of any colour, or the dark border of a scan, covers the view."""
    red, green, blue = np.moveaxis(rgb.astype(np.int16), 2, 0)
    brightest = np.maximum(np.maximum(red, green), blue)
    darkest = np.minimum(np.minimum(red, green), blue)
    chroma = brightest - darkest
    light = (3 * red + 6 * green + blue) // 10
    # Both dyes absorb green most, and green and blue pens red. A violet-blue pen has the colour
    # of packed nuclei, but not their grain.
    flat = highest(light, 5) - lowest(light, 3) < 8
    bluish = (blue > red + 90) & (green >= red - 10)
    pen = (green > red + 30) | (bluish & (flat | (green > red + 15) | (blue > 3 * red)))
    pen |= (
        (red > 3 * np.maximum(green, blue)) & (red > 100) & (blue < green + 25)
    )  # beyond any blood
    pen |= (brightest < 90) & (chroma < 18)

    # Any other stroke is recognised where it lies on glass, and followed from there.
    warm = (red >= green - 10) & (9 * (blue - green) < red - green)  # bone is a little bluer
    foreign = (chroma >= 35) & ((green > red + 5) | warm)
    strong = (darkest < 85) & ((chroma > 110) | (chroma < 20))
    unevenness = _unevenness(rgb)
    strokes = ((unevenness <= 10) & foreign) | ((unevenness <= 4) & strong)
    if not (strokes.any() or pen.any()):
        return np.asarray(pen)
    numbers, _ = scipy.ndimage.label(strokes, _BLOCK)
    for number in np.flatnonzero(np.bincount(numbers.ravel())[1:] >= _FEWEST) + 1:
        stroke = numbers == number
        colour = np.median(rgb[stroke], axis=0)
        covered = stroke | (abs(rgb - colour) <= 10).all(axis=2)
        if foreign[stroke].mean() > 0.5:
            covered |= foreign
        if colour.min() < 70:  # tissue under it is darker still, which bare tissue seldom is
            covered |= (rgb <= colour + 10).all(axis=2)
        covered = scipy.ndimage.binary_opening(covered, _BLOCK) | stroke
        pen |= scipy.ndimage.binary_propagation(stroke, _BLOCK, covered)
    return np.asarray(scipy.ndimage.binary_opening(pen, _BLOCK))


def _unevenness(rgb: Rgb) -> NDArray[np.uint8]:
    """How much green varies in the most even block, five a side, that each pixel lies in."""
    green = rgb[..., 1]
    spread = highest(green, 5) - lowest(green, 5)
    return lowest(spread, 5)
