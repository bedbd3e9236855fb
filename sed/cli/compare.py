"""Put experiments side by side: means over seeds, paired differences, steps to converge.

Folders whose names differ only by a trailing _seedN are runs of one system. The first system is
the baseline.
"""

import argparse
from pathlib import Path

from sed.cli.options import Parser
from sed.errors import UserError
from sed.files import write_text
from sed.formats.tables import guarded_text
from sed.reporting.comparison import comparison, comparison_table, dev_curves, read_systems
from sed.reporting.tables import HEADLINES, TITLES, document, headlines

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def add_options(parser: Parser) -> None:
    parser.add_argument("experiments", type=Path, nargs="+", metavar="EXP")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="save the tables as .md, .tex, .csv, .tsv or .txt",
    )
    parser.add_argument("--curves", type=Path, metavar="FILE.png", help="draw the dev metric")
    parser.add_argument("--metric", metavar="NAME", help="that dev metric (default: event_f1)")
    parser.add_argument(
        "--columns", nargs="+", default=[], metavar="NAME", help="keys of results.json to show"
    )


def run(options: argparse.Namespace) -> None:
    suffix = options.out and options.out.suffix.lower()
    if options.out and suffix not in (".md", ".tex", ".txt", *SEPARATORS):
        raise UserError(f"--out {options.out}: end it in .md, .tex, .txt, .csv or .tsv")
    systems = read_systems(options.experiments)
    runs = [run for own in systems.values() for run in own]
    figures = [own for run in runs for own in run.results.values()]
    for column in options.columns:
        if not any(isinstance(own.get(column), float) for own in figures):
            raise UserError(f"no results.json has a metric {column!r}: choose one of its keys")
    names = ("event_f1", *HEADLINES, *TITLES, *(m for run in runs for m in run.dev if m != "loss"))
    logged = [m for m in names if any(m in run.dev for run in runs)]
    metric = options.metric or next(iter(logged), None)
    if (options.metric or options.curves) and metric not in logged:
        choices = ", ".join(dict.fromkeys(logged)) or "none, so drop --metric and --curves"
        raise UserError(f"no history.jsonl has that dev metric; they have {choices}")
    if options.curves and options.curves.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{options.curves}: end the name in .png, .svg or .pdf")
    columns = options.columns or list(dict.fromkeys(m for own in figures for m in headlines(own)))
    blocks = comparison(systems, metric, columns)
    if suffix in SEPARATORS:
        write_text(
            options.out, guarded_text(comparison_table(systems, columns), SEPARATORS[suffix])
        )
    elif options.out:
        write_text(options.out, document(blocks, suffix) + "\n")
    if options.curves and metric:
        from sed.reporting.figures import save_convergence_figure  # Slow to import.

        save_convergence_figure(options.curves, dev_curves(systems, metric), metric)
    print(document(blocks, ".md"))
