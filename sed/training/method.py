"""What the loop needs of the thing that it trains."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from sed.data.batches import Batch


class Validation(NamedTuple):
    score: float
    """Higher is better."""
    metrics: dict[str, float]


class Method(nn.Module):
    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """The loss's terms. Summed over the pieces of a global batch they give its loss."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Called after each update; the first is step 1."""

    def candidates(self) -> dict[str, nn.Module]:
        """The networks that compete to be the phase's result."""
        raise NotImplementedError

    def validate(self, network: Any) -> Validation:
        raise NotImplementedError

    def restart_from(self, weights: dict[str, Tensor]) -> None:
        for network in self.candidates().values():
            network.load_state_dict(weights)
