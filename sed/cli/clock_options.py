"""The options of the commands that tell clock time."""

import argparse
from typing import TYPE_CHECKING

from sed.cli.options import Parser

if TYPE_CHECKING:
    from sed.monitoring.clock import Clock


def add_clock_options(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--time_pattern",
        metavar="PATTERN",
        help="the start in a file's name, as in %%d%%m%%y-%%H%%M",
    )
    add("--recorder_zone", metavar="ZONE", help="of starts that state none, such as UTC or UTC+10")
    add("--timezone", metavar="ZONE", help="convert times to this one, such as Europe/Berlin")


def clock_of(options: argparse.Namespace) -> "Clock":
    from sed.monitoring.clock import Clock, TimePattern  # Most runs of `detect` need none.

    pattern = None if options.time_pattern is None else TimePattern(options.time_pattern)
    return Clock(pattern).or_zones(options.recorder_zone, options.timezone)
