"""Score an experiment's decoded test sets; write results.json, RESULTS.md and report.html.

If DATADIR has folds, the detections of exp/foldN/TAG are scored together, into exp/TAG.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

from sed import __version__
from sed.cache import Artifact, file_identity
from sed.cli.options import Parser, positive_int
from sed.experiment.decoded import read_robustness, refuse_stale
from sed.files import exclusive, read_json
from sed.formats.datadir import FOLDS, read_data_folder
from sed.preparation.mix_record import mixing_notes
from sed.reporting.experiment import REPORTS, history_path, read_model, read_pooled_model
from sed.reporting.tables import document, headlines, set_blocks

log = logging.getLogger(__name__)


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


def input_files(
    exp: Path, datadir: Path, sets: list[str], model: dict[str, Any]
) -> list[tuple[str, str]]:
    files = [history_path(exp, phase) for phase in model["provenance"]["phases"]]
    files += sorted(datadir.glob("[!.]*/wav.scp"))  # They show any shared source sounds.
    for name in sets:
        files += sorted((datadir / name).glob("[!.]*"))
        files += sorted((exp / "decode" / name).rglob("[!.]*"))
    return [(path.name, file_identity(path)) for path in files if path.is_file()]


def runs_of(exp: Path, datadir: Path) -> dict[Path, Path]:
    """Each experiment that is scored, with its data: the one given, or that of each fold."""
    if not (datadir / FOLDS).exists():
        return {exp: datadir}
    folds = (datadir / FOLDS).read_text(encoding="utf-8").split()
    home = next((one for one in exp.parents if (one / folds[0]).is_dir()), exp.parent)
    return {home / fold / exp.relative_to(home): datadir / fold for fold in folds}


def run(options: argparse.Namespace) -> None:
    exp, python = options.exp, options.official_python
    runs = runs_of(exp, options.datadir)
    model = read_model(exp) if exp in runs else read_pooled_model(list(runs))
    folders = {
        name: {run / "decode" / name: read_data_folder(data / name) for run, data in runs.items()}
        for name in options.sets
    }
    with exclusive(exp / "results.json"):
        for parts in folders.values():
            for decoded, folder in parts.items():
                refuse_stale(decoded, decoded.parents[1] / "model", folder)
        if exp in runs:
            model["robustness"] = {n: read_robustness(exp, options.datadir / n) for n in folders}
        files = [one for run in runs for one in input_files(run, runs[run], options.sets, model)]
        settings = [__version__, model, options.sets, options.bootstrap, bool(python), REPORTS]
        stamp = Artifact(exp, ".reported", settings=settings, files=files)
        outputs = [exp / name for name in REPORTS]
        if stamp.is_current():
            log.info("The report of %s is up to date: skipped", exp)
        else:
            from sed.reporting.stage import report  # Slow to import.

            notes = {name: mixing_notes(next(iter(own.values()))) for name, own in folders.items()}
            if notes := {name: found for name, found in notes.items() if found}:
                model["provenance"]["leakage"] = notes
            with stamp.rewriting(outputs):
                report(exp, model, folders, options.bootstrap, python, options.nj)
        results = read_json(exp / "results.json")
    for name in options.sets:
        if name not in results:
            log.info("%s has no labels, or is the same in every fold, so it is not scored", name)
            continue
        shown = dict.fromkeys(m.removesuffix("_micro") for m in headlines(results[name]))
        blocks = set_blocks(results[name], shown, per_class=False)
        print(document([f"Results on {name}", *blocks]), end="\n\n")
    log.info("Report: %s", exp / "report.html")
