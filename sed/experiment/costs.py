"""What a phase costs in arithmetic and disk, counted without doing the arithmetic."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import flop_registry

from sed.data.sources import parse_batch
from sed.experiment.building import Job, build, build_validator, open_stores
from sed.experiment.sizes import CorpusSize, Recordings
from sed.experiment.validation import PretextValidator
from sed.training.devices import parameters_of, precision_on
from sed.training.distributed import DistributedContext

aten = torch.ops.aten
# torch has formulas for the GPUs' fused attention only.
FORMULAS = flop_registry | {
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[
        aten._scaled_dot_product_flash_attention
    ],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
}


@dataclass(frozen=True)
class PhaseCost:
    """Of `job` on `corpus`. FLOPs are those of matrix products, convolutions and attention."""

    job: Job
    corpus: CorpusSize
    clip_flops: float
    """Forward and backward, for one clip of a batch."""
    window_flops: float
    """For one window of a validation."""
    pretext: bool
    candidates: int
    parameters: int
    disk_bytes: float

    def precision(self, device: torch.device) -> str:
        setting = self.job.phase.optimisation.precision
        return precision_on(device, setting, self.job.run.fast, self.parameters)

    @property
    def batch_size(self) -> int:
        return sum(spec.clips for spec in parse_batch(self.job.phase.optimisation.batch))

    @property
    def training_flops(self) -> float:
        return self.job.phase.optimisation.max_steps * self.batch_size * self.clip_flops

    @property
    def validation_flops(self) -> float:
        settings = self.job.phase.optimisation
        # A restart validates too, unless it falls on a validation.
        parts = settings.validations, settings.restarts + 1
        times = max(1, min(settings.max_steps, sum(parts) - math.gcd(*parts)))
        recordings = self.corpus.of_set(settings.valid_set, self.job.run.valid_pattern)
        return times * self.candidates * self._inference_flops(recordings)

    def decoding_flops(self, sets: Sequence[str]) -> float:
        return sum(self._inference_flops(self.corpus.of_set(name)) for name in sets)

    def _inference_flops(self, recordings: list[Recordings]) -> float:
        system, windows = self.job.phase.system, 0.0
        if self.pretext:
            return self.window_flops * sum(some.windows(system, 0) for some in recordings)
        if "detection" in system.tasks:
            overlap = self.job.decoding.window_overlap
            windows += sum(some.windows(system, overlap) for some in recordings)
        if "recognition" in system.tasks:
            windows += sum(some.segment_views(system) for some in recordings)
        return self.window_flops * windows


def count_cost(job: Job, sample: Job, corpus: CorpusSize) -> PhaseCost:
    """`sample` is `job` from random weights, validating on one window with at most one segment."""
    stores, world = open_stores(sample), DistributedContext(torch.device("cpu"))
    with _CountingOnly(), patch("sed.experiment.building.STATISTICS_CLIPS", 1):
        method, batches = build(sample, stores, world)
        validator = build_validator(sample, stores, method)
    networks = list(method.candidates().values())
    with _CountingOnly() as step:
        terms = method.train()(batches[0, 0, 1], 1)
        torch.autograd.backward(sum(terms.values(), torch.zeros(())))
    method.eval()
    with torch.no_grad(), _CountingOnly() as validation:
        validator.predict(networks[0], 0, 1)
    pretext = isinstance(validator, PretextValidator)
    passes = 1 if pretext else len(job.phase.system.tasks)
    best = len(networks) * _bytes(networks[0].state_dict().values())
    moments = 2 * _bytes(weight for weight in method.parameters() if weight.requires_grad)
    checkpoint = _bytes(method.state_dict().values()) + moments + best
    return PhaseCost(
        job,
        corpus,
        step.flops / batches.size,
        validation.flops / passes,
        pretext,
        len(networks),
        parameters_of(method),
        2 * checkpoint + best,
    )


def cpu_flops_per_second(precision: str) -> float:
    """Of a large matrix product, which no network's step outruns."""
    matrix, times = torch.ones(1024, 1024, dtype=getattr(torch, precision)), []
    for _ in range(5):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(times)


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


class _CountingOnly(TorchDispatchMode):
    """Counts by FlopCounterMode's formulas. What it counts is not computed, but comes out as zeros.

    All else runs as usual, so code that reads values or draws numbers works, as on the meta
    device it would not.
    """

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (formula := FORMULAS.get(func.overloadpacket)) is None:
            return func(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, lambda x: x.to("meta"), (args, kwargs))
        shapes = func(*args, **kwargs)
        self.flops += formula(*args, **kwargs, out_val=shapes)
        return tree_map_only(Tensor, lambda x: torch.zeros_like(x, device="cpu"), shapes)
