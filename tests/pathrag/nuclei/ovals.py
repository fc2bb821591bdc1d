"""Drawn nuclei, whose centres and shapes are known."""

import numpy as np


def drawn(centres, long=7, short=7, angle=0.0, colour=(70, 40, 120), side=200):
    """Ovals with those half-axes, in pixels, on pink."""
    y, x = np.indices((side, side)) + 0.5
    image = np.full((side, side, 3), (235, 185, 215), np.uint8)
    for centre in centres:
        turned = (x - centre[0] + 1j * (y - centre[1])) * np.exp(-1j * angle)
        image[np.hypot(turned.real / long, turned.imag / short) <= 1] = colour
    return image


GRID = np.mgrid[20:200:40, 25:200:40].reshape(2, -1).T.astype(np.float32)
