"""Augmentation: drawn once for the global batch, then applied to a micro-batch on the device."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.config.parts import part_class
from sed.data.augmentations.base import Augmentation

Features = dict[str, Tensor]


def augmentations_of(phase: Phase, mel_bands: int) -> list[Augmentation]:
    names = phase.curriculum.augmentations
    return [part_class(name, "augmentation")(phase, mel_bands) for name in names]


def changes_audio(augmentations: Sequence[Augmentation]) -> bool:
    return any(type(one).waveforms is not Augmentation.waveforms for one in augmentations)


@dataclass(frozen=True)
class AugmentParams:
    """What was drawn for the loaded clips: a batch's own, and those that they are mixed with."""

    drawn: list[tuple[Augmentation, np.ndarray]]
    own: np.ndarray
    """(batch,), each clip's place among the loaded ones."""
    partner: np.ndarray
    """(batch,), the place of the clip that it is mixed with; its own for none."""
    share: np.ndarray
    """(batch,), mixup's share of the clip itself."""

    @classmethod
    def draw(
        cls, augmentations: Sequence[Augmentation], rng: np.random.Generator, kinds: Sequence[str]
    ) -> Self:
        drawn, own = [(one, one.draw(rng, kinds)) for one in augmentations], np.arange(len(kinds))
        unmixed = own, np.ones(len(own))
        partner, share = next((rows.T for one, rows in drawn if one.mixes), unmixed)
        return cls(drawn, own, partner.astype(int), share)

    def for_clips(self, own: np.ndarray, loaded: list[int]) -> Self:
        """From the global batch's, those of the clips `own`, when `loaded` are at hand."""
        place = np.zeros_like(self.own)
        place[loaded] = np.arange(len(loaded))
        drawn = [(one, rows[loaded]) for one, rows in self.drawn]
        return type(self)(drawn, place[own], place[self.partner[own]], self.share[own])

    def events(self, clip: int, events: np.ndarray) -> np.ndarray:
        """A loaded clip's events, before mixup. Any confidences stay with their events."""
        if events.shape[1] > 3:
            levels = np.unique(events[:, 3]) if len(events) else np.ones(1)
            moved = [self.events(clip, events[events[:, 3] == level, :3]) for level in levels]
            return np.column_stack([np.concatenate(moved), levels.repeat(list(map(len, moved)))])
        for one, rows in self.drawn:
            events = one.events(events, rows[clip])
        return events

    def analyse(
        self, waveforms: Tensor, network: nn.Module, compute: Callable[[Tensor], Features]
    ) -> Features:
        """The features of the first loaded clips, which came as (clips, samples)."""
        with ExitStack() as stack:
            for one, rows in self.drawn:
                waveforms = one.waveforms(waveforms, rows[: len(waveforms)])
                stack.enter_context(one.front_end(network, rows[: len(waveforms)]))
            return compute(waveforms)

    def apply(self, loaded: Features) -> Features:
        """All that the labels follow: (loaded, channels, time) to (batch, channels, time)."""
        for one, rows in self.drawn:
            loaded = one.clips(loaded, rows)
        return {name: self.mix(value) for name, value in loaded.items()}

    def view(self, features: Features, view: int) -> Features:
        for one, rows in self.drawn:
            features = one.view(features, rows[self.own], view)
        return features

    def mix(self, loaded: Tensor) -> Tensor:
        """Mixup of features or labels: (loaded, ...) to (batch, ...)."""

        def beside(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(loaded.device, non_blocking=True)

        in_order = np.array_equal(self.own, np.arange(len(loaded)))
        own = loaded.contiguous() if in_order else loaded.index_select(0, beside(self.own))
        if np.array_equal(self.own, self.partner):
            return own
        share = beside(self.share.astype(np.float32)).view(-1, *[1] * (loaded.dim() - 1))
        return loaded.index_select(0, beside(self.partner)).lerp_(own, share)
