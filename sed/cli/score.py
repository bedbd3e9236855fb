"""Score any system's events, operating points or frame scores against reference labels.

sed-recipes score --ref labels.tsv --events detections.tsv
sed-recipes score --ref labels.tsv --durations durations.tsv --scores tables/ --json
"""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from sed.cli.hardware import keep_freed_memory
from sed.cli.label_options import add_label_options
from sed.cli.options import Parser, positive_int
from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.labels import ReadOptions
from sed.reporting.tables import plain_summary
from sed.scoring import PSDS1, Collar, Settings
from sed.scoring.evaluation import add_candidates, fill_scorecard, fill_tagging
from sed.scoring.inputs import read_inputs
from sed.scoring.scorecard import Scorecard


def number(wanted: str, allowed: Callable[[float], bool]) -> Callable[[str], float]:
    def real_number(text: str) -> float:
        if not math.isfinite(value := float(text)) or not allowed(value):
            raise argparse.ArgumentTypeError(f"expected {wanted}, not {text!r}")
        return value

    return real_number


FINITE = number("a number", lambda _: True)
POSITIVE = number("at least 0.000001", lambda value: value >= 1e-6)
WEIGHT = number("0 or more", lambda value: value >= 0)
SHARE = number("a fraction above 0 and up to 1", lambda value: 0 < value <= 1)


def add_options(parser: Parser) -> None:
    def path(name: str, kind: str, meaning: str) -> None:
        parser.add_argument(name, type=Path, metavar=kind, required=name == "--ref", help=meaning)

    path("--ref", "PATH", "reference events or tags: a file that `new` reads, or a folder of them")
    path("--events", "PATH", "detections, in the same formats; with confidences they get PSDS too")
    path("--scores", "DIR", "a table of frame scores per recording, for exact PSDS")
    path("--operating_points", "DIR", "a table of detections per threshold, for PSDS")
    path("--durations", "FILE", "filename and duration of every recording; PSDS needs them")
    path("--annotated", "FILE", "the ranges that are known (default: annotated.tsv beside --ref)")
    path("--class_map", "FILE", "a table of the system's classes and the reference's")
    parser.add_argument("--soft", action="store_true", help="--ref's confidences are soft labels")
    add_label_options(parser)
    parser.add_argument("--json", action="store_true", help="print one set's results.json object")
    parser.add_argument("--per_class", action="store_true", help="print a row for each class too")
    parser.add_argument(
        "--bootstrap", type=positive_int, metavar="N", help="give 95%% intervals from N resamples"
    )
    parser.add_argument(
        "--protocol",
        choices=["all_clips", "dcase2024"],
        default="all_clips",
        help="dcase2024 drops event-free recordings, as that year's baseline does",
    )
    group = parser.add_argument_group("F-scores")
    group.add_argument(
        "--threshold",
        type=FINITE,
        help="count what scores above this (default: 0.5 for --scores; all of --events)",
    )
    defaults = Settings()
    for name, kind, default, meaning in (
        ("--collar", WEIGHT, defaults.collar.seconds, "seconds allowed at onset and offset"),
        ("--offset_fraction", WEIGHT, defaults.collar.offset_fraction, "of the length, at offset"),
        ("--segment_length", POSITIVE, defaults.segment_length, "seconds"),
        ("--intersection_dtc", SHARE, defaults.intersection_dtc, "detection tolerance"),
        ("--intersection_gtc", SHARE, defaults.intersection_gtc, "ground-truth coverage"),
    ):
        group.add_argument(
            name, type=kind, default=default, metavar="X", help=f"{meaning} (default: {default})"
        )
    group = parser.add_argument_group("a PSDS of your own, reported as `psds` beside the usual two")
    kinds = {"alpha_ct": WEIGHT, "alpha_st": WEIGHT, "max_efpr": POSITIVE}
    for name, default in asdict(PSDS1).items():
        group.add_argument(
            f"--{name}", type=kinds.get(name, SHARE), metavar="X", help=f"default: {default}"
        )


def chosen_settings(options: argparse.Namespace) -> Settings:
    settings = Settings(
        Collar(options.collar, options.offset_fraction),
        options.segment_length,
        options.intersection_dtc,
        options.intersection_gtc,
        options.threshold,
    )
    given = {name: getattr(options, name) for name in asdict(PSDS1)}
    if own := {name: value for name, value in given.items() if value is not None}:
        settings.psds["psds"] = replace(PSDS1, **own)
    return settings


def run(options: argparse.Namespace) -> None:
    if not (options.events or options.scores or options.operating_points):
        raise UserError("nothing to score: give --events, --scores or --operating-points")
    if options.operating_points and options.scores:
        raise UserError("--scores and --operating-points each give PSDS: choose one")
    settings = chosen_settings(options)
    wants_psds = options.operating_points or "psds" in settings.psds
    if wants_psds and not (options.durations or options.scores):
        raise UserError("PSDS counts false positives per hour: give --durations FILE")
    keep_freed_memory()
    inputs = read_inputs(
        options.ref,
        options.durations,
        options.events,
        options.scores,
        options.operating_points,
        drop_event_free=options.protocol == "dcase2024",
        options=replace(
            ReadOptions.parse(options.columns, options.encoding), soft=options.soft or None
        ),
        annotated=options.annotated,
        class_map=options.class_map,
    )
    reference, events = inputs.reference, inputs.events
    card = Scorecard.of(reference, options.bootstrap or 0)
    card.protocol["name"] = options.protocol
    card.notes += inputs.notes
    ranked = events is not None and CONFIDENCE in events
    if options.threshold is not None and events is not None and not ranked:
        raise UserError(f"{options.events} has no confidence column: drop --threshold")
    if inputs.tags_only:
        if options.operating_points:
            raise UserError(f"{options.ref} has only tags, and PSDS needs onsets and offsets")
        fill_tagging(card, reference, settings, events, inputs.scores)
    else:
        if not inputs.timed:
            settings.psds.clear()
            card.notes += ["Give --durations to get PSDS from the confidences."] * ranked
        fill_scorecard(card, reference, settings, events, inputs.scores, inputs.operating_points)
        if ranked:
            add_candidates(card, reference, events, unscored=())
    if options.json:
        print(json.dumps(card.results(), indent=2, allow_nan=False))
    else:
        print(plain_summary(card.results(), options.per_class))
