"""The pretext of JiTTER: blocks trade places, and so do their frames."""

import torch
from torch import Tensor

from sed.config import FRACTION, POSITIVE, Phase, Settings, setting
from sed.errors import UserError
from sed.models.network import Network
from sed.objectives.reconstruction import Reconstruction, View, share_of, stacked


class TemporalShuffle(Reconstruction):
    name = "shuffle"

    class Options(Settings):
        block_seconds: float = setting(0.05, "block shuffle: length of a block", within=POSITIVE)
        block_rate: float = setting(0.75, "p_b, blocks moved; 0 drops this view", within=FRACTION)
        block_noise: float = setting(0.1, "deviation of the noise on moved blocks")
        flip_rate: float = setting(0.0, "moved blocks that are reversed", within=FRACTION)
        frame_block_seconds: float = setting(
            0.2, "frame shuffle: length of a block", within=POSITIVE
        )
        frame_block_rate: float = setting(
            0.5, "p_fb, blocks chosen; 0 drops this view", within=FRACTION
        )
        frame_rate: float = setting(0.25, "p_ff, frames moved in such a block", within=FRACTION)
        chain_views: bool = setting(
            False, "block shuffle starts from the frame view, as in the authors' code"
        )

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__(phase, network)
        options = self.options
        self.block = options.block_rate and self.frames_in("block_seconds", least_blocks=4)
        self.span = options.frame_block_rate and self.frames_in(
            "frame_block_seconds", least_blocks=1
        )
        if not (self.block or self.span):
            raise UserError("block_rate and frame_block_rate are both 0: nothing is shuffled")
        if self.span and self.span * options.frame_rate < 2:
            raise UserError(
                f"frame shuffle would move fewer than two of a block's {self.span} frames: "
                "raise frame_block_seconds or frame_rate"
            )

    def corrupt(self, frames: Tensor, generator: torch.Generator) -> dict[str, View]:
        options, views = self.options, {}
        by_block = self.block, options.block_rate, options.block_noise, options.flip_rate, generator
        by_frame = self.span, options.frame_block_rate, options.frame_rate, generator
        if self.block and self.span and options.chain_views:
            first = frame_shuffle(frames, *by_frame)
            return {"block_shuffle": block_shuffle(first.frames, *by_block), "frame_shuffle": first}
        if self.block:
            views["block_shuffle"] = block_shuffle(frames, *by_block)
        if self.span:
            views["frame_shuffle"] = frame_shuffle(frames, *by_frame)
        return views


def block_shuffle(
    frames: Tensor,
    size: int = 5,
    rate: float = 0.75,
    noise: float = 0.1,
    flip_rate: float = 0.0,
    generator: torch.Generator | None = None,
) -> View:
    """Eqs. 1 to 3: in each clip of (..., frames, width), blocks of `size` frames trade places.

    The share `rate` of them move, and get Gaussian noise of deviation `noise`. The first and last
    blocks stay and are not scored, nor is any remainder. `generator` is one of the CPU.
    """
    _check(frames, size, rate, flip_rate)
    if frames.dim() > 2:
        return stacked(block_shuffle(x, size, rate, noise, flip_rate, generator) for x in frames)
    order, blocks = torch.arange(len(frames)), len(frames) // size
    if blocks < 4:
        raise ValueError(f"{len(frames)} frames hold fewer than four blocks of {size}")
    grid = order[: blocks * size].view(blocks, size)
    chosen = 1 + torch.randperm(blocks - 2, generator=generator)[: share_of(rate, blocks, 2)]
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
    frames: Tensor,
    size: int = 20,
    block_rate: float = 0.5,
    frame_rate: float = 0.25,
    generator: torch.Generator | None = None,
) -> View:
    """Eqs. 4 and 5: in each clip of (..., frames, width), frames trade places inside blocks.

    The share `block_rate` of the blocks are chosen, and in each the share `frame_rate` move.
    """
    _check(frames, size, block_rate, frame_rate)
    if frames.dim() > 2:
        return stacked(frame_shuffle(x, size, block_rate, frame_rate, generator) for x in frames)
    order, blocks = torch.arange(len(frames)), len(frames) // size
    if not blocks:
        raise ValueError(f"{len(frames)} frames hold no block of {size}")
    chosen = torch.randperm(blocks, generator=generator)[: share_of(block_rate, blocks)]
    inside = torch.rand(len(chosen), size, generator=generator).argsort(1)
    places = size * chosen[:, None] + inside[:, : share_of(frame_rate, size)]
    order[places] = places.gather(1, torch.rand(places.shape, generator=generator).argsort(1))
    return View(frames[order], torch.ones(len(frames), dtype=torch.bool))


def _check(frames: Tensor, size: int, *rates: float) -> None:
    if frames.dim() < 2:
        raise ValueError(f"expected (..., frames, width), not {(*frames.shape,)}")
    if size < 1 or not all(0 <= rate <= 1 for rate in rates):
        raise ValueError("size must be 1 or more, and the rates from 0 to 1")


def _noise_like(values: Tensor, generator: torch.Generator | None) -> Tensor:
    """Drawn on the values' device, from a seed that the clip's generator gives."""
    seed = int(torch.randint(2**62, (), generator=generator))
    on_device = torch.Generator(values.device).manual_seed(seed)
    return torch.randn(values.shape, generator=on_device, device=values.device, dtype=values.dtype)
