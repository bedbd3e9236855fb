"""What the networks make of a batch, each thing computed when an objective first asks for it."""

from functools import cached_property

import torch
from torch import Tensor

from sed.data.batches import Batch
from sed.models.encoders.base import Features
from sed.models.heads.spans import EventTargets
from sed.models.heads.transformer import DecoderOutput
from sed.models.network import ModelOutput, Network

STUDENT, TEACHER = 0, 1
VALID = "valid_mask"


class StepOutputs:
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
