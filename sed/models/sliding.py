"""MAT-SED's local frames: those of sliding windows, which are fused with the whole clip's."""

from collections.abc import Callable
from itertools import groupby

import torch
from torch import Tensor

from sed.config import System
from sed.models.encoders.base import Features
from sed.models.time import stretch

# Windows encoded at once. More gain nothing on a CPU, and cost memory.
AT_ONCE = {"cpu": 4, "cuda": 128}


def sliding_windows(
    whole: Tensor,
    encode: Callable[[Features, Tensor], tuple[Tensor, float | None]],
    features: Features,
    valid_mask: Tensor,
    system: System,
    hop_seconds: float,
) -> tuple[Tensor, Tensor]:
    """The windows' mean frames, shaped as `whole`, and (frames, 1), true where a window reaches.

    `encode` gives (batch, steps, width), and a step's seconds.
    """
    length = round(system.local_seconds / system.hop_seconds)
    hop = max(1, round(hop_seconds / system.hop_seconds))

    def cut(spanning: Tensor, starts: list[int]) -> Tensor:
        per_hop = spanning.shape[-1] / system.hops
        size = max(1, round(min(length, system.hops - starts[0]) * per_hop))
        firsts = (min(round(start * per_hop), spanning.shape[-1] - size) for start in starts)
        return torch.cat([spanning[..., first : first + size] for first in firsts])

    total, covered = torch.zeros_like(whole), whole.new_zeros(system.frames, 1)
    at_once = max(1, AT_ONCE.get(whole.device.type, 1) // len(whole))
    numbered = enumerate(range(0, system.hops - length + hop, hop))
    # The last window is cut short, so it cannot share a batch.
    for _, group in groupby(numbered, lambda s: (s[0] // at_once, s[1] + length > system.hops)):
        starts = [start for _, start in group]
        windows = {name: cut(value, starts) for name, value in features.items()}
        steps, step_seconds = encode(windows, cut(valid_mask, starts))
        seconds = min(length, system.hops - starts[0]) * system.hop_seconds
        seconds = steps.shape[1] * step_seconds if step_seconds else seconds
        local = stretch(steps, round(seconds / system.frame_seconds))
        for start, frames in zip(starts, local.chunk(len(starts)), strict=True):
            first = round(start * (system.hop_seconds / system.frame_seconds))
            frames = frames[:, : system.frames - first]
            total[:, first : first + frames.shape[1]] += frames
            covered[first : first + frames.shape[1]] += 1
    return total / covered.clamp_min(1), covered > 0
