"""Count detections by site, class and hour or day, beside the hours that were recorded.

A period with no recording has empty counts, and a recorded one with no event has zeros.
AUDIO is not needed for JSON, or for a file that is as `detect --out` left it.
"""

import argparse
import logging
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from sed.cache import Artifact
from sed.cli.clock_options import add_clock_options, clock_of
from sed.cli.label_options import add_detection_options
from sed.cli.options import Parser, boolean
from sed.errors import UserError
from sed.formats.labels import ReadOptions
from sed.formats.tables import guarded_text
from sed.formats.text import a_few
from sed.labels.classes import find_class
from sed.monitoring.activity import PERIODS, Placed, activity
from sed.monitoring.clock import Clock, describe_starts, recordings
from sed.monitoring.survey import Survey, copies_among, read_survey, renamed, sites_of, starts_of

log = logging.getLogger(__name__)
SEPARATORS = {".tsv": "\t", ".txt": "\t", ".csv": ","}
MOST_CLASSES = 50  # Of a ready-made model's hundreds, only those that occur are of interest.
PICTURES = (".png", ".svg", ".pdf")


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add_detection_options(parser)
    add("--by", choices=PERIODS, default="hour", help="(default: %(default)s)")
    add("--out", type=Path, metavar="FILE", help="a .tsv or .csv table (default: standard output)")
    add("--plot", type=Path, metavar="FILE", help="a heat map, as .png, .svg or .pdf")
    add("--site", default="folder", help="folder (the default), prefix, none, or a regex's group")
    add_clock_options(parser)
    add("--since", type=_day, metavar="DAY", help="leave out recordings that start before it")
    add("--until", type=_day, metavar="DAY", help="leave out recordings that start after it")
    add("--skip_undated", type=boolean, default=False, help="leave out recordings with no start")


def run(options: argparse.Namespace) -> None:
    _check_output("--out", options.out, list(SEPARATORS), options.detections)
    _check_output("--plot", options.plot, PICTURES, options.detections)
    if options.plot:
        from sed.monitoring.heat_map import heat_map
    clock, reading = clock_of(options), ReadOptions.parse(options.columns, options.encoding)
    survey = read_survey(options.detections, options.audio, clock, reading)
    if options.class_map:
        survey = renamed(survey, options.class_map, options.encoding)
    detected = survey.detected()  # A class keeps its rows even if all of it is rejected.
    if options.judged:
        survey = _corrected(survey, options.judged, reading)
    placed = _placed(survey, clock, options)
    classes = _classes(survey, detected | survey.detected(), options.classes)
    table = activity(placed, survey.events, classes, options.by)
    hours = sum(one.duration - sum(b - a for a, b in one.lost) for one in placed.values()) / 3600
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


def _corrected(survey: Survey, tables: Sequence[Path], reading: ReadOptions) -> Survey:
    from sed.monitoring.review import corrected, read_verdicts  # The scorer is slow to import.

    paths = {key: one.path for key, one in survey.recordings.items()}
    verdicts = read_verdicts(tables, reading, paths, survey.listened_for() | survey.detected())
    given = frozenset(verdicts["new_label"]) - {""} - survey.listened_for()
    classes = {key: own and own | given for key, own in survey.classes.items()}
    return survey._replace(events=corrected(survey.events, verdicts), classes=classes)


def _placed(survey: Survey, clock: Clock, options: argparse.Namespace) -> dict[str, Placed]:
    """The recordings that are counted."""
    describe_starts(starts := starts_of(survey, clock))
    undated = sum(not start.time for start in starts.values())
    if undated and (undated == len(starts) or not options.skip_undated):
        raise UserError(
            f"{recordings(undated)} of {len(starts):,} cannot be placed in time: "
            "give --time_pattern if the names have the start"
            + ", or leave them out with --skip_undated true"
            * (undated < len(starts))
        )
    since, until = options.since or date.min, options.until or date.max
    sites = sites_of(survey, options.site)
    placed = {
        key: Placed(sites[key], time, one.duration, one.lost, survey.classes.get(key, frozenset()))
        for key, one in survey.recordings.items()
        if (time := starts[key].time) and since <= time.date() <= until
    }
    if not placed:
        raise UserError("no recording is left to count: check AUDIO, --since and --until")
    if copies := copies_among(survey, {key: one[:3] for key, one in placed.items()}):
        log.warning("warning: not counted, as a copy of another file: %s", a_few(copies))
    return {key: one for key, one in placed.items() if key not in copies}


def _classes(survey: Survey, detected: frozenset[str], asked: Sequence[str] | None) -> list[str]:
    """Without any, a row with no class still gives the hours."""
    listened = survey.listened_for()
    known = sorted(listened | detected)
    shown = asked or (known if len(listened) <= MOST_CLASSES else sorted(detected))
    chosen = {find_class(name, known) or name: None for name in shown}
    for name in chosen.keys() - set(known):
        if survey.classes and all(survey.classes.values()):
            raise UserError(f"--classes: `detect` listened for {a_few(known, 12)}, not {name!r}")
        log.warning("warning: no detection has the class %r: is that its name in the model?", name)
    return list(chosen) or [""]


def _save(path: Path, content: bytes) -> None:
    with Artifact(path).building(force=True) as partial:
        assert partial
        partial.write_bytes(content)
