"""One optimiser step on a global batch, with its compilation and its schedule."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sed.config.parts import part_class
from sed.data.batches import Batch
from sed.errors import UserError
from sed.training.devices import first_line, precision_on
from sed.training.distributed import DistributedContext
from sed.training.optimisers import optimisers_of
from sed.training.task import Task

log = logging.getLogger(__name__)


class Updater:
    def __init__(self, task: Task, world: DistributedContext, fast: bool = True) -> None:
        self.task, self.settings, self.world = task, task.settings, world
        groups = task.parameter_groups()
        self.parameters = [weight for group in groups for weight in group["params"]]
        self.optimisers = optimisers_of(task.phase, groups, fused=fast)
        self.schedule = part_class(self.settings.schedule, "schedule")(task.phase)
        self.shared = None
        if world.size > 1:
            self.shared = DistributedDataParallel(task, find_unused_parameters=True)
        size = sum(weight.numel() for weight in task.network.parameters())
        self.precision = precision_on(world.device, self.settings.precision, fast, size)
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
                self.task, lambda: self._terms(self.task, micro_batches[0], progress)["loss"]
            )
        seeds = np.random.SeedSequence((self.settings.seed, step, self.world.rank))
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.task.zero_grad()
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.world.device))
        for batch in micro_batches:
            last = batch is micro_batches[-1]
            alone = self.shared.no_sync() if self.shared and not last else nullcontext()
            with alone, nullcontext() if self.compiled else eager():
                terms = self._terms(self.shared or self.task, batch, progress)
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
        factor = float(self.schedule.factor(progress))
        if not 0 <= factor < math.inf:
            raise UserError(f"schedule {self.settings.schedule} gives {factor} at {progress:.3g}")
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * factor
            with self.autocast():  # For Muon's matrix products.
                optimiser.step()
        self.task.after_step(step + 1)
        return figures | {"lr": self.settings.lr * factor}


def eager() -> AbstractContextManager[None]:
    """Inside, compiled blocks run as they are written."""
    return torch.compiler.set_stance("force_eager")


def compile_blocks(model: nn.Module, loss: Callable[[], Tensor]) -> bool:
    """Compile each submodule whose class has `compilable = True`; return whether they run.

    Compilation is lazy, and that of the backward pass too, so `loss` is computed and
    differentiated once as a trial. That leaves the model's buffers and gradients as they were.
    """
    blocks = [module for module in model.modules() if getattr(module, "compilable", False)]
    if not blocks:
        return False
    buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        for block in blocks:
            block.compile()
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        torch.autograd.grad(loss(), trained, allow_unused=True)
    except Exception as error:  # A fault that is not the compiler's shows again in the step.
        cause = first_line(getattr(error, "inner_exception", error))
        log.warning("Compilation failed (%s): going on in eager mode", cause)
        return False
    finally:
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(before)
    log.info("Compiled %d blocks", len(blocks))
    return True
