"""The base of the encoders that Schmid et al. (2025) trained on AudioSet's strong labels."""

from pathlib import Path
from typing import ClassVar

from torch import Tensor

from sed.models.encoders.base import Encoder, read_tensors

HOP = 160
HOPS_PER_STEP = 4


class StrongEncoder(Encoder):
    defaults = {"sample_rate": 16000}
    step_seconds = 0.04
    prefix: ClassVar[str]
    """Of the encoder's tensors in the published file."""

    def load_published(self, path: Path) -> None:
        tensors = read_tensors(path)
        tensors = tensors.get("model", tensors)  # Microsoft's files have settings beside them.
        heads = ("strong_head.", "weak_head.", "predictor.")
        own = {
            k.removeprefix(self.prefix): v for k, v in tensors.items() if not k.startswith(heads)
        }
        self.load_state_dict(self.converted(own))

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published tensors, under this module's names and in its shapes."""
        raise NotImplementedError

    @staticmethod
    def read_classifier(path: Path) -> dict[str, Tensor]:
        """The published linear layer from a frame to the logits of its 447 classes."""
        tensors = read_tensors(path)
        return {kind: tensors[f"strong_head.{kind}"] for kind in ("weight", "bias")}
