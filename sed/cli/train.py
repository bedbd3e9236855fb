"""Run one training phase, or go on with it.

`--PHASE.KEY VALUE`, such as `--pretrain.max_steps 0`, sets a key for that phase alone.
"""

import argparse
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sed.cli.configs import COMMAND_LINE, add_folders, add_settings, print_settings, read_settings
from sed.cli.hardware import add_gpu_option, become_torchrun, keep_freed_memory, under_torchrun
from sed.cli.options import Parser, boolean, positive_int
from sed.config import Decoding, Phase, Run, System
from sed.config.files import COMMON
from sed.config.resolution import Resolved
from sed.config.training import fit_batch, parse_batch
from sed.errors import UserError
from sed.experiment.phase import TrainingJob, claim
from sed.models.ready_made import fine_tuning_settings, is_ready_made, model_folder
from sed.runtime.model_card import ModelCard, allow_code

log = logging.getLogger(__name__)


def add_options(parser: Parser) -> None:
    parser.add_argument("--exp", type=Path, required=True, help="the experiment's folder")
    parser.add_phase_option()
    add_folders(parser)
    add_start_options(parser)
    parser.add_argument("--force", type=boolean, default=False, help="move a differing phase aside")
    add_gpu_option(parser)
    parser.add_argument("--num_nodes", type=positive_int, default=1)
    add_settings(parser)


def add_start_options(parser: Parser) -> None:
    """What `--train_args` may hold besides settings."""
    parser.add_argument("--init_model", type=model_folder, help="fine-tune this folder or NAME")
    parser.add_argument(
        "--trust_code", type=boolean, default=False, help="import its or a teacher's parts"
    )
    parser.add_argument("--share", type=Path, help="keep phases here, for other experiments to use")
    parser.add_argument("--processes", type=positive_int, help="on a node (default: one per GPU)")


def read_phase(options: argparse.Namespace) -> tuple[Phase, Decoding, Run]:
    values = _resolved(options).values
    return Phase.of(values), Decoding.with_options(values), Run.of(values)


def _resolved(options: argparse.Namespace) -> Resolved:
    values, origins = resolved = read_settings(options)
    if options.init_model:
        system = (card := ModelCard.read(options.init_model)).system
        if card.members:
            raise UserError(
                f"{options.init_model} is an ensemble: start from one of its members, "
                "or learn from it with --teachers"
            )
        allow_code(system, options.init_model, options.trust_code)
        theirs = System.of(system.as_json()).as_json()  # Keys newer than it keep their defaults.
        if is_ready_made(card):
            theirs = fine_tuning_settings(card)
            if origins.get("encoder_lr") != COMMAND_LINE:  # Another encoder's rate could ruin it.
                theirs["encoder_lr"] = 0.0
        elif (ours := values.get("method", system.method)) != system.method:
            raise UserError(
                f"{options.init_model} is a {system.method} model, and this recipe is {ours}'s: "
                f'take that method\'s folder, or add --train_args "--method {system.method}"'
            )
        values |= (theirs := theirs | {"init": ""})
        origins |= dict.fromkeys(theirs, str(options.init_model))
    return resolved


def _with_sets_at_hand(phase: Phase, datadir: Path) -> Phase:
    """The template's batch has places for weak and unlabelled clips, which a corpus may lack."""
    batch = phase.optimisation.batch
    sets = {path.parent.name for path in datadir.glob("train*/wav.scp")}
    absent = {spec.set_name for spec in parse_batch(batch)} - sets
    is_prepared = (datadir / ".prepared.json").exists() and sets & {"train", "train_weak"}
    if not (is_prepared and absent and absent <= {"train", "train_weak", "train_unlabelled"}):
        return phase
    batch = tuple(fit_batch(batch, sets))
    log.info("The corpus has no %s, so batch is %s", " or ".join(sorted(absent)), " ".join(batch))
    return replace(phase, optimisation=replace(phase.optimisation, batch=batch))


def job_of(options: argparse.Namespace) -> TrainingJob:
    phase, decoding, running = read_phase(options)
    if phase.system.user_parts or "" in phase.system.options.values():  # One may be looked up.
        from sed.experiment.training import with_lookups

        phase = with_lookups(phase)
    return TrainingJob(
        _with_sets_at_hand(phase, options.datadir),
        decoding,
        running,
        folder=options.exp / options.phase,
        datadir=options.datadir,
        dumpdir=options.dumpdir,
        init_model=options.init_model,
        share=options.share,
        preset=next((path.parent.name for path in options.config if path.name == COMMON), ""),
        force=options.force,
        trust_code=options.trust_code,
    )


def run(options: argparse.Namespace) -> None:
    resolved = _resolved(options)
    used = {k: v for group in read_phase(options) for k, v in group.as_json().items()}
    if options.print_config:
        print_settings(used, resolved)
        return
    for key, origin in resolved.origins.items():
        if origin == COMMAND_LINE and key not in used:
            log.warning(
                "warning: --%s does nothing in %s: none of its parts reads it", key, options.phase
            )
    job = job_of(options)
    with ExitStack() as locks:
        # Of several processes, the main one claims the phase. One alone needs no torch for it.
        is_alone = options.num_nodes == 1 and not under_torchrun()
        claimed = claim(job, locks) if is_alone else None
        if is_alone and not claimed:
            return
        from torch.nn.attention import SDPBackend, sdpa_kernel

        from sed.experiment.training import train_phase
        from sed.training.devices import count_gpus
        from sed.training.distributed import distributed_context

        gpus = count_gpus(options.ngpu)
        become_torchrun(options.processes or max(1, gpus), options.num_nodes)  # It drops the locks.
        if job.run.fast:
            keep_freed_memory()
        else:
            locks.enter_context(sdpa_kernel(SDPBackend.MATH))
        with distributed_context(use_gpu=gpus > 0) as world:
            if not world.is_main:
                logging.getLogger("sed").setLevel(logging.ERROR)
            if claimed := claimed or world.on_main(lambda: claim(job, locks)):
                train_phase(*claimed, world)
