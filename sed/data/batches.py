"""Batches. The global batch and its augmentation are a function of seed, step and place alone.

Every process plans the whole batch, which reads no audio, and then loads its own micro-batch.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed.config import System
from sed.data.augment import AugmentParams
from sed.data.augmentations.base import Augmentation
from sed.data.sources import Clip, Source
from sed.data.targets import frame_targets, together

# Separate streams of random numbers.
ORDER, STEP = 1, 2


class Targets(NamedTuple):
    frames: Tensor
    """(batch, frames, classes)"""
    tags: Tensor
    """(batch, classes)"""
    tag_weights: Tensor
    """(batch, classes), how much each of those counts."""
    edges: Tensor
    """(batch, most events, 2) as fractions of the window, padded with the whole window."""
    labels: Tensor
    """(batch, most events)"""
    strong: Tensor
    """(batch,), 1 where the clip has strong labels."""
    weak: Tensor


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
        )


class Batches(torch.utils.data.Dataset):
    """Indexed by (step, micro-batch, micro-batches)."""

    def __init__(
        self,
        sources: Sequence[Source],
        system: System,
        augmentations: Sequence[Augmentation],
        seed: int,
    ) -> None:
        self.sources, self.system, self.augmentations, self.seed = (
            sources,
            system,
            augmentations,
            seed,
        )
        self.classes = len(sources[0].store.folder.classes)
        self.size = sum(source.clips for source in sources)

    def clips(self, step: int, rng: np.random.Generator) -> list[Clip]:
        return [
            source.draw((ORDER, self.seed, number), step * source.clips + n, rng.random())
            for number, source in enumerate(self.sources)
            for n in range(source.clips)
        ]

    def __getitem__(self, index: tuple[int, int, int]) -> Batch:
        step, number, count = index
        rng = np.random.default_rng((STEP, self.seed, step))
        clips = self.clips(step, rng)
        seeds = rng.integers(2**62, size=self.size)
        kinds = ["trimmed" if clip.source.trimmed else clip.source.kind for clip in clips]
        drawn = AugmentParams.draw(self.augmentations, rng, kinds)
        alone = [drawn.events(n, clip.events) for n, clip in enumerate(clips)]
        # A decoder has no soft events: a mixed clip holds those of both.
        mixed = [
            alone[n] if partner == n else together(alone[n], alone[partner])
            for n, partner in enumerate(drawn.partner)
        ]
        own = np.arange(number, self.size, count)
        needed = np.union1d(own, drawn.partner[own]).tolist()
        cached = {n: found for n in needed if (found := clips[n].cached_features())}
        fresh = [n for n in needed if n not in cached]
        augment = drawn.for_clips(own, loaded := [*fresh, *cached])
        frames, tags, tag_weights = self._scores([(clips[n], alone[n]) for n in loaded], augment)
        edges, labels = self._padded([mixed[n] for n in own], max(1, *map(len, mixed)))
        strong, weak = (
            torch.tensor([float(clips[n].source.kind == kind) for n in own])
            for kind in ("strong", "weak")
        )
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
            targets=Targets(frames, tags, tag_weights, edges, labels, strong, weak),
            events=[len(mixed[n]) for n in own],
            seeds=seeds[own].tolist(),
            totals=Counter(clip.source.kind for clip in clips)
            + Counter(clips=self.size, events=sum(map(len, mixed))),
        )

    def _scores(
        self, loaded: list[tuple[Clip, np.ndarray]], augment: AugmentParams
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The targets of frames and tags, and the tags' weights, after mixup."""
        frames = np.stack(
            [frame_targets(events, self.system, self.classes) for _, events in loaded]
        )
        tags, weights = frames.max(1), np.ones((len(loaded), self.classes), np.float32)
        for n, (clip, _) in enumerate(loaded):
            tags[n, list(clip.tags)], weights[n, list(clip.tags)] = 1, clip.tag_weight
        mixed = [augment.mix(torch.from_numpy(one)) for one in (frames, tags * weights, weights)]
        return mixed[0], mixed[1] / mixed[2], mixed[2]

    def _padded(self, events: list[np.ndarray], most: int) -> tuple[Tensor, Tensor]:
        window = self.system.window_seconds
        table = np.tile(np.array([0, window, 0], np.float32), (len(events), most, 1))
        for rows, own in zip(table, events, strict=True):
            rows[: len(own)] = own
        return torch.from_numpy(table[..., :2] / window), torch.from_numpy(table[..., 2]).long()
