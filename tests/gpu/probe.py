"""Print how many rehearsals this machine can run side by side, or say that it has no GPU."""

import os

import torch

from sed.errors import UserError
from sed.program import run_program
from sed.training.devices import GIB, choose_device


def main():
    if (device := choose_device(-1)) == "cpu":
        raise UserError(f"these tests need a GPU, and torch {torch.__version__} finds none")
    free, _ = torch.cuda.mem_get_info(device)
    print(max(1, min(free // (15 * GIB), len(os.sched_getaffinity(0)) // 3)))


if __name__ == "__main__":
    run_program(main)
