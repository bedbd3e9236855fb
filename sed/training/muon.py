"""Muon (Jordan et al. 2024): momentum whose matrices are made orthogonal before each update.

torch's own takes no convolutions, and always works in bfloat16, which is slow on most CPUs.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NARROWEST = 24  # Heads and first layers are thinner than this, and are left to AdamW.
QUINTIC = 3.4445, -4.775, 2.0315


def suits(weight: Tensor) -> bool:
    return weight.dim() > 1 and min(len(weight), weight[0].numel()) >= NARROWEST


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with the values near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                # Sized like AdamW's update (Liu et al. 2025), so that the two share their rates.
                size = 0.2 * math.sqrt(max(update.shape))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * size)
