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
    from sed.data.store import plan_shards, remove_stale
    from sed.formats.datadir import read_data_folder
    from sed.progress import progress

    rate = read_phase(options)[0].system.sample_rate
    folders = sorted(path.parent for path in options.datadir.glob("[!.]*/wav.scp"))
    if not folders:
        raise UserError(f"{options.datadir} has no data folders: `./run.sh --stage 0` makes them")
    plans = [plan_shards(read_data_folder(path), options.dumpdir, rate) for path in folders]
    ours = [shard for plan in plans for shard in plan][options.job - 1 :: options.num_jobs]
    written = sum(shard.write() for shard in progress(ours, "Dumping", options.job == 1))
    for plan in plans:
        remove_stale(plan)
    if written:
        log.info("Wrote %d of %d shards at %d Hz to %s", written, len(ours), rate, options.dumpdir)
    else:
        log.info("The %d Hz audio is dumped and unchanged: skipped", rate)
