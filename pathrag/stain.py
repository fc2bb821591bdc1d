"""What kind of image this is, judged from its colours alone.

Hues are angles in optical density, where they do not change with how strongly a dye took:
0° is magenta, positive runs through violet to blue, and negative through red to brown.
"""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from pathrag.immunostain.dyes import lacks_eosin

__all__ = ["Stain", "check_stain"]

_SAMPLE = 60_000
_FEWEST = 12
"""Sampled pixels that a colour needs before it counts."""


class Stain(StrEnum):
    HE = "H&E"
    IMMUNOSTAIN = "immunostain"
    FLUORESCENCE = "fluorescence"
    GREYSCALE = "greyscale"
    OTHER = "other"
    BLANK = "blank"

    @property
    def warning(self) -> str | None:
        """One sentence for a user who expects H&E. None for H&E and for a blank image."""
        looks = {
            Stain.IMMUNOSTAIN: "looks like an immunostain (blue, with brown if positive), not H&E",
            Stain.FLUORESCENCE: "looks like fluorescence (colour on black), not H&E",
            Stain.GREYSCALE: "is greyscale, so it does not show an H&E stain",
            Stain.OTHER: "does not have the colours of H&E",
        }
        return f"This image {looks[self]}." if self in looks else None


def check_stain(rgb: NDArray[np.uint8]) -> Stain:
    """Judge an (H, W, 3) image of 8-bit RGB: a field, an overview or a montage of tiles.

    Brown nuclei blur into blue ones at low power, so give tiles where there is a choice. Other
    pink and violet stains, such as PAS, pass for H&E.
    """
    step = max(round((rgb.shape[0] * rgb.shape[1] / _SAMPLE) ** 0.5), 1)
    # NumPy compares the channels many times faster if each lies in one piece.
    pixels = rgb[::step, ::step, :3].reshape(-1, 3).astype(np.float32, order="F")
    if not len(pixels) or np.ptp(pixels, axis=0).max() < 12:
        return Stain.BLANK
    pixels = np.asfortranarray(pixels[pixels.min(axis=1) < 254])  # scanners pad with pure white
    if len(pixels) < _FEWEST:
        return Stain.BLANK
    if _glows(pixels):
        return Stain.FLUORESCENCE
    if pixels.max() <= 40:
        return Stain.BLANK

    red, green, blue = np.log10(_glass(pixels) / (pixels + 1)).T
    density = (red + green + blue) / 3
    # A faded section has little of either density or colour, so the limits follow its strength.
    strength = np.clip(np.quantile(density[pixels.max(axis=1) > 40], 0.99) / 0.3, 0.4, 1)
    stained = density > 0.05 * strength
    across, up = green - (red + blue) / 2, (red - blue) * 0.866
    coloured = stained & (np.hypot(across, up) > 0.03 * strength) & (pixels.max(axis=1) > 40)
    stain = Stain.GREYSCALE
    if coloured.sum() >= max(_FEWEST, 0.01 * (stained & (pixels.max(axis=1) > 40)).sum()):
        stain = _by_hue(np.degrees(np.arctan2(up[coloured], across[coloured])))
    if stain in (Stain.GREYSCALE, Stain.OTHER) and (density > 0.05).mean() < 0.02:
        return Stain.BLANK  # dust, the edge of a cover slip, or uneven light
    if stain is Stain.HE and lacks_eosin(pixels.astype(np.uint8)):
        return Stain.IMMUNOSTAIN
    lit = pixels.max(axis=1) > 10
    if stain is Stain.IMMUNOSTAIN and (pixels[lit].max(axis=1) < 70).mean() > 0.12:
        return Stain.OTHER  # brown and blue with deep shadows: a photograph
    return stain


def _glows(pixels: NDArray[np.float32]) -> bool:
    """Whether the image is colour on a dark ground."""
    high, low = pixels.max(axis=1), pixels.min(axis=1)
    red, green, blue = np.median(pixels, axis=0)
    if green < 0.55 * min(red, blue) and (high < 20).mean() < 0.1:
        return False  # packed lymphocytes can be as dark, but they are violet and never black
    lit = high >= 50
    if lit.sum() < _FEWEST:
        lit = high >= 15
    if lit.sum() < _FEWEST:
        return False
    # A glow fades into the dark. Tissue on a scanner's black padding ends at an edge.
    fading = ((high >= 8) & (high < 70)).sum() > 0.25 * (high >= 70).sum()
    if fading and (high < 50).mean() > 0.4 and np.mean(high[lit] - low[lit]) > 20:
        return True
    if (low[lit] > 110).mean() > 0.1:
        return False
    saturation = np.median(1 - low[lit] / high[lit])
    return bool(saturation > (0.5 if (high < 50).mean() > 0.3 else 0.85) and (high < 50).any())


def _glass(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The colour of bare glass, so that a warm lamp is not taken for a brown dye."""
    brightness = pixels.sum(axis=1)
    brightest = np.median(pixels[brightness >= np.quantile(brightness, 0.9)], axis=0)
    red, green, blue = brightest
    is_glass = brightest.min() > 170 and np.ptp(brightest) < 45 and green >= min(red, blue) - 2
    return np.asarray(brightest + 1 if is_glass else [246] * 3, np.float32)


def _by_hue(hues: NDArray[np.float32]) -> Stain:
    def share(low: int, high: int) -> float:
        return float(((hues >= low) & (hues < high)).mean())

    brown, pink, violet, blue = share(-125, -65), share(-45, 15), share(15, 55), share(55, 125)
    counterstain = violet + blue
    if brown + counterstain > 0.7 and brown > max(0.04, 1.5 * pink) and counterstain > 0.03:
        return Stain.IMMUNOSTAIN
    green = 1 - share(-125, 125)
    # Pen marks and blood may outweigh the section, so a modest share is enough.
    # Flesh is red to pink, but only haematoxylin brings in much purple.
    return Stain.HE if share(-38, 55) > max(0.15, green) else Stain.OTHER
