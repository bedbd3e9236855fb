"""The pretext of MAT-SED (Cai et al. 2024): blocks of frames are masked."""

import torch
from torch import Tensor, nn

from sed.config import POSITIVE, Phase, Settings, setting
from sed.models.network import Network
from sed.objectives.reconstruction import Reconstruction, View, share_of


class BlockMasking(Reconstruction):
    name = "mask"
    token_share = 0.8

    class Options(Settings):
        mask_seconds: float = setting(0.1, "length of a block", within=POSITIVE)
        mask_rate: float = setting(0.75, "blocks masked", within=(0.01, 1))
        mask_inputs: bool = setting(
            True, "false scores those blocks but leaves them unmasked, as the authors' code does"
        )

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__(phase, network)
        self.mask_token = nn.Parameter(0.02 * torch.randn(network.context.input_width))
        self.mask_token.requires_grad_(self.options.mask_inputs)
        self.block = self.frames_in("mask_seconds", least_blocks=2)

    def corrupt(self, frames: Tensor, generator: torch.Generator) -> dict[str, View]:
        rate, token = self.options.mask_rate, self.mask_token
        view = block_mask(frames, self.block, rate, token, generator, self.token_share)
        return {"mask": view if self.options.mask_inputs else View(frames, view.scored)}


def block_mask(
    frames: Tensor,
    size: int,
    rate: float,
    token: Tensor,
    generator: torch.Generator,
    token_share: float = 0.8,
) -> View:
    """In the chosen blocks, that share of frames become `token`, and half the rest others."""
    count = len(frames)
    blocks = -(-count // size)
    chosen = torch.randperm(blocks, generator=generator) < share_of(rate, blocks)
    scored = chosen.repeat_interleave(size)[:count]
    fate = torch.rand(count, generator=generator)
    others = torch.randint(count, (count,), generator=generator)
    order = torch.where(scored & (fate >= (1 + token_share) / 2), others, torch.arange(count))
    hidden = (scored & (fate < token_share)).to(frames.device)
    return View(torch.where(hidden[:, None], token.to(frames.dtype), frames[order]), scored)
