"""What a phase trains: a network, perhaps its teacher, and any number of objectives."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.config.parts import part_class
from sed.data.batches import Batch, Batches
from sed.data.store import AudioStore
from sed.data.stored_frames import FrameLabeller
from sed.errors import UserError
from sed.models.encoders.base import Encoder
from sed.models.front_ends.base import FrontEnd
from sed.models.lora import add_lora
from sed.models.network import Network
from sed.objectives.base import Objective, StepOutputs


class Task(nn.Module):
    def __init__(self, network: Network, phase: Phase) -> None:
        super().__init__()
        self.network, self.phase, self.settings = network, phase, phase.optimisation
        self.weighted = [_weighted(entry, phase, network) for entry in phase.curriculum.objectives]
        # Checkpoints number the objectives, and `pooled`, which has no state, came later than they.
        self.objectives = nn.ModuleList(one for one, _ in self.weighted if one.name != "pooled")
        self.labellers: dict[str, FrameLabeller] = {}
        self.supervised = any(objective.supervised for objective, _ in self.weighted)
        trained = {part for objective, _ in self.weighted for part in objective.trains(network)}
        trained -= {part for part, rate in self._rates().items() if rate == 0}
        self.frozen = [
            part.requires_grad_(False) for part in network.children() if part not in trained
        ]
        if network.encoder not in trained:
            network.cache_encoder()
        elif self.settings.lora_rank:
            add_lora(network.encoder, self.settings.lora_rank)
        self.teacher: Network | None = None
        if self.settings.ema and self.supervised:
            shared = {id(part): part for part in network.modules() if isinstance(part, FrontEnd)}
            self.teacher = deepcopy(network, shared).requires_grad_(False)
            parts = zip(network.children(), self.teacher.children(), strict=True)
            self.frozen += [theirs for ours, theirs in parts if ours not in trained]
        elif self.supervised and "teacher" in self.settings.select_from:
            raise UserError("select_from teacher needs a teacher: set ema")

    def find_labellers(self, stores: Mapping[str, AudioStore]) -> None:
        for objective, _ in self.weighted:
            if labeller := objective.labeller(self.network, stores):
                self.labellers[objective.name] = labeller

    def fit(self, batches: Batches) -> None:
        """Before the first step, on one process: learn what needs no gradient."""
        for objective, _ in self.weighted:
            objective.fit(self.network, batches)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """The loss's terms. Summed over the micro-batches of a global batch they give its loss."""
        outputs = StepOutputs(self.network, self.teacher, batch, progress)
        terms: dict[str, Tensor] = {}
        for objective, weight in self.weighted:
            for name, value in objective(self.network, batch, outputs).items():
                terms[name] = weight * value + terms.get(name, 0)
        if not terms:
            raise UserError("the objectives give no loss for this network: add auto to them")
        return terms

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen:  # Its batch statistics are frozen too.
            part.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        settings = self.settings
        # Checkpoints hold the optimiser's state by position, so this order is part of their format.
        tokens = [weight for one in self.objectives for weight in one.parameters(recurse=False)]
        rates = dict.fromkeys([*tokens, *self.parameters()], settings.lr)
        for part, rate in self._rates().items():
            rates |= dict.fromkeys(part.parameters(), rate)
        top_rate = settings.encoder_lr * settings.encoder_top_scale
        rates |= dict.fromkeys(self.network.encoder.top_parameters(), top_rate)
        if settings.encoder_layer_scale != 1:
            for weight, depth in _depths(self.network.encoder).items():
                rates[weight] *= settings.encoder_layer_scale**depth
        decays = {}
        if settings.encoder_weight_decay >= 0:
            decays = dict.fromkeys(self.network.encoder.parameters(), settings.encoder_weight_decay)
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for weight, rate in rates.items():
            if weight.requires_grad:
                key = rate, decays.get(weight, settings.weight_decay)
                groups.setdefault(key, []).append(weight)
        return [
            {"params": weights, "lr": rate, "weight_decay": decay}
            for (rate, decay), weights in groups.items()
        ]

    def after_step(self, step: int) -> None:
        if self.teacher is not None:
            update_teacher(self.teacher, self.network, step, self.settings.ema)

    def candidates(self) -> dict[str, nn.Module]:
        """The networks that compete to be the phase's result."""
        if self.teacher is None:
            return {"student": self.network}
        networks = {"student": self.network, "teacher": self.teacher}
        return {name: networks[name] for name in self.settings.select_from}

    def restart_from(self, weights: dict[str, Tensor]) -> None:
        for network in filter(None, (self.network, self.teacher)):
            network.load_state_dict(weights)

    def _rates(self) -> dict[nn.Module, float]:
        network, settings = self.network, self.settings
        rates = {
            network.context: settings.context_lr,
            network.encoder: settings.encoder_lr,
            network.branch: settings.branch_lr,
            network.band_pooling: settings.projection_lr,
            network.projection: settings.projection_lr,
        }
        return {part: rate for part, rate in rates.items() if part is not None and rate >= 0}


def _depths(encoder: Encoder) -> dict[nn.Parameter, int]:
    """Blocks down from the last. What follows that has 0, and what precedes the first the most."""
    if not (stack := encoder.stack()):
        name = encoder.system.encoder
        raise UserError(f"encoder {name} has no stack of blocks: set encoder_layer_scale 1")
    depths = dict.fromkeys(encoder.parameters(), len(stack))
    depths |= dict.fromkeys(encoder.top_parameters(), 0)
    for depth, block in enumerate(reversed(stack)):
        depths |= dict.fromkeys(block.parameters(), depth)
    return depths


def _weighted(entry: str, phase: Phase, network: Network) -> tuple[Objective, float]:
    name, _, weight = entry.partition("=")
    try:
        factor = float(weight or 1)
    except ValueError:
        raise UserError(f"objectives has {entry!r}: write NAME or NAME=WEIGHT") from None
    objective = part_class(name, "objective", "pretext")(phase, network)
    objective.name = name  # A user's class has none of its own.
    return objective, factor


@torch.no_grad()
def update_teacher(teacher: nn.Module, student: nn.Module, step: int, decay: float) -> None:
    """A moving average: the plain mean of the steps so far, until `decay` forgets faster."""
    pairs: list[tuple[Tensor, Tensor]] = [
        (theirs, ours)
        for theirs, ours in zip(teacher.parameters(), student.parameters(), strict=True)
        if ours.requires_grad
    ]
    pairs += [
        (theirs, ours)
        for theirs, ours in zip(teacher.buffers(), student.buffers(), strict=True)
        if ours.is_floating_point()
    ]
    averages, latest = map(list, zip(*pairs, strict=True))
    torch._foreach_lerp_(averages, latest, 1 - min(1 - 1 / step, decay))
