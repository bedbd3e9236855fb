"""Auditory SlowFast (Kazakos et al. 2021), under the names of its public checkpoints.

Two ResNets run on (time, frequency). Slow is wide and sees every fourth frame; Fast is thin, sees
them all, and feeds Slow between the stages.
"""

from collections import OrderedDict
from typing import Self

import torch
from torch import Tensor, nn

from sed.config import POSITIVE, System, setting
from sed.errors import UserError
from sed.models.encoders.base import Encoded, Features
from sed.models.encoders.classifier import ClassifierEncoder, dropbox_file
from sed.models.encoders.spectrogram import as_image

SLOWER, THINNER = 4, 8  # The paper's α, and 1/β.
TIME_KERNELS = ((1, 3), (1, 3), (3, 3), (3, 3))
"""Slow's and Fast's, in each residual stage."""
Pair = tuple[int, int]


def _convolution(before: int, after: int, kernel: Pair, stride: Pair = (1, 1)) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=False)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _stem(channels: int, time_kernel: int) -> nn.Sequential:
    return _named(
        conv=_convolution(1, channels, (time_kernel, 7), (2, 2)),
        bn=nn.BatchNorm2d(channels),
        relu=nn.ReLU(inplace=True),
        pool=nn.MaxPool2d(3, 2, 1),
    )


def _fusion(channels: int) -> nn.Sequential:
    return _named(
        conv_f2s=_convolution(channels, 2 * channels, (7, 1), (SLOWER, 1)),
        bn=nn.BatchNorm2d(2 * channels),
        relu=nn.ReLU(inplace=True),
    )


class Bottleneck(nn.Module):
    def __init__(self, before: int, inner: int, time_kernel: int, stride: int) -> None:
        super().__init__()
        after, same = 4 * inner, (before, stride) == (4 * inner, 1)
        self.branch1 = nn.Identity() if same else _convolution(before, after, (1, 1), (1, stride))
        self.branch1_bn = nn.Identity() if same else nn.BatchNorm2d(after)
        self.branch2 = _named(
            a=_convolution(before, inner, (time_kernel, 1)),
            a_bn=nn.BatchNorm2d(inner),
            a_relu=nn.ReLU(inplace=True),
            b=_convolution(inner, inner, (1, 3), (1, stride)),
            b_bn=nn.BatchNorm2d(inner),
            b_relu=nn.ReLU(inplace=True),
            c=_convolution(inner, after, (1, 1)),
            c_bn=nn.BatchNorm2d(after),
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch1_bn(self.branch1(x)) + self.branch2(x)).relu()


class Stage(nn.ModuleDict):
    """Its layers' names begin with `pathway0` for Slow, and `pathway1` for Fast."""

    def forward(self, *streams: Tensor) -> list[Tensor]:
        result = list(streams)
        for name, layer in self.items():
            pathway = int(name.startswith("pathway1"))
            result[pathway] = layer(result[pathway])
        return result


class SlowFast(ClassifierEncoder):
    """A frame is both streams' means over frequency, side by side."""

    name = "asf"
    published = dropbox_file("nmmvmcy988n19ks", "SLOWFAST_VGG.pyth")
    tagger_prefix = "head.projection."
    size_keys = ("asf_channels", "asf_blocks")
    s5: Stage

    class Options(ClassifierEncoder.Options):
        asf_channels: int = setting(64, "of Slow's stem; Fast has an eighth", within=(8, 1024))
        asf_blocks: tuple[int, ...] = setting((3, 4, 6, 3), "in its four stages", within=POSITIVE)
        asf_frozen_norms: bool = setting(
            True, "at the published size, only the stems' and the first fusion's batch norms learn"
        )

    def __init__(self, system: System) -> None:
        super().__init__(system)
        if len(self.options.asf_blocks) != len(TIME_KERNELS):
            raise UserError("asf_blocks takes four numbers, such as 3 4 6 3")
        stems = slow, fast = self.options.asf_channels, self.options.asf_channels // THINNER
        self.s1 = Stage({"pathway0_stem": _stem(slow, 1), "pathway1_stem": _stem(fast, 5)})
        for n, depth in enumerate(self.options.asf_blocks):
            self.add_module(f"s{n + 1}_fuse", _fusion(fast))
            if n == 3:
                self.add_state_projections(slow)
            stage = Stage()
            for pathway, before in enumerate([slow + 2 * fast, fast]):
                inner, kernel = stems[pathway] * 2**n, TIME_KERNELS[n][pathway]
                blocks = [Bottleneck(before, inner, kernel, 2 if n else 1)]
                blocks += [Bottleneck(4 * inner, inner, kernel, 1) for _ in range(depth - 1)]
                stage.update({f"pathway{pathway}_res{i}": one for i, one in enumerate(blocks)})
            self.add_module(f"s{n + 2}", stage)
            slow, fast = (4 * 2**n * stem for stem in stems)
        self.width, self.step_seconds = slow + fast, 4 * system.hop_seconds
        self.dropout = nn.Dropout(self.options.encoder_dropout)
        for norm in self._frozen_norms():
            norm.requires_grad_(False)

    def _frozen_norms(self) -> list[nn.Module]:
        if not (self.options.asf_frozen_norms and self.published_for(self.system)):
            return []
        return [
            module
            for name, module in self.named_modules()
            if isinstance(module, nn.BatchNorm2d) and not name.startswith(("s1.", "s1_fuse."))
        ]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._frozen_norms():
            norm.eval()
        return self

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        mels = features["mels"].mT
        hops, count = mels.shape[1], -(-mels.shape[1] // SLOWER)
        picked = torch.arange(count, device=mels.device) * (hops - 1) // max(1, count - 1)
        slow, fast = self.s1(as_image(mels.index_select(1, picked)), as_image(mels))
        for n in range(1, 5):
            fuse, stage = (self.get_submodule(name) for name in (f"s{n}_fuse", f"s{n + 1}"))
            slow = self.with_states(slow, features) if stage is self.s5 else slow
            slow, fast = stage(torch.cat([slow, fuse(fast)], dim=1), fast)
        slow, fast = slow.mean(3), fast.mean(3)
        held = slow.repeat_interleave(SLOWER, 2)[..., : fast.shape[2]]
        return Encoded(
            torch.cat([held, fast], dim=1).mT[:, :, None],
            lambda: self.dropout(torch.cat([slow.mean(2), fast.mean(2)], dim=1)),
        )

    def top_parameters(self) -> list[nn.Parameter]:
        return list(self.s5.parameters())

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {k: v for k, v in tensors.items() if not k.startswith("head.")}
