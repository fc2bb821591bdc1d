"""Distances between descriptions, and the centres of their clusters."""

import numpy as np

from pathrag.tissue.teaching.cells import Floats


def centres(points: Floats, count: int) -> Floats:
    """Up to `count` k-means centres. They start evenly along `points`, in every example."""
    found = points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(np.intp)]
    for _ in range(2):
        nearest = squared_distances(points, found).argmin(axis=1)
        members = (np.unique(nearest)[:, None] == nearest).astype(np.float32)
        found = members @ points / members.sum(axis=1, keepdims=True)
    return found


def squared_distances(first: Floats, second: Floats) -> Floats:
    """(len(first), len(second))."""
    distances = first @ (-2 * second.T)
    distances += np.einsum("ij,ij->i", second, second)
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    return np.asarray(np.maximum(distances, 0, out=distances))
