"""Run one training phase, or go on with it.

`--PHASE.KEY VALUE`, such as `--pretrain.max_steps 0`, sets a key for that phase alone.
"""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from sed.cli.configs import ALL_GROUPS, add_folders, add_settings, read_settings
from sed.cli.hardware import add_gpu_option, become_torchrun, count_gpus, keep_freed_memory
from sed.cli.options import Parser, boolean, positive_int
from sed.config import Decoding, Phase, Run
from sed.errors import UserError

if TYPE_CHECKING:
    from sed.experiment.phase import Job


def add_options(parser: Parser) -> None:
    parser.add_argument("--exp", type=Path, required=True, help="the experiment's folder")
    parser.add_phase_option()
    add_folders(parser)
    add_start_options(parser)
    parser.add_argument("--force", type=boolean, default=False, help="move a differing phase aside")
    add_gpu_option(parser)
    parser.add_argument("--num_nodes", type=positive_int, default=1)
    add_settings(parser, ALL_GROUPS)


def add_start_options(parser: Parser) -> None:
    """What `--train_args` may hold besides settings."""
    parser.add_argument("--init_model", type=Path, help="fine-tune this exported model")
    parser.add_argument("--share", type=Path, help="keep phases here, for other experiments to use")
    parser.add_argument("--processes", type=positive_int, help="on a node (default: one per GPU)")


def read_phase(options: argparse.Namespace) -> tuple[Phase, Decoding, Run]:
    values = read_settings(options, ALL_GROUPS)
    if options.init_model:
        from sed.runtime.card import ModelCard

        card = ModelCard.read(options.init_model)
        theirs = card.system.method
        if (ours := values.get("method", theirs)) != theirs:
            raise UserError(
                f"{options.init_model} is a {theirs} model, and this recipe is {ours}'s: "
                f'take that method\'s folder, or insist with --train_args "--method {theirs}"'
            )
        values |= card.system.as_json() | {"init": ""}
    return Phase.of(values), Decoding.of(values), Run.of(values)


def job_of(options: argparse.Namespace) -> "Job":
    phase, decoding, running = read_phase(options)
    from sed.experiment.phase import Job

    return Job(
        phase,
        decoding,
        running,
        folder=options.exp / options.phase,
        datadir=options.datadir,
        dumpdir=options.dumpdir,
        init_model=options.init_model,
        share=options.share,
        force=options.force,
    )


def run(options: argparse.Namespace) -> None:
    job, gpus = job_of(options), count_gpus(options.ngpu)
    become_torchrun(options.processes or max(1, gpus), options.num_nodes)
    if job.run.fast:
        keep_freed_memory()
    from sed.experiment.phase import run_phase
    from sed.models import fast_path
    from sed.training.distributed import distributed_context

    with distributed_context(use_gpu=gpus > 0) as world, fast_path.use(job.run.fast):
        if not world.is_main:
            logging.getLogger("sed").setLevel(logging.ERROR)
        run_phase(job, world)
