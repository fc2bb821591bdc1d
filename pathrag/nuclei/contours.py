"""Star-shaped contours: a nucleus's edge as its distance from the centre along fixed rays."""

import numpy as np
from numpy.typing import NDArray

RAYS = 16
"""Ray 0 runs along the x axis, and the others follow at equal angles toward the y axis."""
Floats = NDArray[np.float32]


def directions(rays: int = RAYS) -> Floats:
    """The unit vector of each ray, as (rays, 2)."""
    angles = np.arange(rays) * (2 * np.pi / rays)
    return np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)


def radii_of_polygons(corners: Floats) -> Floats:
    """Where each ray from the origin last leaves each polygon (N, corners, 2); 0 if it misses."""
    x, y = directions().T[:, None, :, None]
    start, edge = corners[:, None], (np.roll(corners, -1, axis=1) - corners)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = x * edge[..., 1] - y * edge[..., 0]
        distance = (start[..., 0] * edge[..., 1] - start[..., 1] * edge[..., 0]) / crossing
        along = (start[..., 0] * y - start[..., 1] * x) / crossing
    hits = (along >= -1e-4) & (along <= 1 + 1e-4)
    return np.asarray(np.where(hits, distance, 0).max(axis=2, initial=0), np.float32)


def shapes(radii: Floats) -> tuple[Floats, Floats, Floats]:
    """The area, elongation and angle (radians) of the polygons with these rays (N, `RAYS`).

    Elongation and angle are those of the ellipse with the polygon's second moments.
    """
    x, y = radii.T * directions().T[:, :, None]
    next_x, next_y = np.roll(x, -1, axis=0), np.roll(y, -1, axis=0)
    wedges = (x * next_y - next_x * y) / 2
    area = wedges.sum(axis=0)
    share = wedges / np.maximum(area, 1e-9)
    mean_x, mean_y = ((x + next_x) * share).sum(0) / 3, ((y + next_y) * share).sum(0) / 3
    xx = ((x * x + x * next_x + next_x * next_x) * share).sum(0) / 6 - mean_x**2
    yy = ((y * y + y * next_y + next_y * next_y) * share).sum(0) / 6 - mean_y**2
    products = 2 * x * y + x * next_y + next_x * y + 2 * next_x * next_y
    xy = (products * share).sum(0) / 12 - mean_x * mean_y
    spread = np.hypot(xx - yy, 2 * xy)
    elongation = np.sqrt((xx + yy + spread + 1e-9) / np.maximum(xx + yy - spread, 1e-9))
    return area, elongation, np.arctan2(2 * xy, xx - yy) / 2
