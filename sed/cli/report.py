"""Score an experiment's decoded test sets; write results.json, RESULTS.md and report.html."""

import argparse
import logging
from pathlib import Path
from typing import Any

from sed import __version__
from sed.cli.options import Parser, positive_int
from sed.formats.datadir import read_data_folder
from sed.formats.files import digest, exclusive, file_digest, read_json, write_text
from sed.reporting.experiment import history_path, read_model
from sed.reporting.resamples import RESAMPLES
from sed.reporting.tables import official_rows, plain_summary, plain_table

log = logging.getLogger(__name__)
OUTPUTS = ("results.json", "RESULTS.md", "report.html", RESAMPLES)


def add_options(parser: Parser) -> None:
    parser.add_argument("--exp", type=Path, required=True, help="the experiment's folder")
    parser.add_argument("--datadir", type=Path, required=True, help="holds a data folder per set")
    parser.add_argument("--sets", nargs="+", required=True, help="the test sets")
    parser.add_argument(
        "--official_python", type=Path, help="check the figures with this Python's official scorers"
    )
    parser.add_argument("--nj", type=positive_int, default=1, help="processes for those scorers")
    parser.add_argument(
        "--bootstrap", type=positive_int, default=1000, help="resamples (default: %(default)s)"
    )


def state(options: argparse.Namespace, model: dict[str, Any]) -> str:
    """A fingerprint of the stage's inputs and outputs. Score tables count by size and time."""
    exp = options.exp
    files = [exp / name for name in OUTPUTS]
    files += [history_path(exp, phase) for phase in model["provenance"]["phases"]]
    tables = []
    for name in options.sets:
        decoded = exp / "decode" / name
        files += sorted((options.datadir / name).glob("[!.]*")) + sorted(decoded.glob("[!.]*"))
        tables += [table.stat() for table in sorted(decoded.glob("scores/*"))]
    return digest(
        [
            [__version__, model, options.sets, options.bootstrap, bool(options.official_python)],
            [(path.name, file_digest(path)) for path in files if path.is_file()],
            [(table.st_size, table.st_mtime_ns) for table in tables],
        ]
    )


def run(options: argparse.Namespace) -> None:
    exp, python = options.exp, options.official_python
    model = read_model(exp)
    mark = exp / ".reported"
    with exclusive(exp / "results.json"):
        if mark.is_file() and mark.read_text() == state(options, model):
            log.info("The report of %s is up to date: skipped", exp)
        else:
            from sed.reporting.stage import report  # Slow to import, and not needed to skip.

            folders = {name: read_data_folder(options.datadir / name) for name in options.sets}
            report(exp, model, folders, options.bootstrap, python, options.nj)
            write_text(mark, state(options, model))
        results = read_json(exp / "results.json")
    for name in options.sets:
        if name not in results:
            log.info("%s has no labels, so it is not scored", name)
            continue
        print(f"Results on {name}\n\n{plain_summary(results[name])}\n")
        if "official" in results[name]:
            print(plain_table(official_rows(results[name])), end="\n\n")
    log.info("Report: %s", exp / "report.html")
