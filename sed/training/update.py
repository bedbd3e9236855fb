"""One optimiser step on a global batch."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from sed.config import Optimisation
from sed.data.batches import Batch
from sed.training import muon
from sed.training.compilation import compile_blocks, eager
from sed.training.devices import parameters_of, precision_on
from sed.training.distributed import DistributedContext
from sed.training.method import Method
from sed.training.schedules import rate_factor


class Updater:
    def __init__(
        self, method: Method, settings: Optimisation, world: DistributedContext, fast: bool = True
    ) -> None:
        self.method, self.settings, self.world = method, settings, world
        groups = method.parameter_groups()
        self.parameters = [weight for group in groups for weight in group["params"]]
        self.optimisers = _optimisers(groups, settings, fused=fast)
        self.shared = None
        if world.size > 1:
            self.shared = DistributedDataParallel(method, find_unused_parameters=True)
        self.precision = precision_on(world.device, settings.precision, fast, parameters_of(method))
        # None until the first step has tried it.
        self.compiled = None if fast and world.device.type == "cuda" else False

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.world.device.type, torch.bfloat16, self.precision == "bfloat16")

    def _terms(self, model: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        with self.autocast():
            terms = model(batch.to(self.world.device), progress)
        return terms | {"loss": sum(terms.values())}

    def gradient(
        self, micro_batches: Sequence[Batch], step: int, progress: float
    ) -> dict[str, Tensor]:
        """Leave the global batch's gradient on the parameters; return this process's terms."""
        if self.compiled is None:
            self.compiled = compile_blocks(
                self.method, lambda: self._terms(self.method, micro_batches[0], progress)["loss"]
            )
        seeds = np.random.SeedSequence((self.settings.seed, step, self.world.rank))
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.method.zero_grad()
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.world.device))
        for batch in micro_batches:
            last = batch is micro_batches[-1]
            alone = self.shared.no_sync() if self.shared and not last else nullcontext()
            with alone, nullcontext() if self.compiled else eager():
                terms = self._terms(self.shared or self.method, batch, progress)
                # DistributedDataParallel averages over processes, and micro-batches must add up.
                (terms["loss"] * self.world.size).backward()
            for name, value in terms.items():
                totals[name] = totals[name] + value.detach()
        return totals

    def step(self, micro_batches: Sequence[Batch], step: int, progress: float) -> dict[str, float]:
        """Update the weights; raise FloatingPointError first if that would spoil them."""
        terms = self.gradient(micro_batches, step, progress)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm or math.inf)
        values = self.world.total(torch.stack([*terms.values(), norm / self.world.size]))
        figures = dict(zip([*terms, "gradient_norm"], values.tolist(), strict=True))
        if spoilt := [name for name, value in figures.items() if not math.isfinite(value)]:
            raise FloatingPointError(", ".join(spoilt))
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate_factor(self.settings, progress)
            with self.autocast():  # For Muon's matrix products.
                optimiser.step()
        self.method.after_step(step + 1)
        return figures


def _optimisers(
    groups: list[dict[str, Any]], settings: Optimisation, fused: bool
) -> list[Optimizer]:
    def share(for_muon: bool) -> list[dict[str, Any]]:
        def belongs(weight: Tensor) -> bool:
            return for_muon == (settings.optimiser == "muon" and muon.suits(weight))

        return [
            group | {"params": list(filter(belongs, group["params"])), "peak_lr": group["lr"]}
            for group in groups
        ]

    if settings.optimiser == "sgd":
        decay = settings.weight_decay
        return [torch.optim.SGD(share(False), momentum=0.9, weight_decay=decay, nesterov=True)]
    adamw = torch.optim.AdamW(share(False), weight_decay=settings.weight_decay, fused=fused)
    return [adamw, muon.Muon(share(True), settings.weight_decay)]
