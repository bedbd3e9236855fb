"""Choosing the device, and starting one process for each."""

import os
import sys

from sed.cli.options import Parser
from sed.errors import UserError


def add_gpu_option(parser: Parser) -> None:
    parser.add_argument("--ngpu", type=int, default=-1, help="GPUs to use on a node (default: all)")


def count_gpus(asked: int) -> int:
    import torch

    present = torch.cuda.device_count()
    if asked > present:
        raise UserError(f"--ngpu is {asked}, and this machine shows {present} GPUs")
    return present if asked < 0 else asked


def become_torchrun(processes: int, nodes: int, rendezvous: str | None) -> None:
    """Run this command again, under torchrun. Returns only where that is done or not needed."""
    if processes * nodes == 1 or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    meeting = ["--standalone", "--local-addr=127.0.0.1"]
    if nodes > 1:
        if not rendezvous:
            raise UserError(
                "several nodes need Slurm in cmd.sh, or SED_RENDEZVOUS=HOST:PORT on each"
            )
        meeting = [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={rendezvous}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    os.execv(sys.executable, [*launcher, *meeting, "-m", "sed", "--", *sys.argv[1:]])
