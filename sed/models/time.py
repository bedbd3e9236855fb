"""Moving tensors from one time step to another."""

import torch
from torch import Tensor
from torch.nn import functional as F


def stretch(steps: Tensor, frames: int) -> Tensor:
    """Interpolate (batch, steps, width) to (batch, frames, width)."""
    if steps.shape[1] == frames:
        return steps
    return F.interpolate(steps.mT, size=frames, mode="linear").mT


def averaged(steps: Tensor, frames: int) -> Tensor:
    """Adaptive average pooling of (batch, steps, width), as a product, which ONNX can hold."""
    each = torch.eye(steps.shape[1], device=steps.device)
    return F.adaptive_avg_pool1d(each, frames).mT.to(steps.dtype) @ steps


def to_length(steps: Tensor, count: int) -> Tensor:
    """Cut (batch, channels, steps) to `count` steps, or repeat its last until it has that many."""
    lacking = count - steps.shape[-1]
    return F.pad(steps, (0, lacking), mode="replicate") if lacking > 0 else steps[..., :count]


def on_grid(steps: Tensor, ratio: float, count: int) -> Tensor:
    """(batch, channels, steps) as `count` new steps, each as long as `ratio` old ones."""
    if ratio >= 1 and abs(ratio - round(ratio)) * count < 3:
        return to_length(F.avg_pool1d(steps, round(ratio)) if ratio > 1.5 else steps, count)
    return to_length(stretch(steps.mT, round(steps.shape[-1] / ratio)).mT, count)
