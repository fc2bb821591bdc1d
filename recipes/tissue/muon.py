"""Muon (Jordan et al., 2024) for convolutions. torch's own takes only matrices."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _ITERATIONS = 0.95, 4
_POLYNOMIAL = 3.4445, -4.775, 2.0315
_ADAM_SIZE = 0.2
"""Steps are scaled to this root mean square, so that AdamW's learning rates carry over."""


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values made about equal."""

    def __init__(self, kernels: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                gradient = kernel.grad.movedim(1, -1).flatten(1)  # No copy, with channels last.
                mean = self.state[kernel].setdefault("mean", torch.zeros_like(gradient))
                direction = _orthogonal(
                    gradient.lerp(mean.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
                )
                size = group["lr"] * _ADAM_SIZE * max(direction.shape) ** 0.5
                values = kernel.movedim(1, -1).mul_(1 - group["lr"] * group["weight_decay"])
                values.sub_(direction.reshape(values.shape), alpha=size)


def _orthogonal(matrix: Tensor) -> Tensor:
    """By Newton-Schulz iteration."""
    if len(matrix) > len(matrix.T):
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
