"""Try a preset's every stage for a few steps, on generated audio; download and keep nothing.

It prints the device, each phase's precision and peak memory, and the time and disk that training
needs. `./run.sh --rehearse true` gives the options.
"""

import argparse
import logging
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sed.cli.configs import add_folders
from sed.cli.options import Parser, boolean, positive_int

log = logging.getLogger(__name__)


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
        help="true: train nothing, but fetch the pretrained weights and warn if there is no GPU",
    )


def run(options: argparse.Namespace) -> None:
    from sed.experiment.rehearsal import Recipe, fetch_weights, rehearse
    from sed.training.devices import count_gpus

    recipe = Recipe(options)
    if options.ngpu < 0:
        options.ngpu = count_gpus(options.ngpu)
    if not options.ngpu and options.preset.name != "small":
        log.warning(
            "No GPU is in use, and on a CPU a published system can take weeks: "
            "--rehearse true measures that. --preset small is the same method, sized for a CPU"
        )
    if options.preflight:
        fetch_weights(recipe)
        return
    with ExitStack() as stack:
        # The scratch folder holds gigabytes, and must go on SIGTERM too.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, before)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="sed-rehearsal-"))
        rehearse(recipe, Path(scratch))
    print("The rehearsal passed; nothing was kept")
