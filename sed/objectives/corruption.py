"""The pretext tasks' corruptions. Each takes one clip's (frames, width) and leaves it untouched."""

from typing import NamedTuple

import torch
from torch import Tensor


class View(NamedTuple):
    frames: Tensor
    scored: Tensor
    """(frames,), true where the reconstruction counts."""


def _share(rate: float, count: int) -> int:
    return int(rate * count + 1e-9)


def _noise_like(values: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the values' device, from a seed that the clip's generator gives."""
    seed = int(torch.randint(2**62, (), generator=generator))
    on_device = torch.Generator(values.device).manual_seed(seed)
    return torch.randn(values.shape, generator=on_device, device=values.device, dtype=values.dtype)


def block_shuffle(
    frames: Tensor,
    size: int,
    rate: float,
    noise: float,
    flip_rate: float,
    generator: torch.Generator,
) -> View:
    """JiTTER's Eqs. 1 to 3. The first and last blocks are anchors, as is any remainder."""
    order, blocks = torch.arange(len(frames)), len(frames) // size
    grid = order[: blocks * size].view(blocks, size)
    chosen = 1 + torch.randperm(blocks - 2, generator=generator)[: _share(rate, blocks)]
    places = grid[chosen].flatten()
    moved = grid[chosen[torch.randperm(len(chosen), generator=generator)]]
    flipped = torch.rand(len(chosen), 1, generator=generator) < flip_rate
    grid[chosen] = torch.where(flipped, moved.flip(1), moved)
    shuffled = frames[order]
    shuffled[places] += noise * _noise_like(shuffled[places], generator)
    scored = torch.zeros(len(frames), dtype=torch.bool)
    scored[size : (blocks - 1) * size] = True
    return View(shuffled, scored)


def frame_shuffle(
    frames: Tensor, size: int, block_rate: float, frame_rate: float, generator: torch.Generator
) -> View:
    """JiTTER's Eqs. 4 and 5: some frames trade places inside some blocks."""
    order, blocks = torch.arange(len(frames)), len(frames) // size
    chosen = torch.randperm(blocks, generator=generator)[: _share(block_rate, blocks)]
    inside = torch.rand(len(chosen), size, generator=generator).argsort(1)
    places = size * chosen[:, None] + inside[:, : _share(frame_rate, size)]
    order[places] = places.gather(1, torch.rand(places.shape, generator=generator).argsort(1))
    return View(frames[order], torch.ones(len(frames), dtype=torch.bool))


def block_mask(
    frames: Tensor, size: int, rate: float, token: Tensor, generator: torch.Generator
) -> View:
    """MAT-SED's: in the chosen blocks 80% of frames become `token`, 10% another frame."""
    count = len(frames)
    blocks = -(-count // size)
    chosen = torch.randperm(blocks, generator=generator) < max(1, _share(rate, blocks))
    scored = chosen.repeat_interleave(size)[:count]
    fate = torch.rand(count, generator=generator)
    others = torch.randint(count, (count,), generator=generator)
    order = torch.where(scored & (fate >= 0.9), others, torch.arange(count))
    hidden = (scored & (fate < 0.8)).to(frames.device)
    return View(torch.where(hidden[:, None], token.to(frames.dtype), frames[order]), scored)
