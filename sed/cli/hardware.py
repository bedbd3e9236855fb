"""Using the machine: its devices, its memory, and one process for each GPU."""

import ctypes
import os
import platform
import sys

from sed.cli.options import Parser
from sed.errors import UserError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From malloc.h.


def add_gpu_option(parser: Parser) -> None:
    parser.add_argument("--ngpu", type=int, default=-1, help="GPUs to use on a node (default: all)")


def keep_freed_memory() -> None:
    """Else glibc hands each large tensor back to the kernel, and pays for new pages."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def become_torchrun(processes: int, nodes: int) -> None:
    """Run this command again, under torchrun. Returns only where that is done or not needed."""
    if processes * nodes == 1 or under_torchrun():
        return
    meeting = ["--standalone", "--local-addr=127.0.0.1"]
    if nodes > 1:
        if not (rendezvous := os.environ.get("SED_RENDEZVOUS")):
            raise UserError(
                "several nodes need Slurm in cmd.sh, or SED_RENDEZVOUS=HOST:PORT on each"
            )
        meeting = [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={rendezvous}"]
    # After a signal, torchrun would else kill a process that takes 30 s to save. Since 2.12.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "240")
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    os.execv(sys.executable, [*launcher, *meeting, "-m", "sed", "--", *sys.argv[1:]])
