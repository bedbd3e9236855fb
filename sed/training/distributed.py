"""The processes that train together: one, or those that torchrun started."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from sed.errors import UserError
from sed.training.devices import usable_gpu

Result = TypeVar("Result")
# The others wait while the main process scores a validation or fills the feature cache.
PATIENCE = timedelta(hours=6)
# Seconds that every process has, after one has failed, to say why and to end by itself.
GRACE_SECONDS = 10


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, value: Result) -> list[Result]:
        """Every process's `value`, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(sent := tensor.contiguous(), src=0)
            tensor.copy_(sent)

    def on_main(self, work: Callable[[], Result]) -> Result:
        """The main process does `work`; everyone gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except UserError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]


@contextmanager
def distributed_context(use_gpu: bool) -> Iterator[DistributedContext]:
    device = usable_gpu(int(os.environ.get("LOCAL_RANK", 0))) if use_gpu else torch.device("cpu")
    if not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    distributed.init_process_group("nccl" if use_gpu else "gloo", timeout=PATIENCE)
    with _ending_together():
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    # Not after a failure: with NCCL this waits for the others, and the error would never show.
    distributed.destroy_process_group()


@contextmanager
def _ending_together() -> Iterator[None]:
    """When one process fails, an alarm ends each that is still there after GRACE_SECONDS.

    A process that waits in NCCL for one that is gone runs no signal handler of Python's.
    """
    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    key, done = f"failed {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", threading.Event()

    def watch() -> None:
        with suppress(distributed.DistError):  # The store goes with its node.
            while not store.check([key]):
                if done.wait(1):
                    return
        signal.alarm(GRACE_SECONDS)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except Exception:
        signal.alarm(GRACE_SECONDS)
        with suppress(distributed.DistError):
            store.set(key, "")
        raise
    finally:
        done.set()
        watcher.join()
