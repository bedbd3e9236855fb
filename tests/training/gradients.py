"""Run under torchrun by test_scale_out.py: saves the gradient of each case's global batch."""

import json
import sys

import torch
from support import built

from sed.training.distributed import distributed_context
from sed.training.update import Updater


def gradient(arguments, world, accumulate=1):
    _, method, batches = built(arguments, world)
    updater = Updater(method.to(world.device).eval(), world)  # eval: batch norm aside.
    micro_batches = [
        batches[2, world.rank * accumulate + n, world.size * accumulate] for n in range(accumulate)
    ]
    updater.gradient(micro_batches, 2, 0.5)
    return {
        name: weight.grad for name, weight in method.named_parameters() if weight.grad is not None
    }


if __name__ == "__main__":
    with distributed_context(use_gpu=False) as world:
        found = {
            name: gradient(case, world, accumulate=2)
            for name, case in json.loads(sys.argv[1]).items()
        }
        if world.is_main:
            torch.save(found, sys.argv[2])
