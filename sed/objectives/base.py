"""The base of the objectives."""

from collections.abc import Collection, Mapping

from torch import Tensor, nn

from sed.config import Phase, Settings, setting
from sed.config.parts import Part
from sed.data.batches import Batch, Batches
from sed.data.store import AudioStore
from sed.data.stored_frames import FrameLabeller
from sed.models.network import Network
from sed.objectives.outputs import StepOutputs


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


class ClipObjective(Objective):
    """The base of the losses with terms for a whole clip."""

    class Options(Settings):
        pooled_weight: float = setting(0.5, "of the pooled frame scores")
        tagging_weight: float = setting(2.0, "of the tagging head")
        tag_strong_clips: bool = setting(False, "strong clips give tags even beside weak ones")

    def mean_over_tagged(self, errors: Tensor, batch: Batch) -> Tensor:
        """`errors` is (batch, classes), and weighted already."""
        tagged, total = batch.targets.weak, batch.totals["weak"]
        if self.options.tag_strong_clips or not total:
            tagged, total = tagged + batch.targets.strong, total + batch.totals["strong"]
        return mean_over(errors, tagged, total)
