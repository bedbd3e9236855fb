"""What the methods share: a network whose parts each have a rate or are frozen."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.data.augment import shift_and_mix
from sed.data.batches import Batch
from sed.models.network import Network
from sed.training.method import Method


class NetworkMethod(Method):
    def __init__(self, network: Network, phase: Phase, frozen: list[nn.Module]) -> None:
        super().__init__()
        self.network, self.phase = network, phase
        rates = {
            network.encoder: phase.optimisation.encoder_lr,
            network.context: phase.optimisation.context_lr,
        }
        self.frozen = [*frozen, *(part for part, rate in rates.items() if rate == 0)]
        for part in self.frozen:
            part.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen:  # Its batch statistics are frozen too.
            part.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        settings, encoder = self.phase.optimisation, self.network.encoder
        rates = dict.fromkeys(self.parameters(), settings.lr)
        rates |= dict.fromkeys(self.network.context.parameters(), settings.context_lr)
        rates |= dict.fromkeys(encoder.parameters(), settings.encoder_lr)
        rates |= dict.fromkeys(
            encoder.top_parameters(), settings.encoder_lr * settings.encoder_top_scale
        )
        groups: dict[float, list[nn.Parameter]] = {}
        for weight, rate in rates.items():
            if weight.requires_grad:
                groups.setdefault(rate, []).append(weight)
        return [{"params": weights, "lr": rate} for rate, weights in groups.items()]

    def candidates(self) -> dict[str, nn.Module]:
        return {"student": self.network}

    @torch.no_grad()
    def features(self, batch: Batch) -> Tensor:
        """(batch, rows, hops), shifted and mixed as the labels are."""
        front_end = self.network.front_end
        loaded = [front_end(batch.waveforms, batch.draws.jitter)] if len(batch.waveforms) else []
        loaded += [batch.cached.float()] if len(batch.cached) else []
        features = torch.cat(loaded) if len(loaded) > 1 else loaded[0]
        return shift_and_mix(features, batch.draws)
