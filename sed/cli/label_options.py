"""The options of the commands that read label files."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from sed.cli.options import Parser, positive_int
from sed.formats.labels.reading import ROLES
from sed.formats.numbers import parse_seconds
from sed.preparation.own.sources import ALL, CHOICES, Sources


def add_label_options(parser: Parser) -> None:
    parser.add_argument(
        "--columns",
        nargs="+",
        action="extend",
        default=[],
        metavar="ROLE=NAME",
        help=f"name a table's columns, as in onset=tmin label=text; the roles: {', '.join(ROLES)}",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="of label files that are not Unicode, such as cp1252"
    )


def add_source_options(parser: Parser) -> None:
    """For a command that looks for labels among the audio."""
    add = parser.add_argument
    add(
        "--labels",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a table or a folder of label files, besides those among the audio; may be repeated",
    )
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="PATTERN",
        help="label files to pass over, such as metadata.csv or '*.txt'; may be repeated",
    )
    add(
        "--without_labels",
        choices=CHOICES["without_labels"],
        default="error",
        help="what a recording that no label file mentions is (default: an error)",
    )
    add(
        "--listened",
        type=_seconds_or_all,
        metavar="SECONDS|all",
        help="how much of each recording was labelled, from its start (default: all)",
    )
    add_label_options(parser)
    add("--channel", type=positive_int, help="the one to listen to, from 1 (default: their mix)")


def sources_of(options: argparse.Namespace, **more: Any) -> Sources:
    return Sources(
        labels=tuple(dict.fromkeys(path.resolve() for path in options.labels)),
        ignore=tuple(filter(None, options.ignore)),
        without_labels=options.without_labels,
        listened=options.listened,
        columns=tuple(options.columns),
        encoding=options.encoding,
        channel=options.channel,
        **more,
    )


def _seconds_or_all(text: str) -> float | str:
    with suppress(ValueError):
        if text == ALL or (seconds := parse_seconds(text)) > 0:
            return text if text == ALL else seconds
    raise argparse.ArgumentTypeError(f"expected seconds above 0, or all, not {text!r}")


def add_detection_options(parser: Parser) -> None:
    """Those of the commands that read detections: `review` and `summarise`."""
    add = parser.add_argument
    add("detections", type=Path, metavar="DETECTIONS", help="what `detect` wrote, in any format")
    add("audio", type=Path, nargs="*", metavar="AUDIO", help="the inputs that `detect` was given")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="take only these")
    add("--class_map", type=Path, metavar="FILE", help="a table of the model's classes and yours")
    verdicts = "a listener's verdicts; may be repeated"
    add("--judged", type=Path, action="append", default=[], metavar="FILE", help=verdicts)
    add_label_options(parser)
