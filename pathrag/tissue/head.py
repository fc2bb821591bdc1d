"""One member's classifier: a small network over the features of a cell and its surroundings."""

from collections.abc import Mapping, Sequence
from typing import Any

SUMMARY_WIDTH, HEAD_WIDTH = 12, 32
_SCALES = "near", "middle", "far"


def array_shapes(channels: int, labels: int) -> dict[str, tuple[int, ...]]:
    """The arrays of a head that reads so many channels, and gives so many labels."""
    return {
        "summary": (SUMMARY_WIDTH, channels),
        "summary_bias": (SUMMARY_WIDTH, 1, 1),
        "own": (HEAD_WIDTH, channels),
        **dict.fromkeys(_SCALES, (HEAD_WIDTH, SUMMARY_WIDTH)),
        "hidden_bias": (HEAD_WIDTH, 1, 1),
        "output": (labels, HEAD_WIDTH),
        "output_bias": (labels, 1, 1),
    }


def logits(weights: Mapping[str, Any], planes: Any, steps: Sequence[int]) -> Any:
    """(..., labels, h, w) for centred features (..., channels, H, W), less `sum(steps)` a side.

    The surroundings are `averaged` by each of the three steps in turn. Training passes torch's
    tensors through the same operations as numpy's arrays take here.
    """
    margin = sum(steps)
    hidden = mixed(weights["own"], inner(planes, margin)) + weights["hidden_bias"]
    around = (mixed(weights["summary"], planes) + weights["summary_bias"]).clip(0, None)
    for scale, step in zip(_SCALES, steps, strict=True):
        around, margin = averaged(around, step), margin - step
        hidden += mixed(weights[scale], inner(around, margin))
    return mixed(weights["output"], hidden.clip(0, None)) + weights["output_bias"]


def mixed(matrix: Any, planes: Any) -> Any:
    """Planes (..., channels, H, W) with `matrix` applied to each cell."""
    *batch, channels, height, width = planes.shape
    return (matrix @ planes.reshape(*batch, channels, -1)).reshape(*batch, -1, height, width)


def averaged(planes: Any, step: int) -> Any:
    """The mean of nine cells that are `step` apart. The planes lose `step` cells on each side."""
    rows = planes[..., : -2 * step, :] + planes[..., step:-step, :]
    rows += planes[..., 2 * step :, :]
    total = rows[..., : -2 * step] + rows[..., step:-step]
    total += rows[..., 2 * step :]
    total *= 1 / 9
    return total


def inner(planes: Any, margin: int) -> Any:
    """The planes without `margin` cells on each side."""
    return planes[..., margin : -margin or None, margin : -margin or None]
