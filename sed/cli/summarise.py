"""Count detections by site, class and hour or day, beside the hours that were recorded.

A period with no recording has empty counts, and a recorded one with no event has zeros.
"""

import argparse
import logging
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from sed.cache import Artifact
from sed.cli.clock_options import add_clock_options, clock_of
from sed.cli.label_options import add_label_options
from sed.cli.options import Parser, boolean
from sed.errors import UserError
from sed.formats.class_map import find_class
from sed.formats.labels import ReadOptions
from sed.formats.tables import guarded_text
from sed.monitoring.activity import PERIODS, Placed, activity
from sed.monitoring.clock import Clock, describe_starts, recordings
from sed.monitoring.survey import Survey, read_survey, sites_of

log = logging.getLogger(__name__)
SEPARATORS = {".tsv": "\t", ".txt": "\t", ".csv": ","}
PICTURES = (".png", ".svg", ".pdf")


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("detections", type=Path, metavar="DETECTIONS", help="what `detect` wrote, in any format")
    add(
        "audio",
        type=Path,
        nargs="*",
        metavar="AUDIO",
        help="the inputs that `detect` was given; not needed for JSON, or where --out put the file",
    )
    add("--by", choices=PERIODS, default="hour", help="(default: %(default)s)")
    add("--out", type=Path, metavar="FILE", help="a .tsv or .csv table (default: standard output)")
    add("--plot", type=Path, metavar="FILE", help="a heat map, as .png, .svg or .pdf")
    add("--site", default="folder", help="folder (the default), prefix, none, or a regex's group")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="count only these")
    add_clock_options(parser)
    add("--since", type=_day, metavar="DAY", help="leave out recordings that start before it")
    add("--until", type=_day, metavar="DAY", help="leave out recordings that start after it")
    add("--skip_undated", type=boolean, default=False, help="leave out recordings with no start")
    add_label_options(parser)


def run(options: argparse.Namespace) -> None:
    _check_output("--out", options.out, list(SEPARATORS), options.detections)
    _check_output("--plot", options.plot, PICTURES, options.detections)
    if options.plot:
        from sed.monitoring.heat_map import heat_map
    clock, reading = clock_of(options), ReadOptions.parse(options.columns, options.encoding)
    survey = read_survey(options.detections, options.audio, clock, reading)
    placed = _placed(survey, clock, options)
    table = activity(placed, survey.events, _classes(survey, options.classes), options.by)
    hours = sum(one.duration for one in placed.values()) / 3600
    events, sites = table["count"].sum(), table["site"].nunique()
    log.info(
        "Events: %s. Sites: %d. Hours: %.2f, in %s.",
        f"{events:,}",
        sites,
        hours,
        recordings(len(placed)),
    )
    if options.out:
        _save(options.out, guarded_text(table, SEPARATORS[options.out.suffix.lower()]).encode())
    else:
        sys.stdout.buffer.write(guarded_text(table).encode())
        sys.stdout.buffer.flush()
    if options.plot:
        _save(options.plot, heat_map(table, options.by, options.plot.suffix.lower()[1:]))


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a day such as 2024-05-31, not {text!r}"
        ) from None


def _check_output(option: str, path: Path | None, suffixes: Sequence[str], source: Path) -> None:
    if path and (path.suffix.lower() not in suffixes or path.is_dir()):
        raise UserError(f"{option} {path}: name a file that ends in {' or '.join(suffixes)}")
    if path and path.resolve() == source.resolve():
        raise UserError(f"{option} {path} is the detections: name another file")


def _placed(survey: Survey, clock: Clock, options: argparse.Namespace) -> dict[int, Placed]:
    """The recordings that are counted, by their places in the survey."""
    stated = {
        one.name: clock.pattern.start(one.path) if clock.pattern else one.start
        for one in survey.recordings
    }
    describe_starts(starts := clock.in_zones(stated))
    undated = sum(not start.time for start in starts.values())
    if undated and (undated == len(starts) or not options.skip_undated):
        raise UserError(
            f"{recordings(undated)} of {len(starts):,} cannot be placed in time: "
            "give --time_pattern if the names have the start"
            + ", or leave them out with --skip_undated true"
            * (undated < len(starts))
        )
    since, until = options.since or date.min, options.until or date.max
    sites = sites_of(survey.recordings, options.site)
    placed = {
        number: Placed(one.name, site, time, one.duration)
        for number, (one, site) in enumerate(zip(survey.recordings, sites, strict=True))
        if (time := starts[one.name].time) and since <= time.date() <= until
    }
    if not placed:
        raise UserError("no recording is left to count: check AUDIO, --since and --until")
    return placed


def _classes(survey: Survey, asked: Sequence[str] | None) -> list[str]:
    """Without any, a row with no class still gives the hours."""
    known = sorted({*survey.classes, *survey.events["event_label"].unique()})
    chosen = {find_class(name, known) or name: None for name in asked or known}
    for name in chosen.keys() - set(known):
        if survey.classes:
            raise UserError(f"--classes: `detect` did not listen for {name!r}, but for {known}")
        log.warning("warning: no detection has the class %r: is that its name in the model?", name)
    return list(chosen) or [""]


def _save(path: Path, content: bytes) -> None:
    with Artifact(path).building(force=True) as partial:
        assert partial
        partial.write_bytes(content)
