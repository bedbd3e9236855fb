"""The base of the encoders."""

from collections.abc import Callable, Iterable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torchaudio.transforms import Resample

from sed.config import System
from sed.download.weights import PublishedFile, fetch
from sed.models.part import NetworkPart

Features = dict[str, Tensor]
"""Named tensors of (batch, channels, time), each of which spans the window."""


class Encoded(NamedTuple):
    tokens: Tensor
    """(batch, time, bands, width)"""
    summary: Callable[[], Tensor] | None = None
    """Gives (batch, width), where the encoder has a better view of the clip than the mean token."""
    last_tokens: Callable[[], Tensor] | None = None
    """Gives (batch, tokens, width), where the summary is the mean of other tokens than these."""


class Encoder(NetworkPart):
    """Turns a window of audio into frames, in two steps, with the augmentation between them.

    `features` is the front end, which is never trained. `forward` is the network. A subclass sets
    `width` and writes `forward`; all else has a default. One that needs a certain sample rate says
    so in `defaults`, and gets its audio at that rate even as another encoder's front end.
    """

    kind = "encoder"
    width: int
    """Of a token."""
    bands = 1
    """Tokens for each time step."""
    step_seconds: float | None = None
    """The time from one step to the next. Without it, the steps are spread over the window."""
    mel_bands = 0
    """Those of its feature `mels`, if it has one."""
    published: PublishedFile | None = None
    """Weights that training starts from, through `load_published`."""
    cached = False
    """Whether `features` are worth keeping on disk."""
    cached_when_frozen = True
    """Whether a phase that freezes it keeps its output on disk, and augments that."""

    def __init__(self, system: System, sample_rate: int | None = None) -> None:
        super().__init__(system)
        self.sample_rate = sample_rate or self.defaults.get("sample_rate", system.sample_rate)
        self.resample = Resample(system.sample_rate, self.sample_rate)

    def features(self, waveforms: Tensor) -> Features:
        """From (batch, samples), padded with zeros. Augmentation warps and filters `mels`."""
        return {"samples": waveforms[:, None]}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor | Encoded:
        """Give (batch, time, width), at any frame rate, or an `Encoded`.

        `valid_mask` is (batch, time) at a rate of its own, and false where there is only padding.
        """
        raise NotImplementedError

    def load_published(self, path: Path) -> None:
        """Load `published`, or the file that `--pretrained` names. A misfit must raise."""
        self.load_state_dict(read_tensors(path))

    def read_tagger(self, path: Path) -> dict[str, Tensor]:
        """The `weight` and `bias` of any linear layer over the summary that this file holds."""
        return {}

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Learn whatever statistics of the training audio `features` needs."""

    def top_parameters(self) -> list[nn.Parameter]:
        """Those that `encoder_top_scale` applies to."""
        return []

    def stack(self) -> nn.ModuleList:
        """Its repeated blocks, lowest first, for `encoder_layer_scale` and `lora_rank`."""
        return nn.ModuleList(getattr(self, "blocks", None) or getattr(self, "layers", None))

    @classmethod
    def published_for(cls, system: System) -> PublishedFile | Path | None:
        """`published`, unless that depends on its options."""
        return cls.published

    @classmethod
    def looked_up(cls, system: System) -> dict[str, Any]:
        """Options that it learns from outside when training starts, for the model to store."""
        return {}

    def feature_recipe(self) -> tuple[object, nn.Module]:
        """The settings and the module that decide the `features`. They name the cache."""
        return [self.system.encoder, self.options.as_json()], self

    def analyse(self, waveforms: Tensor) -> Features:
        """`features`, of audio at the system's rate, in full precision."""
        with torch.autocast(waveforms.device.type, enabled=False):
            return self.features(self.resample(waveforms))

    def encode(self, features: Features, valid_mask: Tensor) -> Encoded:
        found = self(features, valid_mask)
        return Encoded(found[:, :, None]) if isinstance(found, Tensor) else found

    def encode_audio(self, waveforms: Tensor) -> Encoded:
        """Both steps at once, for a frozen encoder. Trailing zeros count as padding."""
        later = sounding_hops(waveforms, self.system).flip(-1).int().cumsum(-1).flip(-1)
        return self.encode(self.analyse(waveforms), (later > 0) | (later[:, :1] == 0))


def sounding_hops(waveforms: Tensor, system: System) -> Tensor:
    """(batch, hops), false where all of a hop's samples are zero."""
    hops = waveforms[:, : system.hops * system.hop_samples].unflatten(1, (system.hops, -1))
    return hops.abs().amax(-1) > 0


def located(file: PublishedFile | Path) -> Path:
    return file if isinstance(file, Path) else fetch(file)


def read_tensors(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return load_file(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError as error:  # torch's own message advises loading it unsafely.
        raise ValueError(
            "it is damaged, or holds objects besides tensors, which could run code: "
            "fetch it again, or save its tensors alone"
        ) from error
