"""The base of the objectives, and the outputs that they share in a step."""

from collections.abc import Collection, Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.config.parts import Part
from sed.data.batches import Batch, Batches
from sed.data.store import AudioStore
from sed.data.stored_frames import FrameLabeller
from sed.models.encoders.base import Features
from sed.models.heads.transformer import DecoderOutput, EventTargets
from sed.models.network import ModelOutput, Network

STUDENT, TEACHER = 0, 1
VALID = "valid_mask"


class StepOutputs:
    """What the networks make of a batch, each thing computed when it is first asked for."""

    def __init__(
        self, network: Network, teacher: Network | None, batch: Batch, progress: float
    ) -> None:
        self.network, self.teacher, self.batch = network, teacher, batch
        self.progress = progress
        """From 0 at the first step to 1 at the last."""
        self.events = EventTargets(batch.targets.edges, batch.targets.labels, batch.events)
        with torch.no_grad():
            self.features = self._features()
            """Shifted and mixed as the labels are."""
        self.valid_mask = self.features.pop(VALID)[:, 0] > 0
        """(batch, frames), false where a frame is padding."""

    def view(self, view: int = STUDENT) -> Features:
        """The features with the student's or the teacher's own augmentation."""
        return self.batch.augment.view(self.features, view)

    @cached_property
    def student(self) -> ModelOutput:
        return self.network(self.view(), self.valid_mask)

    @cached_property
    def decoded(self) -> DecoderOutput:
        assert self.network.decoder is not None
        return self.network.decoder(self.student.memory, self.events, self.batch.seeds)

    @property
    def tag_logits(self) -> Tensor | None:
        """(batch, classes), from whichever head tags the clip."""
        return self.student.tag_logits if self.network.decoder is None else self.decoded.tag_logits

    def _features(self) -> Features:
        batch, loaded = self.batch, []
        if len(batch.waveforms):
            loaded.append(
                batch.augment.analyse(batch.waveforms, self.network, self.network.features)
            )
        if batch.cached:
            loaded.append({name: value.float() for name, value in batch.cached.items()})
        features = loaded[0]
        if len(loaded) > 1:
            features = {name: torch.cat([one[name] for one in loaded]) for name in features}
        # The mask goes along, to be shifted and mixed too.
        return batch.augment.apply(features | {VALID: batch.valid_mask[:, None].float()})


class Objective(Part, nn.Module):
    """A loss. Its own layers are trained at `lr`, and kept in checkpoints only."""

    kind = "objective"
    supervised = True
    """A phase with no such objective is validated by its loss, and not as a detector."""

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__()
        self.system, self.options = phase.system, self.Options.of(phase.options)

    def trains(self, network: Network) -> Collection[nn.Module]:
        """The network's children that it trains. Those that no objective trains are frozen."""
        return list(network.children())

    def labeller(self, network: Network, stores: Mapping[str, AudioStore]) -> FrameLabeller | None:
        """What computes targets of its own, once, which then arrive as `batch.stored[self.name]`.

        `network` has the weights that the phase starts from, and `stores` are the training sets.
        """
        return None

    def fit(self, network: Network, batches: Batches) -> None:
        """Learn from the data before the first step. Only what is in its tensors is kept."""

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        """Named terms, which the log shows.

        A batch may be one of several micro-batches, whose terms are added up. So divide by the
        global batch's counts in `batch.totals`, as `mean_over` does, and draw anything random from
        `batch.seeds`.
        """
        raise NotImplementedError


def mean_over(errors: Tensor, chosen: Tensor, total: int) -> Tensor:
    """A micro-batch's part of the mean of (batch, ...) `errors` over `total` chosen clips."""
    return (errors.reshape(len(errors), -1).mean(1) * chosen).sum() / max(total, 1)
