"""The teacher: a moving average of the student."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def update_teacher(teacher: nn.Module, student: nn.Module, step: int, decay: float) -> None:
    """The plain mean of the steps so far, until `decay` forgets faster than that."""
    pairs: list[tuple[Tensor, Tensor]] = [
        (theirs, ours)
        for theirs, ours in zip(teacher.parameters(), student.parameters(), strict=True)
        if ours.requires_grad
    ]
    pairs += [
        (theirs, ours)
        for theirs, ours in zip(teacher.buffers(), student.buffers(), strict=True)
        if ours.is_floating_point()
    ]
    averages, latest = map(list, zip(*pairs, strict=True))
    torch._foreach_lerp_(averages, latest, 1 - min(1 - 1 / step, decay))
