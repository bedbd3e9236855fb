"""The base of the augmentations."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.config.parts import Part

VIEWS = 2  # The student's and the teacher's.


class Augmentation(Part):
    """All that is random about it is drawn in `draw`, for the global batch at once.

    So it is the same after a resume, and with any number of processes. The other methods each get
    the rows of that draw which belong to their clips, and by default change nothing. `features`
    are named tensors of (clips, channels, time), each spanning the window at a rate of its own.
    """

    kind = "augmentation"
    mixes = False
    """If so, its draw is (clips, 2): the clip that each is mixed with, and its own share."""

    def __init__(self, phase: Phase, mel_bands: int) -> None:
        self.system, self.options = phase.system, self.Options.of(phase.options)
        self.mel_bands = mel_bands

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, ...), for clips that are `strong`, `weak`, `unlabelled` or `trimmed`."""
        raise NotImplementedError

    def events(self, events: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """One clip's (events, 3) of onset, offset and class, as they are afterwards.

        Known ranges go through here too, and so do frames of stored targets, numbered as classes.
        """
        return events

    def waveforms(self, waveforms: Tensor, drawn: np.ndarray) -> Tensor:
        """Change (clips, samples). A class that has this method turns the feature cache off."""
        return waveforms

    def front_end(self, network: nn.Module, drawn: np.ndarray) -> AbstractContextManager[object]:
        """Entered while the features are computed."""
        return nullcontext()

    def clips(self, features: dict[str, Tensor], drawn: np.ndarray) -> dict[str, Tensor]:
        """Change the features before mixup, alike for the student and the teacher."""
        return features

    def view(self, features: dict[str, Tensor], drawn: np.ndarray, view: int) -> dict[str, Tensor]:
        """Change them after mixup, for the student (view 0) or the teacher (view 1)."""
        return features

    def in_steps_of(self, feature: Tensor, hops: np.ndarray) -> Tensor:
        """`hops` as numbers of the feature's time steps, on its device."""
        steps = np.rint(hops * (feature.shape[-1] / self.system.hops)).astype(int)
        return torch.from_numpy(steps).to(feature.device, non_blocking=True)
