"""The base of the encoders that read any spectrogram, and perhaps frozen encoders beside it."""

import math
from collections.abc import Iterable

from torch import Tensor, nn

from sed.config import Settings, System, setting
from sed.config.parts import part_class
from sed.errors import UserError
from sed.models.encoders.base import Encoder, Features, sounding_hops
from sed.models.front_ends.base import FrontEnd
from sed.models.time import on_grid


class FrozenEncoder(FrontEnd):
    """An encoder as a front end. Its weights never change, so its output can be cached."""

    cached = True

    def __init__(self, system: System, encoder: Encoder) -> None:
        super().__init__(system)
        self.encoder, self.options = encoder.requires_grad_(False).eval(), encoder.options
        self.bands = encoder.mel_bands

    def forward(self, waveforms: Tensor) -> Tensor:
        mels, system = self.encoder.analyse(waveforms)["mels"], self.system
        return on_grid(
            mels, mels.shape[-1] * system.hop_seconds / system.window_seconds, system.hops
        )

    def states(self, waveforms: Tensor) -> Tensor:
        """(batch, width, time), at the encoder's own time step, or at the hop if that is longer."""
        steps = self.encoder.encode_audio(waveforms).tokens.mean(2).mT
        step = self.encoder.step_seconds or self.system.window_seconds / steps.shape[-1]
        hops_each = max(1, int(step / self.system.hop_seconds + 1e-6))
        count = self.system.hops // hops_each
        return on_grid(steps, self.system.hops / count * self.system.hop_seconds / step, count)


class SpectrogramEncoder(Encoder):
    """Its features are `mels`, of `mel_bands` bands, and each frozen encoder's states by name.

    The mels have a step for each hop. The states are computed only if the class `reads_states`,
    and the `background` that was removed from the mels is kept only if it `reads_background`.
    """

    cached_when_frozen = False  # Its spectrogram is augmented, as the papers have it.
    reads_states = reads_background = False

    class Options(Settings):
        front_end: tuple[str, ...] = setting(
            ("plain",),
            "the spectrogram, then any frozen encoders; one that comes first gives its own mels",
            parts=("front_end", "encoder"),
        )
        remove_background: bool = setting(False, "subtract each band's lower quartile")

    def __init__(self, system: System) -> None:
        super().__init__(system, system.sample_rate)
        names = self.options.front_end
        parts = [part_class(name, "front_end", "encoder")(system) for name in names]
        parts = [FrozenEncoder(system, p) if isinstance(p, Encoder) else p for p in parts]
        self.front_ends, self._parts = nn.ModuleList(parts), parts
        self.mel_bands, self.cached = parts[0].bands, all(part.cached for part in parts)
        self.state_widths = {
            name: part.encoder.width
            for name, part in zip(names, parts, strict=True)
            if self.reads_states and isinstance(part, FrozenEncoder)
        }
        if not self.mel_bands:
            raise UserError(f"front_end {names[0]} has no mels: put plain before it")
        if unread := [name for name in names[1:] if name not in self.state_widths]:
            raise UserError(f"encoder {system.encoder} would not read the front_end {unread[0]}")

    def features(self, waveforms: Tensor) -> Features:
        mels = self.front_ends[0](waveforms)[..., : self.system.hops + self._parts[0].extra_steps]
        if not self.options.remove_background:
            return {"mels": mels}
        background = self._background(mels[..., : self.system.hops], waveforms)
        kept = {"background": background} if self.reads_background else {}
        return {"mels": mels - background, **kept}

    def analyse(self, waveforms: Tensor) -> Features:
        """The frozen encoders take the caller's precision, as any other network does."""
        return super().analyse(waveforms) | {
            name: part.states(waveforms)
            for name, part in zip(self.options.front_end, self._parts, strict=True)
            if name in self.state_widths and isinstance(part, FrozenEncoder)
        }

    def fit(self, batches: Iterable[Tensor]) -> None:
        self._parts[0].fit(batches)

    def feature_recipe(self) -> tuple[object, nn.Module]:
        options = [part.options.as_json() for part in self._parts]
        names = [self.options.front_end, list(self.state_widths), self.options.remove_background]
        return [names, options, self.reads_background], self.front_ends

    def _background(self, mels: Tensor, waveforms: Tensor) -> Tensor:
        """Each band's lower quartile over the hops that are not padding."""
        silent = ~sounding_hops(waveforms, self.system)
        silent = silent & ~silent.all(-1, keepdim=True)
        sounding = mels.masked_fill(silent[:, None], math.inf)
        ordered = sounding.topk(self.system.hops // 4 + 1, largest=False).values
        quartile = (~silent).sum(-1) // 4
        return ordered.take_along_dim(quartile[:, None, None], dim=-1)


def as_image(mels: Tensor) -> Tensor:
    """With the channels last, which torch cannot tell from `contiguous` where there is one."""
    return mels.contiguous()[..., None].permute(0, 3, 1, 2)
