"""Pick detections to check by ear, spread over classes and confidence.

It writes a page that works offline, on which keys accept, reject or relabel each one, and which
saves a table for `new --labels` and `evaluate`. With --judged it prints each class's precision,
and picks only what those verdicts leave open. Without AUDIO it prints the precision alone.
"""

import argparse
import logging
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from sed.cache import digest
from sed.cli.label_options import add_detection_options
from sed.cli.options import Parser, boolean, positive_int
from sed.errors import UserError
from sed.files import write_text
from sed.formats.audio import AudioSource, printable
from sed.formats.labels import ReadOptions
from sed.formats.labels.names import has_audio_suffix
from sed.formats.manifest import read_manifests
from sed.formats.text import a_few
from sed.labels.detections import read_detections
from sed.monitoring import review
from sed.monitoring.survey import audio_files, locate, noted_paths
from sed.reporting.tables import document
from sed.scoring.verdicts import excerpts, is_known

log = logging.getLogger(__name__)
MOST_ON_A_PAGE = 1000


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add_detection_options(parser)
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="a page (.html), or the picks for a spreadsheet (.tsv) or for Raven (.txt) "
        "(default: review.html)",
    )
    add("--count", type=positive_int, default=300, help="how many to pick (default: %(default)s)")
    add("--disputed", type=boolean, default=False, help="pick only where the verdicts are tied")
    add("--channel", type=positive_int, help="the one to listen to, from 1 (default: their mix)")
    add("--slow", type=positive_int, metavar="N", help="play N times slower (default: as needed)")
    add("--seed", type=positive_int, default=1, help="another gives other picks")


def run(options: argparse.Namespace) -> None:
    if not options.audio and (options.out or not options.judged):
        raise UserError("no AUDIO is given: after the detections, name what `detect` listened to")
    if options.disputed and not options.judged:
        raise UserError("--disputed needs the listeners' tables: give each to --judged")
    options.out = options.out or Path("review.html")
    kind = options.out.suffix.lower()
    if kind not in (".html", ".tsv", ".txt"):
        raise UserError(f"--out {options.out}: end it in .html, in .tsv, or for Raven in .txt")
    if kind == ".html" and options.count > MOST_ON_A_PAGE:
        raise UserError(f"a page holds up to {MOST_ON_A_PAGE} clips: judge them in several rounds")
    reading = ReadOptions.parse(options.columns, options.encoding)
    detections = read_detections(options.detections, reading)
    if detections.empty:
        raise UserError(f"{options.detections} has no detections: lower `detect --threshold`")
    names = list(detections["filename"].unique())
    noted = noted_paths(read_manifests(options.detections).values())
    files = audio_files(options.audio) if options.audio else {}
    meant = locate(names, noted, files, reading) if files else {}
    paths = {name: files[meant[name]] if name in meant else noted.get(name) for name in names}
    detections, classes = review.named_by_user(
        detections, options.class_map, options.classes, options.encoding
    )
    detections = detections.assign(disputed=False)
    if options.judged:
        verdicts = review.read_verdicts(options.judged, reading, paths, classes)
        classes = sorted({*classes, *verdicts["event_label"], *verdicts["new_label"]} - {""})
        detections = _unsettled(review.with_verdicts(detections, verdicts), verdicts, options)
    if not options.audio:
        return
    if missing := [name for name in detections["filename"].unique() if name not in meant]:
        fault = f"{a_few(options.audio)} has no audio for {a_few(missing)}"
        if not meant:
            raise UserError(f"{fault}: name the inputs that `detect` was given")
        log.warning("warning: %s: %d recordings are left out", fault, len(missing))
    if (detections := detections[~detections["filename"].isin(missing)]).empty:
        log.info("No such detection is left, so there is nothing to pick.")
        return
    # An Audacity track gives only a stem, which a spreadsheet may take for a number.
    written = {name: name if has_audio_suffix(name) else meant[name] for name in meant}
    picks = review.pick(detections, options.count, options.seed).astype({"filename": str})
    audio = {
        written[n]: AudioSource(files[meant[n]], channel=options.channel) for n in picks["filename"]
    }
    picks["filename"] = picks["filename"].map(written)
    if kind == ".html":
        _write_page(picks, audio, classes, options)
    else:
        for name, onset in picks.groupby("filename")["onset"].max().items():
            review.check_length(audio[name], onset)
        picks = excerpts(picks, review.LONGEST / (options.slow or 1))
        text = review.review_table(picks) if kind == ".tsv" else review.raven_table(picks, audio)
        _refuse_to_replace(options.out, lambda old: old == text.encode())
        write_text(options.out, text)
    spread = picks["event_label"].nunique()
    log.info("Picked %d of %d detections, in %d classes", len(picks), len(detections), spread)
    if len(picks) < min(len(detections), 5 * spread):
        log.warning("warning: that is few for each class; name yours by --classes or --class_map")
    log.info("%s %s", "Open in a browser:" if kind == ".html" else "Fill in:", options.out)


def _unsettled(
    judged: pd.DataFrame, verdicts: pd.DataFrame, options: argparse.Namespace
) -> pd.DataFrame:
    """Print the precision, and return the detections that are still worth hearing."""
    known = is_known(excerpts(judged, review.LONGEST / (options.slow or 1)), verdicts)
    judged = judged[judged["right"].notna() | judged["disputed"] | ~known]
    if judged["right"].count():
        print(document([review.precision_rows(judged)]), flush=True)
    return judged[judged["disputed"] if options.disputed else judged["right"].isna()]


def _write_page(
    picks: pd.DataFrame,
    audio: Mapping[str, AudioSource],
    classes: list[str],
    options: argparse.Namespace,
) -> None:
    from sed.monitoring import review_page  # The light install can write the tables.

    # A second listener's page of the same picks starts afresh if it has another name.
    identity = digest([options.out.name, review.review_rows(picks), options.channel, options.slow])
    _refuse_to_replace(options.out, lambda old: identity.encode() in old)
    page = review_page.render_review(
        review_page.review_items(picks, audio, options.slow),
        name=printable(options.out.stem),
        channel=options.channel,
        classes=classes,
        command=_precision_command(options),
        identity=identity,
    )
    write_text(options.out, page)


def _precision_command(options: argparse.Namespace) -> str:
    """It reads the detections as this command did. The page adds the saved table's name."""
    words = ["sed-recipes", "review", str(options.detections)]
    for name in "columns", "encoding", "class_map", "judged":
        given = getattr(options, name)
        for value in given if isinstance(given, list) else filter(None, [given]):
            words += [f"--{name}", str(value)]
    return printable(shlex.join([*words, "--judged"]))


def _refuse_to_replace(path: Path, is_the_same: Callable[[bytes], bool]) -> None:
    """A file may hold verdicts, or be the only way to those that a browser keeps."""
    if path.exists() and not is_the_same(path.read_bytes()):
        raise UserError(
            f"{path} exists, and has other picks or verdicts: take another --out, such as "
            f"round2{path.suffix}"
        )
