"""Try a preset's every stage for a few steps, on generated audio; download and keep nothing.

It prints the device, the precision, peak memory, and the time and disk that the whole run needs.
`./run.sh --rehearse true` gives the options.
"""

import argparse
import logging
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sed.cli.configs import add_folders
from sed.cli.hardware import count_gpus, keep_freed_memory
from sed.cli.options import Parser, boolean, positive_int


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--preset", type=Path, required=True, help="a folder of conf/")
    add("--local", type=Path, required=True, help="the corpus's local/")
    add("--exp", type=Path, required=True, help="the real run's experiment; only looked at")
    add_folders(parser)
    add("--test_sets", nargs="+", required=True, help="the sets that the real run decodes")
    add("--corpus", type=Path, help="the corpus, where it is on disk already")
    add("--train_args", default="", help="as run.sh's")
    add("--decode_args", default="", help="as run.sh's")
    add("--seed", type=int)
    add("--init_model", type=Path, help="the real run fine-tunes this exported model")
    add("--ngpu", type=int, default=-1, help="a node's GPUs in the real run (default: all here)")
    add("--num_nodes", type=positive_int, default=1)
    add(
        "--preflight",
        type=boolean,
        default=False,
        help="true: train nothing, but fetch the pretrained weights and warn of disk and time",
    )


def run(options: argparse.Namespace) -> None:
    from sed.cli.forecast import preflight, rehearse
    from sed.cli.trial import Recipe

    keep_freed_memory()
    if options.ngpu < 0:
        options.ngpu = count_gpus(options.ngpu)
    with ExitStack() as stack:
        # The scratch folder holds gigabytes, and must go on SIGTERM too.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, before)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sed-rehearsal-")))
        log = logging.getLogger("sed")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.WARNING)
        (preflight if options.preflight else rehearse)(Recipe(options), scratch)
