"""Optimisers, and the schedule of their rates."""

import ast
import math
from typing import Any

import torch
from torch.optim import Optimizer

from sed.config import FRACTION, Phase, Settings, setting
from sed.config.parts import Part, part_class
from sed.config.training import ramp
from sed.errors import UserError
from sed.training import muon

Groups = list[dict[str, Any]]


class Optimiser(Part):
    """What builds torch's optimisers. As it stands, it builds the one that `optimiser` names."""

    kind = "optimiser"

    class Options(Settings):
        optimiser_args: tuple[str, ...] = setting(
            ("none",), "further arguments of torch's optimiser, such as eps=1e-6 betas=0.9,0.99"
        )

    def __init__(self, phase: Phase, fused: bool = False) -> None:
        self.chosen, self.fused = phase.optimisation.optimiser, fused
        self.options = self.Options.of(phase.options)

    def build(self, groups: Groups) -> list[Optimizer]:
        """Each group has `params`, its peak `lr` and `weight_decay`. Checkpoints keep the state."""
        return [self.make(part_class(self.chosen, "optimiser"), groups)]

    def make(self, optimiser: Any, groups: Groups, **arguments: Any) -> Optimizer:
        """`optimiser(groups, **arguments)`, with `optimiser_args` too."""
        given = [entry.partition("=") for entry in self.options.optimiser_args if entry != "none"]
        try:
            arguments |= {name: ast.literal_eval(value) for name, _, value in given}
            if shadowed := arguments.keys() & groups[0].keys():
                raise ValueError(f"{min(shadowed)} is a key of its own")
            return optimiser(groups, **arguments)
        except (TypeError, ValueError, SyntaxError) as error:
            raise UserError(
                f"optimiser {self.chosen} cannot be built ({error}): see optimiser_args, "
                "which takes NAME=VALUE as Python writes it"
            ) from error


class AdamW(Optimiser):
    name = "adamw"

    def build(self, groups: Groups) -> list[Optimizer]:
        return [self.make(torch.optim.AdamW, groups, fused=self.fused)]


class MuonWithAdamW(AdamW):
    name = "muon"

    def build(self, groups: Groups) -> list[Optimizer]:
        rest, matrices = (
            [g | {"params": [w for w in g["params"] if muon.suits(w) == suits]} for g in groups]
            for suits in (False, True)
        )
        return [*super().build(rest), muon.Muon(matrices, weight_decay=0)]


class NesterovSgd(Optimiser):
    name = "sgd"

    def build(self, groups: Groups) -> list[Optimizer]:
        return [self.make(torch.optim.SGD, groups, momentum=0.9, nesterov=True)]


def optimisers_of(phase: Phase, groups: Groups, fused: bool) -> list[Optimizer]:
    part = part_class(phase.optimisation.optimiser, "optimiser")
    optimisers = (part if issubclass(part, Optimiser) else Optimiser)(phase, fused).build(groups)
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["peak_lr"] = group["lr"]
    return optimisers


class Schedule(Part):
    """What multiplies every learning rate. It keeps no state, so a resumed run has the same."""

    kind = "schedule"

    def __init__(self, phase: Phase) -> None:
        self.options = self.Options.of(phase.options)

    def factor(self, progress: float) -> float:
        """`progress` is 0 at the first step, and 1 at the planned last and after it."""
        raise NotImplementedError


class Ramps(Schedule):
    name = "ramps"

    class Options(Settings):
        warmup: float = setting(0.0, "the rate rises until here", within=FRACTION)
        warmup_shape: str = setting("linear", "a line, or exp(-5(1-u)²)", ("linear", "exponential"))
        warmup_from: float = setting(
            0.1, "the line starts at this share of the peak", within=FRACTION
        )
        decay_from: float = setting(1.0, "the rate falls from here", within=FRACTION)
        decay_shape: str = setting("cosine", "how it falls", ("cosine", "gaussian", "step"))
        decay_to: float = setting(0.02, "to this fraction of the peak", within=(1e-6, 1))
        final_from: float = setting(1.0, "from here the rate drops again", within=FRACTION)
        final_to: float = setting(0.01, "to this fraction of the peak", within=(1e-6, 1))

    def factor(self, progress: float) -> float:
        options = self.options
        rise = ramp(options.warmup_shape, progress, options.warmup)
        if options.warmup_shape == "linear":
            rise = options.warmup_from + (1 - options.warmup_from) * rise
        if progress >= options.final_from and options.final_from < 1:
            return rise * options.final_to
        if progress < options.decay_from or options.decay_from == 1:
            return rise
        done, last = (progress - options.decay_from) / (1 - options.decay_from), options.decay_to
        if options.decay_shape == "gaussian":
            return rise * last ** (done**2)  # exp(-k·u²), with k = -ln(last)
        if options.decay_shape == "step":
            return rise * last
        return rise * (last + (1 - last) * (1 + math.cos(math.pi * done)) / 2)
