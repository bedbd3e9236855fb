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
from sed.models import fast_path
from sed.training import muon
from sed.training.distributed import DistributedContext
from sed.training.method import Method
from sed.training.schedules import rate_factor


class Updater:
    def __init__(self, method: Method, settings: Optimisation, world: DistributedContext) -> None:
        self.method, self.settings, self.world = method, settings, world
        groups = method.parameter_groups()
        self.parameters = [weight for group in groups for weight in group["params"]]
        self.optimisers = _optimisers(groups, settings)
        self.shared = None
        if world.size > 1:
            self.shared = DistributedDataParallel(method, find_unused_parameters=True)
        has_bfloat16 = world.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        self.bfloat16 = settings.precision == "bfloat16" or (
            settings.precision == "auto" and has_bfloat16 and fast_path.enabled
        )

    def gradient(self, pieces: Sequence[Batch], step: int, progress: float) -> dict[str, Tensor]:
        """Leave the global batch's gradient on the parameters; return this process's terms."""
        seeds = np.random.SeedSequence((self.settings.seed, step, self.world.rank))
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.method.zero_grad()
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.world.device))
        for piece in pieces:
            alone = (
                self.shared.no_sync() if self.shared and piece is not pieces[-1] else nullcontext()
            )
            with alone:
                with torch.autocast(self.world.device.type, torch.bfloat16, self.bfloat16):
                    terms = (self.shared or self.method)(piece.to(self.world.device), progress)
                terms["loss"] = sum(terms.values())
                # DistributedDataParallel averages over processes, and the pieces must add up.
                (terms["loss"] * self.world.size).backward()
            for name, value in terms.items():
                totals[name] = totals[name] + value.detach()
        return totals

    def step(self, pieces: Sequence[Batch], step: int, progress: float) -> dict[str, float]:
        """Update the weights; raise FloatingPointError first if that would spoil them."""
        terms = self.gradient(pieces, step, progress)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm or math.inf)
        values = self.world.total(torch.stack([*terms.values(), norm / self.world.size]))
        figures = dict(zip([*terms, "gradient_norm"], values.tolist(), strict=True))
        if spoilt := [name for name, value in figures.items() if not math.isfinite(value)]:
            raise FloatingPointError(", ".join(spoilt))
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate_factor(self.settings, progress)
            optimiser.step()
        self.method.after_step(step + 1)
        return figures


def _optimisers(groups: list[dict[str, Any]], settings: Optimisation) -> list[Optimizer]:
    def share(for_muon: bool) -> list[dict[str, Any]]:
        def belongs(weight: Tensor) -> bool:
            return for_muon == (settings.optimiser == "muon" and muon.suits(weight))

        return [
            {
                "params": list(filter(belongs, group["params"])),
                "lr": group["lr"],
                "peak_lr": group["lr"],
            }
            for group in groups
        ]

    adamw = torch.optim.AdamW(
        share(False), weight_decay=settings.weight_decay, fused=fast_path.enabled
    )
    return [adamw, muon.Muon(share(True), settings.weight_decay)]
