"""DDIM (Song et al. 2021) with η = 1, as DiffusionDet runs it."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from torch import Tensor

from sed.diffusion.schedule import LAST_STEP, alpha_bar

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
    """`denoise` gives its estimate of the clean latents and an output; the last one is returned."""
    for step, following in pairwise(steps):
        clean, _ = denoise(latents, step)
        now, then = float(alpha_bar(step)), float(alpha_bar(following))
        implied_noise = (latents - math.sqrt(now) * clean) / math.sqrt(1 - now)
        variance = (1 - now / then) * (1 - then) / (1 - now)
        kept = math.sqrt(max(0.0, 1 - then - variance))
        latents = math.sqrt(then) * clean + kept * implied_noise + math.sqrt(variance) * noise()
    return denoise(latents, steps[-1])[1]
