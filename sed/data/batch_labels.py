"""From a batch's clips to its targets: augmented, mixed, and weighted by what is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed.config import System
from sed.data.augment import AugmentParams
from sed.data.regions import known_frames, reach_of
from sed.data.sources import Clip
from sed.data.targets import frame_targets, padded_events, together, whole_events
from sed.events import LIKELY


class Targets(NamedTuple):
    """A target may be soft, and is 0 where it is unknown."""

    frames: Tensor
    """(batch, frames, classes)"""
    tags: Tensor
    """(batch, classes)"""
    frame_weights: Tensor
    """How much each of `frames` counts: 1 with full strong labels, and 0 where it is unknown.

    The fewer of a set's frames are known, the more each counts, so that their mean stays near 1.
    """
    tag_weights: Tensor
    """The same for `tags`."""
    edges: Tensor
    """(batch, most events, 2) as fractions of the window, padded with the whole window."""
    labels: Tensor
    """(batch, most events)"""
    confidences: Tensor
    """(batch, most events)"""
    reach: Tensor
    """Like `edges`: how far each event may go on into what is unknown."""
    complete: Tensor
    """(batch, frames, classes), true where no event can be missing, from either mixed clip."""
    strong: Tensor
    """(batch,), 1 where the clip has strong labels."""
    weak: Tensor

    @property
    def known(self) -> Tensor:
        """(batch, frames, classes), true where a frame's label is known."""
        return self.frame_weights > 0


class BatchLabels:
    """The labels of a global batch's clips, after the augmentation that was drawn for it."""

    def __init__(
        self, clips: Sequence[Clip], drawn: AugmentParams, system: System, classes: int
    ) -> None:
        self.clips, self.drawn, self.system, self.classes = clips, drawn, system, classes
        self.alone = [drawn.events(n, clip.events) for n, clip in enumerate(clips)]
        whole = list(map(whole_events, self.alone))
        # A decoder has no shares of events: a mixed clip holds those of both.
        self.mixed = [
            whole[n] if partner == n else together(whole[n], whole[partner])
            for n, partner in enumerate(drawn.partner)
        ]
        # Each source weighs as much as its clips, however little is known of them.
        shares = {clip.source: list[float]() for clip in clips}
        for clip in clips:
            shares[clip.source].append(self._known_share(clip))
        self.gains = {source: 1 / np.mean(own) for source, own in shares.items()}

    def targets(self, own: np.ndarray, loaded: list[int], augment: AugmentParams) -> Targets:
        """Of the micro-batch `own`, for which `augment` was taken with `loaded`."""
        frames, known, tags, tag_weights = map(
            np.stack, zip(*map(self._alone, loaded), strict=True)
        )
        gains = np.array([self.gains[self.clips[n].source] for n in loaded], np.float32)
        complete = known[augment.own] & known[augment.partner]
        events, most = [self.mixed[n] for n in own], max(1, *map(len, self.mixed))
        reach = [
            one if heard.all() else reach_of(one, heard, self.system)
            for one, heard in zip(events, complete, strict=True)
        ]
        table, widest = (
            torch.from_numpy(padded_events(some, most, self.system.window_seconds))
            for some in (events, reach)
        )
        by_frame = _mixed(frames, known * gains[:, None, None], augment, known)
        by_clip = _mixed(tags, tag_weights, augment, tag_weights)
        kinds = np.array([self.clips[n].source.kind for n in own])
        return Targets(
            frames=by_frame[0],
            tags=by_clip[0],
            frame_weights=by_frame[1],
            tag_weights=by_clip[1],
            edges=table[..., :2].contiguous(),
            labels=table[..., 2].long(),
            confidences=table[..., 3].contiguous(),
            reach=widest[..., :2].contiguous(),
            complete=torch.from_numpy(complete),
            strong=torch.from_numpy(kinds == "strong").float(),
            weak=torch.from_numpy(kinds == "weak").float(),
        )

    def _known_share(self, clip: Clip) -> float:
        if clip.known is None:
            return 1
        seconds = max((clip.known[:, 1] - clip.known[:, 0]).sum(), self.system.frame_seconds)
        return seconds / (self.classes * self.system.window_seconds)

    def _alone(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """A clip before mixup: its frames, which of them are known, its tags and their weights."""
        clip, system = self.clips[n], self.system
        frames = frame_targets(self.alone[n], system, self.classes)
        known = np.full(frames.shape, clip.source.kind == "strong")
        tags, weights = frames.max(0), np.ones(self.classes, np.float32)
        tags[list(clip.tags)], weights[list(clip.tags)] = 1, clip.tag_weight
        if clip.known is not None:
            throughout = known_frames(clip.known, system, self.classes).all(0)
            if clip.source.kind == "weak":
                weights *= throughout * self.gains[clip.source]
            else:
                ranges = self.drawn.events(n, clip.known)
                known = throughout | known_frames(ranges, system, self.classes) | (frames > 0)
                # To say that a class is in the window takes one event; that it is not, all of it.
                weights *= throughout | (tags > LIKELY)
        return frames, known, tags, weights


def _mixed(
    values: np.ndarray, weights: np.ndarray, augment: AugmentParams, shares: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Targets and weights after mixup. `shares` says how far each clip's value enters the mean.

    Where only one of two clips is known, its label stands if it is the louder in the mix.
    """

    def mix(array: np.ndarray) -> Tensor:
        return augment.mix(torch.from_numpy(array).float())

    counts = mix(weights > 0) >= 0.5
    mean = mix(values * shares) / mix(shares)
    return torch.where(counts, mean, 0), mix(weights) * counts
