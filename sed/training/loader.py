"""This process's micro-batches, step by step, from workers that never outlive the loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader

from sed.config import Run
from sed.data.batches import Batch, Batches
from sed.errors import UserError
from sed.training.distributed import DistributedContext
from sed.training.interrupts import ignore_signals

WORKERS_PER_GPU = 4


@contextmanager
def micro_batches_of(
    batches: Batches, steps: range, run: Run, world: DistributedContext
) -> Iterator[Iterator[list[Batch]]]:
    """Yield an iterator with a list of `run.accumulate` micro-batches for each step."""
    each, on_gpu = run.accumulate, world.device.type == "cuda"
    if batches.size < each * world.size:
        raise UserError(
            f"a batch of {batches.size} clips cannot be cut into {each * world.size} "
            "micro-batches: use fewer processes, or a lower accumulate"
        )
    workers = run.workers if run.workers >= 0 else WORKERS_PER_GPU * on_gpu
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=(
            (step, world.rank * each + n, world.size * each) for step in steps for n in range(each)
        ),
        num_workers=workers,
        pin_memory=on_gpu,
        worker_init_fn=ignore_signals,
        # A forked worker would hold the experiment's lock after this process is killed.
        multiprocessing_context="spawn" if workers else None,
        generator=torch.Generator(),
    )
    loaded: Any = iter(loader)
    try:
        yield (list(islice(loaded, each)) for _ in steps)
    finally:
        # Left alone, Python would end by sending the workers SIGTERM and waiting for ever.
        if workers:
            loaded._shutdown_workers()
            for worker in loaded._workers:
                worker.kill()
