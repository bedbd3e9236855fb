"""Batches. The global batch and its augmentation are a function of seed, step and place alone.

Every process plans the whole batch, which reads no audio, and then loads its own micro-batch.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sed.config import System
from sed.data.augment import AugmentParams
from sed.data.augmentations.base import Augmentation
from sed.data.batch_labels import BatchLabels, Targets
from sed.data.field import Field, FieldClip
from sed.data.sources import Clip, Source
from sed.data.stored_frames import augmented

# Separate streams of random numbers.
ORDER, STEP, FIELD = 1, 2, 4


@dataclass(frozen=True)
class Batch:
    """A micro-batch. It loads its own clips, and those that they are mixed with."""

    waveforms: Tensor
    """The loaded clips that have no cached features, (clips, samples)."""
    cached: dict[str, Tensor]
    """The features of the others, which are counted after them."""
    valid_mask: Tensor
    """(loaded, frames), false where a frame is padding."""
    augment: AugmentParams
    targets: Targets
    partial: bool
    """Whether any set of the phase has soft labels, or ranges outside which nothing is known."""
    stored: dict[str, Tensor]
    """By objective, its labeller's (batch, frames, channels), augmented as the labels are."""
    events: list[int]
    seeds: list[int]
    """One for each clip, for whatever else is random about it."""
    totals: Counter[str]
    """The global batch's `clips`, `strong` and `weak` clips and `events`, to divide losses by."""

    def to(self, device: torch.device) -> "Batch":
        return self._with(lambda value: value.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._with(lambda value: value.pin_memory())

    def _with(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            waveforms=change(self.waveforms),
            cached={name: change(value) for name, value in self.cached.items()},
            valid_mask=change(self.valid_mask),
            targets=Targets(*map(change, self.targets)),
            stored={name: change(value) for name, value in self.stored.items()},
        )


class Batches(torch.utils.data.Dataset):
    """Indexed by (step, micro-batch, micro-batches)."""

    def __init__(
        self,
        sources: Sequence[Source],
        system: System,
        augmentations: Sequence[Augmentation],
        seed: int,
        field: Field | None = None,
    ) -> None:
        self.sources, self.system, self.augmentations = sources, system, augmentations
        self.seed, self.field = seed, field
        self.classes = len(sources[0].store.folder.classes)
        self.size = sum(source.clips for source in sources)

    def clips(self, step: int, rng: np.random.Generator) -> list[Clip]:
        clips = [
            source.draw((ORDER, self.seed, number), step * source.clips + n, rng.random())
            for number, source in enumerate(self.sources)
            for n in range(source.clips)
        ]
        for n, clip in enumerate(clips):
            if self.field and clip.recording and rng.random() < self.field.rate:
                clips[n] = FieldClip.of(clip, self.field, (FIELD, self.seed, step, n))
        return clips

    def __getitem__(self, index: tuple[int, int, int]) -> Batch:
        step, number, count = index
        rng = np.random.default_rng((STEP, self.seed, step))
        clips = self.clips(step, rng)
        seeds = rng.integers(2**62, size=self.size)
        kinds = ["trimmed" if clip.source.trimmed else clip.source.kind for clip in clips]
        drawn = AugmentParams.draw(self.augmentations, rng, kinds)
        labels = BatchLabels(clips, drawn, self.system, self.classes)
        own = np.arange(number, self.size, count)
        needed = np.union1d(own, drawn.partner[own]).tolist()
        cached = {n: found for n in needed if (found := clips[n].cached_features())}
        fresh = [n for n in needed if n not in cached]
        augment = drawn.for_clips(own, loaded := [*fresh, *cached])
        seconds = torch.tensor([clips[n].seconds for n in loaded])
        return Batch(
            waveforms=torch.from_numpy(np.array([clips[n].waveform() for n in fresh])),
            cached={
                name: torch.from_numpy(np.array([found[name] for found in cached.values()]))
                for name in next(iter(cached.values()), ())
            },
            valid_mask=torch.arange(self.system.frames) * self.system.frame_seconds
            < seconds[:, None],
            augment=augment,
            targets=labels.targets(own, loaded, augment),
            partial=any(source.partial for source in self.sources),
            stored={
                name: augment.mix(self._stored(name, clips, loaded, drawn))
                for name in self.sources[0].stored
            },
            events=[len(labels.mixed[n]) for n in own],
            seeds=seeds[own].tolist(),
            totals=Counter(clip.source.kind for clip in clips)
            + Counter(clips=self.size, events=sum(map(len, labels.mixed))),
        )

    def _stored(
        self, name: str, clips: list[Clip], loaded: list[int], drawn: AugmentParams
    ) -> Tensor:
        """(loaded, frames, channels), before mixup. A generated clip has zeros."""
        system = self.system
        shape = system.frames, self.sources[0].stored[name].channels
        frames = np.zeros((len(loaded), *shape), np.float32)
        for row, n in zip(frames, loaded, strict=True):
            if stored := clips[n].source.stored.get(name):
                window = stored.window(clips[n].recording, clips[n].start, clips[n].seconds, system)
                row[:] = augmented(window, drawn, n, system)
        return torch.from_numpy(frames)
