"""Decode every set's audio at the sample rate that the training settings give."""

import argparse
import logging

from sed.cache import Artifact
from sed.cli.configs import ALL_GROUPS, add_folders, add_job_options, add_settings
from sed.cli.options import Parser
from sed.cli.train import add_start_options, read_phase
from sed.data.manifest import DumpManifest, remove_unused
from sed.errors import UserError

log = logging.getLogger(__name__)


def add_options(parser: Parser) -> None:
    add_folders(parser)
    add_job_options(parser)
    parser.add_phase_option(required=False)
    add_start_options(parser)
    add_settings(parser, ALL_GROUPS)


def run(options: argparse.Namespace) -> None:
    rate = read_phase(options)[0].system.sample_rate
    folders = sorted(path.parent for path in options.datadir.glob("[!.]*/wav.scp"))
    if not folders:
        raise UserError(f"{options.datadir} has no data folders: `./run.sh --stage 0` makes them")
    manifests = [DumpManifest.open(folder, options.dumpdir, rate) for folder in folders]
    remove_unused(options.dumpdir / str(rate))  # First, to make room.
    work = [(manifest, path) for manifest in manifests for path in manifest.shards]
    ours = work[options.job - 1 :: options.num_jobs]
    if not (missing := [(one, path) for one, path in ours if not Artifact(path).is_current()]):
        log.info("The %d Hz audio is dumped and unchanged: skipped", rate)
        return
    from sed.data.store import plan_shards
    from sed.preparation.checking import silence_warnings
    from sed.progress import progress

    planned = dict.fromkeys(manifest for manifest, _ in missing)
    shards = {(one, shard.path): shard for one in planned for shard in plan_shards(one, one.folder)}
    for manifest, path in progress(missing, "Dumping", options.job == 1):
        (shard := shards[manifest, path]).write()
        silent = [name for name, found in shard.fingerprints().items() if not found]
        for warning in silence_warnings(manifest.folder, silent):
            log.warning("warning: %s", warning)
    log.info("Wrote %d of %d shards at %d Hz to %s", len(missing), len(ours), rate, options.dumpdir)
