"""Decode every set's audio at the sample rate that the training settings give."""

import argparse
import logging

from sed.cli.configs import ALL_GROUPS, add_folders, add_job_options, add_settings
from sed.cli.options import Parser
from sed.cli.train import add_start_options, read_phase
from sed.errors import UserError

log = logging.getLogger(__name__)


def add_options(parser: Parser) -> None:
    add_folders(parser)
    add_job_options(parser)
    parser.add_phase_option(required=False)
    add_start_options(parser)
    add_settings(parser, ALL_GROUPS)


def run(options: argparse.Namespace) -> None:
    from sed.data.store import claim, plan_shards, remove_unclaimed
    from sed.formats.datadir import read_data_folder
    from sed.preparation.checking import silence_warnings
    from sed.progress import progress

    rate = read_phase(options)[0].system.sample_rate
    folders = sorted(path.parent for path in options.datadir.glob("[!.]*/wav.scp"))
    if not folders:
        raise UserError(f"{options.datadir} has no data folders: `./run.sh --stage 0` makes them")
    sets = [read_data_folder(path) for path in folders]
    plans = [plan_shards(folder, options.dumpdir, rate) for folder in sets]
    for folder, plan in zip(sets, plans, strict=True):
        claim(folder, plan)
    remove_unclaimed(options.dumpdir / str(rate))  # First, to make room.
    work = [(folder, shard) for folder, plan in zip(sets, plans, strict=True) for shard in plan]
    ours, written = work[options.job - 1 :: options.num_jobs], 0
    for folder, shard in progress(ours, "Dumping", options.job == 1):
        written += shard.write()
        silent = [name for name, found in shard.fingerprints().items() if not found]
        for doubt in silence_warnings(folder, silent):
            log.warning("warning: %s", doubt)
    if written:
        log.info("Wrote %d of %d shards at %d Hz to %s", written, len(ours), rate, options.dumpdir)
    else:
        log.info("The %d Hz audio is dumped and unchanged: skipped", rate)
