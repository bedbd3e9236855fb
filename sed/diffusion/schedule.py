"""The cosine schedule (Nichol and Dhariwal 2021) and the forward process."""

import math

import torch
from torch import Tensor

STEPS = 1000
LAST_STEP = STEPS - 1


def _cosine_schedule() -> Tensor:
    times = torch.arange(STEPS + 1, dtype=torch.float64, device="cpu") / STEPS
    curve = torch.cos(math.pi / 2 * (times + 0.008) / 1.008) ** 2
    betas = (1 - curve[1:] / curve[:-1]).clamp_max(0.999)
    return (1 - betas).cumprod(0)


_ALPHA_BAR = _cosine_schedule()


def alpha_bar(step: int | Tensor) -> Tensor:
    """The share of the signal's variance that is left at `step`, in float64."""
    return _ALPHA_BAR[step]


def add_noise(clean: Tensor, steps: Tensor, noise: Tensor) -> Tensor:
    """z_t = √ᾱ_t·z_0 + √(1 - ᾱ_t)·ε, for (batch,) `steps` on the CPU and (batch, n, d) `noise`."""
    kept = alpha_bar(steps)[:, None, None]
    return kept.sqrt().to(noise) * clean + (1 - kept).sqrt().to(noise) * noise
