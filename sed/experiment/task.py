"""What a phase trains: a network, perhaps its teacher, and any number of objectives."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

from torch import Tensor, nn

from sed.config import Phase
from sed.config.parts import part_class
from sed.data.batches import Batch
from sed.data.store import AudioStore
from sed.data.stored_frames import FrameLabeller
from sed.errors import UserError
from sed.models.front_ends.base import FrontEnd
from sed.models.network import Network
from sed.objectives.base import Objective
from sed.objectives.outputs import StepOutputs
from sed.training.ema import update_teacher
from sed.training.method import Method


class Task(Method):
    def __init__(self, network: Network, phase: Phase) -> None:
        super().__init__()
        self.network, self.settings = network, phase.optimisation
        self.weighted = [_weighted(entry, phase, network) for entry in phase.curriculum.objectives]
        self.objectives = nn.ModuleList(objective for objective, _ in self.weighted)
        self.labellers: dict[str, FrameLabeller] = {}
        self.supervised = any(objective.supervised for objective, _ in self.weighted)
        trained = {part for objective, _ in self.weighted for part in objective.trains(network)}
        trained -= {part for part, rate in self._rates().items() if rate == 0}
        self.frozen = [
            part.requires_grad_(False) for part in network.children() if part not in trained
        ]
        if network.encoder not in trained:
            network.cache_encoder()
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

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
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
        groups: dict[float, list[nn.Parameter]] = {}
        for weight, rate in rates.items():
            if weight.requires_grad:
                groups.setdefault(rate, []).append(weight)
        return [{"params": weights, "lr": rate} for rate, weights in groups.items()]

    def after_step(self, step: int) -> None:
        if self.teacher is not None:
            update_teacher(self.teacher, self.network, step, self.settings.ema)

    def candidates(self) -> dict[str, nn.Module]:
        if self.teacher is None:
            return {"student": self.network}
        networks = {"student": self.network, "teacher": self.teacher}
        return {name: networks[name] for name in self.settings.select_from}

    def restart_from(self, weights: dict[str, Tensor]) -> None:
        for network in filter(None, (self.network, self.teacher)):
            network.load_state_dict(weights)

    def _rates(self) -> dict[nn.Module, float]:
        network, settings = self.network, self.settings
        return {network.context: settings.context_lr, network.encoder: settings.encoder_lr}


def _weighted(entry: str, phase: Phase, network: Network) -> tuple[Objective, float]:
    name, _, weight = entry.partition("=")
    try:
        factor = float(weight or 1)
    except ValueError:
        raise UserError(f"objectives has {entry!r}: write NAME or NAME=WEIGHT") from None
    objective = part_class(name, "objective", "pretext")(phase, network)
    objective.name = name  # type: ignore[misc]  # A user's class has none of its own.
    return objective, factor
