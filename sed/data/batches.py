"""Batches. The global batch and its augmentation are a function of seed, step and place alone.

Every process plans the whole batch, which reads no audio, and then loads its own piece.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed.config import Augmentation, System
from sed.data.augment import Draws, draw_augmentation
from sed.data.sources import Clip, Source
from sed.data.targets import blanked, frame_targets, joined, rolled

# Separate streams of random numbers.
ORDER, STEP = 1, 2


class Targets(NamedTuple):
    frames: Tensor
    """(batch, frames, classes)"""
    tags: Tensor
    """(batch, classes)"""
    edges: Tensor
    """(batch, most events, 2) as fractions of the window, padded with the whole window."""
    labels: Tensor
    """(batch, most events)"""
    strong: Tensor
    """(batch,), 1 where the clip has strong labels."""
    weak: Tensor


@dataclass(frozen=True)
class Batch:
    """A piece of the global batch. It loads its own clips and those that they are mixed with."""

    waveforms: Tensor
    """The loaded clips that have no cached features, (clips, samples)."""
    cached: Tensor
    """The features of the others, which are counted after them."""
    draws: Draws
    targets: Targets
    events: list[int]
    seeds: list[int]
    """One for each clip, for whatever else is random about it."""
    totals: Counter[str]
    """The global batch's clips, strong clips, weak clips and events: what losses divide by."""

    def to(self, device: torch.device) -> "Batch":
        def moved(value: Tensor) -> Tensor:
            return value.to(device, non_blocking=True)

        return replace(
            self,
            waveforms=moved(self.waveforms),
            cached=moved(self.cached),
            draws=self.draws.apply(moved),
            targets=Targets(*map(moved, self.targets)),
        )


class Batches(torch.utils.data.Dataset):
    """Indexed by (step, piece, pieces)."""

    def __init__(
        self,
        sources: Sequence[Source],
        system: System,
        augmentation: Augmentation,
        bands: int,
        seed: int,
    ) -> None:
        self.sources, self.system, self.augmentation = sources, system, augmentation
        self.bands, self.seed = bands, seed
        self.classes = len(sources[0].store.folder.classes)
        self.size = sum(source.clips for source in sources)

    def clips(self, step: int, rng: np.random.Generator) -> list[Clip]:
        return [
            source.draw((ORDER, self.seed, number), step * source.clips + n, rng.random())
            for number, source in enumerate(self.sources)
            for n in range(source.clips)
        ]

    def __getitem__(self, index: tuple[int, int, int]) -> Batch:
        step, piece, pieces = index
        rng = np.random.default_rng((STEP, self.seed, step))
        clips = self.clips(step, rng)
        seeds = rng.integers(2**62, size=self.size)
        groups = ["trimmed" if clip.source.trimmed else clip.source.kind for clip in clips]
        draws = draw_augmentation(rng, groups, self.system, self.augmentation, self.bands)
        targets, events = self._targets(clips, draws)
        own = np.arange(piece, self.size, pieces)
        needed = np.union1d(own, draws.partner[own]).tolist()
        cached = {n: found for n in needed if (found := clips[n].cached_features()) is not None}
        fresh = [n for n in needed if n not in cached]
        return Batch(
            waveforms=torch.from_numpy(np.array([clips[n].waveform() for n in fresh])),
            cached=torch.from_numpy(np.array(list(cached.values()))),
            draws=draws.share(own, loaded=[*fresh, *cached]),
            targets=Targets(*(whole[own] for whole in targets)),
            events=[events[n] for n in own],
            seeds=seeds[own].tolist(),
            totals=Counter(clip.source.kind for clip in clips)
            + Counter(clips=self.size, events=sum(events)),
        )

    def _targets(self, clips: list[Clip], draws: Draws) -> tuple[Targets, list[int]]:
        system, hop = self.system, self.system.hop_seconds
        alone = [
            blanked(rolled(clip.events, shift * hop, system.hops * hop), start * hop, stop * hop)
            for clip, shift, (start, stop) in zip(
                clips, draws.shift.tolist(), draws.blank.tolist(), strict=True
            )
        ]
        frames = np.stack([frame_targets(events, system, self.classes) for events in alone])
        tags = frames.max(1)
        for row, clip in zip(tags, clips, strict=True):
            row[list(clip.tags)] = 1
        # A decoder has no soft events: a mixed clip holds those of both.
        mixed = [
            alone[n] if partner == n else joined(np.concatenate([alone[n], alone[partner]]))
            for n, partner in enumerate(draws.partner.tolist())
        ]
        table = np.tile(
            np.array([0, system.window_seconds, 0], np.float32),
            (len(clips), max(1, *map(len, mixed)), 1),
        )
        for rows, events in zip(table, mixed, strict=True):
            rows[: len(events)] = events
        targets = Targets(
            frames=draws.mix(torch.from_numpy(frames)),
            tags=draws.mix(torch.from_numpy(tags)),
            edges=torch.from_numpy(table[..., :2] / system.window_seconds),
            labels=torch.from_numpy(table[..., 2]).long(),
            strong=torch.tensor([float(clip.source.kind == "strong") for clip in clips]),
            weak=torch.tensor([float(clip.source.kind == "weak") for clip in clips]),
        )
        return targets, [len(events) for events in mixed]
