"""Muon (Jordan et al., 2024) for convolutions: momentum, with its singular values evened out.

torch's own takes no filters, and always computes in BF16, which a CPU without it does four times as slowly.
"""

import math
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 3  # They learn as well here as the usual five.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315  # A polynomial that takes singular values towards 1.
_ADAMW_RMS = 0.2  # Steps are scaled to about AdamW's, so that the two can share a rate.


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], precision: torch.dtype) -> None:
        """Each group has its `lr` and `weight_decay`. `precision` is that of the training."""
        super().__init__(groups, {})
        self.dtype = torch.bfloat16 if precision == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for filters in group["params"]:
                if filters.grad is None:
                    continue
                if not (state := self.state[filters]):
                    state["momentum"] = torch.zeros_like(filters)
                ahead = filters.grad.lerp(state["momentum"].lerp_(filters.grad, 1 - _MOMENTUM), _MOMENTUM)
                last = ahead.permute(0, 2, 3, 1)  # Channels last, so that the matrix is a view.
                matrix = _evened(last.flatten(1).to(self.dtype))
                rate = group["lr"] * _ADAMW_RMS * math.sqrt(max(matrix.shape))
                filters.mul_(1 - group["lr"] * group["weight_decay"])
                filters.sub_(matrix.reshape(last.shape).permute(0, 3, 1, 2), alpha=rate)


def _evened(matrix: Tensor) -> Tensor:
    """By Newton-Schulz iteration, on the side that gives the smaller products."""
    if matrix.shape[0] > matrix.shape[1]:
        return _evened(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        square = matrix @ matrix.T
        matrix = matrix.addmm(square.addmm(square, square, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR)
    return matrix
