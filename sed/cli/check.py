"""List everything that is wrong with data folders. Faults give a non-zero exit; warnings do not."""

import logging
import os
from argparse import Namespace
from pathlib import Path

from sed.cli.options import Parser, boolean, positive_int
from sed.formats.text import refuse_all
from sed.preparation.checking import check_sets, find_sets

log = logging.getLogger(__name__)


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="a folder of sets, or a set")
    add(
        "--decode",
        type=boolean,
        default=False,
        help="true: read every sample, to find NaN and damage now instead of at stage 1",
    )
    add("--nj", type=positive_int, default=os.cpu_count() or 1, help="files read at once")


def run(options: Namespace) -> None:
    sets = [path for folder in options.folders for path in find_sets(folder)]
    found = check_sets(sets, options.nj, options.decode)
    for warning in found.warnings:
        log.warning("warning: %s", warning)
    refuse_all(found.faults, most=len(found.faults))
    print(f"No faults in {', '.join(folder.path.resolve().name for folder in found.folders)}")
