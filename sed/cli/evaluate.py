"""Score a model, unchanged, on a folder of labelled audio, which is read as `new` reads it.

sed-recipes evaluate --model exp/small/model site/ --out site_results
sed-recipes evaluate --model yamnet site/ --class_map classes.tsv --json
sed-recipes evaluate --model exp/small/model site/ --target_false_alarms 10 --out quiet
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from sed.cli.label_options import add_source_options, sources_of
from sed.cli.model_options import add_model_options, open_model
from sed.cli.options import Parser, positive_int
from sed.cli.score import POSITIVE, SHARE
from sed.errors import UserError
from sed.formats.audio import printable
from sed.models.ready_made import is_ready_made
from sed.reporting.tables import plain_summary
from sed.runtime.model_card import ModelCard


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("audio", type=Path, metavar="AUDIO_DIR", help="searched at any depth; or a data folder")
    add_model_options(parser)
    add("--out", type=Path, metavar="DIR", help="write the report, as stage 7 does")
    add("--json", action="store_true", help="print the results as `score --json` does")
    add_source_options(parser)
    add("--bootstrap", type=positive_int, default=1000, help="resamples (default: %(default)s)")
    group = parser.add_argument_group("set each class's threshold, in a copy of the model in --out")
    add = group.add_mutually_exclusive_group().add_argument
    add("--target_precision", type=SHARE, metavar="X", help="for at least this precision")
    add("--target_false_alarms", type=POSITIVE, metavar="N", help="for at most so many an hour")


def run(options: argparse.Namespace) -> None:
    from sed.experiment.evaluating import evaluate_model, match_classes, read_labelled_audio
    from sed.experiment.leakage import DataHistory
    from sed.loading import card_of, model_folders, shared_classes

    models = model_folders(options.model)
    sources = sources_of(options, train=(options.audio.resolve(),))
    if options.out:
        from sed.experiment import evaluation_folder as folder  # Slow to import.

        folder.check_folder(options.out, models, sources.train[0])
    classes = shared_classes(models)
    labelled = read_labelled_audio(sources, classes)
    targets = options.target_precision, options.target_false_alarms
    if any(targets) and labelled.data.events is None:
        raise UserError(f"{options.audio} has only tags, and thresholds need onsets and offsets")
    trained = not any(is_ready_made(ModelCard.read(model)) for model in models)
    names = match_classes(classes, labelled.data, options.class_map, options.encoding, trained)
    card = card_of(models, names.detected)
    detector = open_model(options, list(names.detected), names.detected)
    rules = detector.postprocessing
    model = replace(card, classes=detector.classes, postprocessing=rules).as_json()
    history = DataHistory.read(models)
    scored = evaluate_model(detector, model, history, labelled, names, options.bootstrap, targets)
    _print(scored.results, options.json)
    if options.out:
        title = printable(f"{' + '.join(options.model)} on {sources.train[0].name}")
        folder.write_evaluation(options.out, title, models, model, scored)
        if any(targets) and scored.results["thresholds"]:
            folder.write_tuned_model(options.out / "model", models, card, rules, scored)


def _print(results: dict[str, Any], as_json: bool) -> None:
    if as_json:
        figures = {k: v for k, v in results.items() if k not in ("provenance", "format_version")}
        print(json.dumps(figures, indent=2, allow_nan=False))
    else:
        print(plain_summary(results, per_class=True))
