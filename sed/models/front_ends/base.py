"""The base of the spectrograms, and the normalisation of the level that comes before them."""

from collections.abc import Iterable
from typing import Self

from torch import Tensor

from sed.config import System
from sed.models.part import NetworkPart

BLOCKS = 10  # In `level_seconds`.
TARGET_RMS = 0.1
FLOOR_RMS = 3e-4  # About -70 dB of full scale. What is quieter stays quiet.
# `raised` amplifies a window until its loudest block or its background reaches these. YAMNet loses
# sounds below the first, and above the second it begins to name steady noise.
RAISED_RMS, RAISED_BACKGROUND_RMS, MOST_GAIN = 0.05, 0.003, 1000


def levelled(waveforms: Tensor, system: System) -> Tensor:
    """(batch, samples), scaled by the level that each keeps for `level_seconds` in all."""
    if system.level == "published":
        return waveforms
    size = max(2, round(system.level_seconds / BLOCKS * system.sample_rate))
    count = waveforms.shape[-1] // size
    blocks = waveforms[:, : count * size].unflatten(1, (count, size))
    # Each block's mean is left out, so that an offset does not count as sound.
    power = (blocks - blocks.mean(-1, keepdim=True)).square().mean(-1)
    rank = min(BLOCKS, count // 2)
    if system.level == "raised":
        loudest = power.amax(-1, keepdim=True)
        sounding = power.where(power > 0, loudest)  # Padding is no background.
        background = -(-sounding).topk(rank).values[:, -1:]
        most = (loudest / RAISED_RMS**2).maximum(background / RAISED_BACKGROUND_RMS**2)
        return waveforms / most.sqrt().clamp(1 / MOST_GAIN, 1)
    level = power.topk(rank).values[:, -1:].sqrt()
    return waveforms * (TARGET_RMS / (level + FLOOR_RMS))


def peak_normalised(waveforms: Tensor, system: System) -> Tensor:
    """What some front ends were published with. It gives way to any other `level`."""
    if system.level != "published":
        return waveforms
    return waveforms / (waveforms.abs().amax(-1, keepdim=True) + 1e-10)


class FrontEnd(NetworkPart):
    """`forward` takes (batch, samples) to a log-mel spectrogram, (batch, bands, hops or more)."""

    kind = "front_end"
    bands: int
    cached = False
    """Whether its output is worth keeping on disk."""
    extra_steps = 0
    """Those past the last whole hop that the encoder is given."""

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Learn whatever statistics of the training audio it needs."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)
