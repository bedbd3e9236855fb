"""What the loop needs of the thing that it trains."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from sed.data.batches import Batch, Batches


class Validation(NamedTuple):
    score: float
    """Higher is better."""
    metrics: dict[str, float]


class Validator(Protocol):
    """Validation in two parts, so that processes can share the first."""

    def predict(self, network: Any, rank: int, size: int) -> Any:
        """Run the network on the share of process `rank` of `size`. A signal may cut it short."""

    def score(self, shares: list[Any]) -> Validation:
        """The result from every process's share, the same however many there are."""


class Method(nn.Module):
    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """The loss's terms. Summed over the micro-batches of a global batch they give its loss."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def fit(self, batches: Batches) -> None:
        """Called before the first step, on one process, to learn what needs no gradient."""

    def after_step(self, step: int) -> None:
        """Called after each update; the first is step 1."""

    def candidates(self) -> dict[str, nn.Module]:
        """The networks that compete to be the phase's result."""
        raise NotImplementedError

    def restart_from(self, weights: dict[str, Tensor]) -> None:
        raise NotImplementedError
