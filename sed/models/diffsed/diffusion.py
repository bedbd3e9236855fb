"""The cosine schedule (Nichol and Dhariwal 2021), the forward process and the DDIM sampler."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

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


Output = TypeVar("Output")


def sampling_steps(count: int, start: int = LAST_STEP) -> list[int]:
    """Evenly spaced from `start` towards -1: five are 999, 799, 599, 399, 199."""
    count = min(count, start + 1)
    return [(start + 1) * (count - n) // count - 1 for n in range(count)]


def ddim(
    denoise: Callable[[Tensor, int], tuple[Tensor, Output]],
    latents: Tensor,
    steps: Sequence[int],
    noise: Callable[[], Tensor],
) -> Output:
    """DDIM (Song et al. 2021) with η = 1, as DiffusionDet runs it.

    `denoise` gives its estimate of the clean latents and an output; the last one is returned.
    """
    for step, following in pairwise(steps):
        clean, _ = denoise(latents, step)
        now, then = float(alpha_bar(step)), float(alpha_bar(following))
        implied_noise = (latents - math.sqrt(now) * clean) / math.sqrt(1 - now)
        variance = (1 - now / then) * (1 - then) / (1 - now)
        kept = math.sqrt(max(0.0, 1 - then - variance))
        latents = math.sqrt(then) * clean + kept * implied_noise + math.sqrt(variance) * noise()
    return denoise(latents, steps[-1])[1]
