"""Run under torchrun by test_scale_out.py: saves the gradient of each case's global batch."""

import json
import sys

import torch
from support import built

from sed.training.team import join_team
from sed.training.update import Updater


def gradient(arguments, team, accumulate=1):
    job, method, batches = built(arguments, team)
    updater = Updater(
        method.to(team.device).eval(), job.phase.optimisation, team
    )  # eval: batch norm aside.
    pieces = [
        batches[2, team.rank * accumulate + n, team.size * accumulate] for n in range(accumulate)
    ]
    updater.gradient(pieces, 2, 0.5)
    return {
        name: weight.grad for name, weight in method.named_parameters() if weight.grad is not None
    }


if __name__ == "__main__":
    with join_team(use_gpu=False) as team:
        found = {
            name: gradient(case, team, accumulate=2)
            for name, case in json.loads(sys.argv[1]).items()
        }
        if team.leads:
            torch.save(found, sys.argv[2])
