"""Box maths on tensors whose last axis has the four numbers of a box."""

import torch
from torch import Tensor

_TINY = 1e-9


def to_corners(boxes: Tensor) -> Tensor:
    """(centre x, centre y, width, height) to (left, top, right, bottom)."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def to_centred(boxes: Tensor) -> Tensor:
    """(left, top, right, bottom) to (centre x, centre y, width, height)."""
    low, high = boxes[..., :2], boxes[..., 2:]
    return torch.cat([(low + high) / 2, high - low], -1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of corner boxes, with continuous areas. It broadcasts."""
    shared, union = _overlap(a, b)
    return shared / union.clamp(min=_TINY)


def giou(a: Tensor, b: Tensor) -> Tensor:
    """Generalised IoU: IoU less the share of the enclosing box that neither covers."""
    shared, union = _overlap(a, b)
    hull = _area(torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:]))
    return shared / union.clamp(min=_TINY) - (hull - union) / hull.clamp(min=_TINY)


def coverage(boxes: Tensor, cells: int) -> Tensor:
    """The share of each cell of a square grid that lies in corner boxes given from 0 to 1."""
    starts = torch.arange(cells, device=boxes.device)
    low, high = boxes[..., :2, None] * cells, boxes[..., 2:, None] * cells
    spans = (torch.minimum(high, starts + 1) - torch.maximum(low, starts)).clamp(min=0)
    return spans[..., 1, :, None] * spans[..., 0, None, :]


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = _area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    return shared, _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared


def _area(low: Tensor, high: Tensor) -> Tensor:
    size = (high - low).clamp(min=0)
    return size[..., 0] * size[..., 1]
